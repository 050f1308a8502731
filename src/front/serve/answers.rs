//! Results, notices and errors as the client gets them.

use cofferdam::{ErrorKind, Notice, Outcome};
use serde_json::{Value, json};

use crate::front::cli::print;

const FAILED: i32 = -32000;

pub(super) type Answer = Result<Value, Failure>;

pub(super) struct Failure {
    pub(super) message: String,
    /// Has `kind`, `cause` and `remedy`.
    pub(super) data: Value,
}

impl Failure {
    pub(super) fn new(kind: &str, message: impl ToString, remedy: Option<&str>) -> Self {
        Self { message: message.to_string(), data: json!({ "kind": kind, "cause": null, "remedy": remedy }) }
    }

    pub(super) fn invalid(message: impl ToString, remedy: &str) -> Self {
        Self::new("invalid_input", message, Some(remedy))
    }

    pub(super) fn cancelled() -> Self {
        Self::new("cancelled", "the call was cancelled", None)
    }
}

impl From<cofferdam::Error> for Failure {
    fn from(error: cofferdam::Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::InvalidInput => "invalid_input",
            ErrorKind::Settings => "settings",
            ErrorKind::Unavailable => "unavailable",
            ErrorKind::Unenforceable => "unenforceable",
            ErrorKind::Image => "image",
            ErrorKind::Conflict => "conflict",
            ErrorKind::Lost => "lost",
            _ => "io",
        };
        let mut failure = Self::new(kind, &error, error.remedy());
        failure.data["cause"] = json!(std::error::Error::source(&error).map(ToString::to_string));
        failure
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        let message = print::chain(&error);
        match error.downcast::<cofferdam::Error>() {
            Ok(known) => Self { message, ..known.into() },
            Err(_) => Self::new("invalid_input", message, None),
        }
    }
}

pub(super) fn response(id: &Value, answer: Answer) -> Value {
    match answer {
        Ok(result) => json!({ "jsonrpc": "2.0", "id": id, "result": result }),
        Err(Failure { message, data }) => {
            json!({ "jsonrpc": "2.0", "id": id, "error": { "code": FAILED, "message": message, "data": data } })
        }
    }
}

/// About the request `call`, before its answer.
pub(super) fn notification(method: &str, call: &Value, mut parameters: Value) -> Value {
    parameters["call"] = call.clone();
    json!({ "jsonrpc": "2.0", "method": method, "params": parameters })
}

pub(super) fn notice(notice: &Notice) -> Value {
    json!({ "kind": notice.kind, "message": print::harmless(&notice.message) })
}

pub(super) fn notices(all: &[Notice]) -> Value {
    all.iter().map(notice).collect()
}

pub(super) fn outcome(outcome: &Outcome) -> Value {
    json!({
        "exit_code": outcome.exit_code,
        "reason": outcome.reason,
        "seconds": outcome.duration.as_secs_f64(),
        "denials": outcome.denials,
        "id": outcome.id,
        "changes": outcome.changes,
        "more_changes": outcome.more_changes,
        "not_undoable": outcome.not_undoable,
    })
}
