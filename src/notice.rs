//! What Cofferdam has to tell the user besides a command's own output.

use std::fmt::{self, Display};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// One line for the user. Show these: they are how Cofferdam avoids weakening silently.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Notice {
    /// How much it matters.
    pub kind: NoticeKind,
    /// The text. It may quote names that a command chose, control characters included.
    pub message: String,
}

/// How much a [`Notice`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NoticeKind {
    /// Something happened that the user would want to know.
    Info,
    /// Something is weaker than, or other than, what the user may expect.
    Warning,
    /// A guess at why a command failed.
    Hint,
}

impl Notice {
    pub(crate) fn info(message: impl Display) -> Self {
        Self { kind: NoticeKind::Info, message: message.to_string() }
    }

    pub(crate) fn hint(message: impl Display) -> Self {
        Self { kind: NoticeKind::Hint, message: message.to_string() }
    }

    pub(crate) fn warning(message: impl Display) -> Self {
        Self { kind: NoticeKind::Warning, message: message.to_string() }
    }
}

impl Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = match self.kind {
            NoticeKind::Warning => "warning: ",
            NoticeKind::Hint => "hint: ",
            NoticeKind::Info => "",
        };
        write!(f, "{label}{}", self.message)
    }
}

/// Where notices go as they arise.
pub(crate) type Observer = Arc<dyn Fn(Notice) + Send + Sync>;
