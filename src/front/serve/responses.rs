//! Responses and notifications, in JSON-RPC's envelopes.

use serde_json::{Value, json};

use crate::front::api::failure::Failure;

const FAILED: i32 = -32000;

pub(super) type Answer = Result<Value, Failure>;

pub(super) fn response(id: &Value, answer: Answer) -> Value {
    match answer {
        Ok(result) => json!({ "jsonrpc": "2.0", "id": id, "result": result }),
        Err(failure) => {
            let error = json!({ "code": FAILED, "message": failure.message, "data": failure });
            json!({ "jsonrpc": "2.0", "id": id, "error": error })
        }
    }
}

/// A notification about the request with the id `call`, sent before its response.
pub(super) fn notification(method: &str, call: &Value, mut parameters: Value) -> Value {
    parameters["call"] = call.clone();
    json!({ "jsonrpc": "2.0", "method": method, "params": parameters })
}
