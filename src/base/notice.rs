//! What Cofferdam has to tell the user besides a command's own output.

use std::fmt::{self, Display};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use crate::excerpt::excerpt;
use crate::remedy::Remedy;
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
    /// What `message` is made of, if it ends with a remedy.
    advice: Option<Box<Advice>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Advice {
    finding: String,
    goal: Goal,
    remedy: Remedy,
}

/// What the remedy of a notice would bring about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Goal {
    Allow,
    Avoid,
    Change,
    Fetch,
    Restore,
    Sign,
    Undo,
    /// The remedy says so itself.
    Unstated,
}

impl Goal {
    /// The words between a finding and its remedy.
    fn connective(self) -> &'static str {
        match self {
            Self::Allow => "; to allow it: ",
            Self::Avoid => "; to avoid that: ",
            Self::Change => "; to change that: ",
            Self::Fetch => "; to have a path here: ",
            Self::Restore => "; to restore it: ",
            Self::Sign => "; to sign them: ",
            Self::Undo => "; to undo it: ",
            Self::Unstated => "; ",
        }
    }
}

/// How far one layer of an image has come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    fn new(kind: NoticeKind, message: impl Display) -> Self {
        Self { kind, message: excerpt(message), progress: None, advice: None }
    }

    #[doc(hidden)]
    pub fn progress(message: impl Display) -> Self {
        Self::new(NoticeKind::Progress, message)
    }

    /// Says which layer of an image a notice of progress is about.
    #[doc(hidden)]
    pub fn of_layer(self, progress: Progress) -> Self {
        Self { progress: Some(progress), ..self }
    }

    #[doc(hidden)]
    pub fn info(message: impl Display) -> Self {
        Self::new(NoticeKind::Info, message)
    }

    #[doc(hidden)]
    pub fn hint(message: impl Display) -> Self {
        Self::new(NoticeKind::Hint, message)
    }

    #[doc(hidden)]
    pub fn warning(message: impl Display) -> Self {
        Self::new(NoticeKind::Warning, message)
    }

    /// Ends the message with `remedy`.
    #[doc(hidden)]
    pub fn with_remedy(self, goal: Goal, remedy: Remedy) -> Self {
        let finding = match self.advice {
            Some(advice) => advice.finding,
            None => self.message,
        };
        let message = excerpt(format_args!("{finding}{}{remedy}", goal.connective()));
        Self { message, advice: Some(Box::new(Advice { finding, goal, remedy })), ..self }
    }

    /// What the user can do about it. The message ends with this.
    pub fn remedy(&self) -> Option<&Remedy> {
        self.advice.as_ref().map(|advice| &advice.remedy)
    }

    /// This notice, with its remedy worded so that a model can pass it on.
    #[doc(hidden)]
    pub fn for_model(self) -> Self {
        let Some(advice) = &self.advice else { return self };
        let goal = advice.goal;
        let remedy = advice.remedy.for_model();
        self.with_remedy(goal, remedy)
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
pub type Observer = Arc<dyn Fn(Notice) + Send + Sync>;

/// An observer that collects all notices but those of progress, and the list that it fills.
pub fn collector() -> (Observer, Arc<Mutex<Vec<Notice>>>) {
    let notices = Arc::new(Mutex::new(Vec::new()));
    let sink = notices.clone();
    let observer = move |notice: Notice| {
        if notice.kind != NoticeKind::Progress {
            locked(&sink).push(notice);
        }
    };
    (Arc::new(observer), notices)
}
