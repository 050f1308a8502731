//! What JSON has no type for.

use std::ffi::{OsStr, OsString};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use cofferdam_os::portable::{OsStrExt, OsStringExt};
use serde::Deserialize;
use serde_json::{Value, json};

/// Written in base64.
#[derive(Debug, Default, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Bytes(pub(super) Vec<u8>);

impl TryFrom<String> for Bytes {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        BASE64_STANDARD.decode(text).map(Self).map_err(|error| format!("bytes are written in base64: {error}"))
    }
}

pub(super) fn bytes(bytes: &[u8]) -> Value {
    BASE64_STANDARD.encode(bytes).into()
}

/// A path, an argument or a variable, which need not be UTF-8.
#[derive(Debug, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a string, or {\"base64\": …}")]
pub(super) enum Text {
    Plain(String),
    Encoded { base64: Bytes },
}

impl From<Text> for OsString {
    fn from(text: Text) -> Self {
        match text {
            Text::Plain(text) => text.into(),
            Text::Encoded { base64 } => Self::from_vec(base64.0),
        }
    }
}

impl From<Text> for std::path::PathBuf {
    fn from(text: Text) -> Self {
        OsString::from(text).into()
    }
}

pub(super) fn text(text: impl AsRef<OsStr>) -> Value {
    let text = text.as_ref();
    text.to_str().map_or_else(|| json!({ "base64": bytes(text.as_bytes()) }), Value::from)
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "f64")]
pub(super) struct Seconds(pub(super) Duration);

impl TryFrom<f64> for Seconds {
    type Error = &'static str;

    fn try_from(seconds: f64) -> Result<Self, Self::Error> {
        if seconds > 0.0 && seconds <= 1e9 {
            Ok(Self(Duration::from_secs_f64(seconds)))
        } else {
            Err("a time is above 0 and at most 1e9 seconds")
        }
    }
}
