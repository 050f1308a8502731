//! Why a request failed, as every interface reports it.

use std::fmt::Display;

use cofferdam::ErrorKind;
use cofferdam::records::Denial;
use serde::Serialize;
use serde_json::Value;

#[derive(Debug, Serialize, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Failure {
    #[serde(skip)]
    pub(crate) message: String,
    kind: FailureKind,
    cause: Option<String>,
    pub(crate) remedy: Option<String>,
    #[serde(flatten)]
    pub(crate) file: Option<Box<FileFailure>>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FailureKind {
    InvalidInput,
    Settings,
    Unavailable,
    Unenforceable,
    Image,
    Conflict,
    Lost,
    Io,
    Cancelled,
    Busy,
    File,
}

/// The extra fields of a failed file operation.
#[derive(Debug, Serialize)]
pub(crate) struct FileFailure {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) errno: Option<String>,
    pub(crate) path: Value,
    pub(crate) denials: Vec<Denial>,
}

impl Failure {
    pub(crate) fn new(kind: FailureKind, message: impl Display) -> Self {
        Self { message: message.to_string(), kind, cause: None, remedy: None, file: None }
    }

    pub(crate) fn with_remedy(self, remedy: impl Display) -> Self {
        Self { remedy: Some(remedy.to_string()), ..self }
    }

    pub(crate) fn invalid(message: impl Display, remedy: impl Display) -> Self {
        Self::new(FailureKind::InvalidInput, message).with_remedy(remedy)
    }

    pub(crate) fn cancelled() -> Self {
        Self::new(FailureKind::Cancelled, "the call was cancelled")
    }
}

impl From<cofferdam::Error> for Failure {
    fn from(error: cofferdam::Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::InvalidInput => FailureKind::InvalidInput,
            ErrorKind::Settings => FailureKind::Settings,
            ErrorKind::Unavailable => FailureKind::Unavailable,
            ErrorKind::Unenforceable => FailureKind::Unenforceable,
            ErrorKind::Image => FailureKind::Image,
            ErrorKind::Conflict => FailureKind::Conflict,
            ErrorKind::Lost => FailureKind::Lost,
            _ => FailureKind::Io,
        };
        Self {
            cause: std::error::Error::source(&error).map(ToString::to_string),
            remedy: error.remedy().map(str::to_owned),
            ..Self::new(kind, &error)
        }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        let message = message_with_causes(&error);
        if let Some(known) = error.chain().find_map(|cause| cause.downcast_ref::<cofferdam::Error>()) {
            return Self { message, ..known.clone().into() };
        }
        match error.downcast::<Self>() {
            Ok(failure) => Self { message, ..failure },
            Err(_) => Self::new(FailureKind::InvalidInput, message),
        }
    }
}

impl From<clap::Error> for Failure {
    fn from(error: clap::Error) -> Self {
        // Clap's first paragraph says what is wrong, and the later ones are about a command line's syntax.
        let rendered = error.to_string();
        let complaint = rendered.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ").trim();
        let library_error =
            std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<cofferdam::Error>());
        let remedy = library_error.and_then(cofferdam::Error::remedy).map(str::to_owned);
        Self { remedy, ..Self::new(FailureKind::InvalidInput, complaint) }
    }
}

/// Joins an error and its causes. Stops at a library error, whose message includes its own causes.
fn message_with_causes(error: &anyhow::Error) -> String {
    let mut messages = Vec::new();
    for cause in error.chain() {
        messages.push(cause.to_string());
        if cause.is::<cofferdam::Error>() {
            break;
        }
    }
    messages.join(": ")
}
