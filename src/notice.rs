//! What Cofferdam has to tell the user besides a command's own output.

use std::fmt::{self, Display};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use crate::error::excerpt;
use crate::tasks::locked;

/// One line for the user. Show these: they are how Cofferdam avoids weakening silently.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Notice {
    /// How much it matters.
    pub kind: NoticeKind,
    /// The text. It may quote names that a command chose, control characters included.
    pub message: String,
    /// For a [`NoticeKind::Progress`] that concerns one layer of an image.
    pub progress: Option<Progress>,
}

/// How far one layer of an image has come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Progress {
    /// The layer's short id.
    pub layer: String,
    /// Bytes so far.
    pub done: u64,
    /// Bytes in all, or 0 if this stage is not measured.
    pub total: u64,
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
    /// A pull or a build has moved on. Safe to leave out.
    Progress,
}

impl Notice {
    pub(crate) fn progress(message: impl Display) -> Self {
        Self { kind: NoticeKind::Progress, message: excerpt(message), progress: None }
    }

    pub(crate) fn info(message: impl Display) -> Self {
        Self { kind: NoticeKind::Info, message: excerpt(message), progress: None }
    }

    pub(crate) fn hint(message: impl Display) -> Self {
        Self { kind: NoticeKind::Hint, message: excerpt(message), progress: None }
    }

    pub(crate) fn warning(message: impl Display) -> Self {
        Self { kind: NoticeKind::Warning, message: excerpt(message), progress: None }
    }
}

impl Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = match self.kind {
            NoticeKind::Warning => "warning: ",
            NoticeKind::Hint => "hint: ",
            NoticeKind::Info | NoticeKind::Progress => "",
        };
        write!(f, "{label}{}", self.message)
    }
}

/// Where notices go as they arise.
pub(crate) type Observer = Arc<dyn Fn(Notice) + Send + Sync>;

/// An observer, and the notices that it has been given.
pub(crate) fn collector() -> (Observer, Arc<Mutex<Vec<Notice>>>) {
    let said = Arc::new(Mutex::new(Vec::new()));
    let keeper = said.clone();
    (
        Arc::new(move |notice: Notice| locked(&keeper).extend((notice.kind != NoticeKind::Progress).then_some(notice))),
        said,
    )
}
