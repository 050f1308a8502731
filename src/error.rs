//! The library's error: what failed, why, and what to do about it.

use std::fmt::{self, Display};
use std::path::Path;

use serde::{Deserialize, Serialize};

/// A result whose error is Cofferdam's own.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of Cofferdam itself. A command that fails is not one: see [`Outcome`](crate::Outcome).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    remedy: Option<String>,
}

/// What an [`Error`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An option, path or other argument is not valid.
    InvalidInput,
    /// A variable or a settings file is not valid.
    Settings,
    /// The provider cannot start on this machine.
    Unavailable,
    /// The provider cannot enforce what was asked of it.
    Unenforceable,
    /// An image is missing, or could not be pulled or built.
    Image,
    /// The live session differs from what was asked for.
    Conflict,
    /// A rule wants the user asked, and the caller [can ask](crate::Command::can_ask).
    NeedsApproval,
    /// The sandbox or the session has ended.
    Lost,
    /// A file or process of Cofferdam's own could not be used.
    Io,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), remedy: None }
    }

    pub(crate) fn invalid(message: impl Display, remedy: impl Display) -> Self {
        Self::new(ErrorKind::InvalidInput, message).with_remedy(remedy)
    }

    pub(crate) fn unavailable(message: impl Display, remedy: impl Display) -> Self {
        Self::new(ErrorKind::Unavailable, message).with_remedy(remedy)
    }

    pub(crate) fn unenforceable(message: impl Display, remedy: impl Display) -> Self {
        Self::new(ErrorKind::Unenforceable, message).with_remedy(remedy)
    }

    pub(crate) fn with_remedy(self, remedy: impl Display) -> Self {
        Self { remedy: Some(remedy.to_string()), ..self }
    }

    /// One error for several alternatives that all failed, with the first one's remedy.
    pub(crate) fn all_of(failures: Vec<Self>) -> Self {
        let join = |all: Self, next: Self| Self { message: format!("{}; and {}", all.message, next.message), ..all };
        failures
            .into_iter()
            .reduce(join)
            .unwrap_or_else(|| Self::new(ErrorKind::Unavailable, "no provider is available"))
    }

    /// Says where a bad value stands, which makes it an error in the settings.
    pub(crate) fn at(self, place: impl Display) -> Self {
        Self { kind: ErrorKind::Settings, message: format!("{place}: {}", self.message), ..self }
    }

    /// What it is about.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What the user can do about it, where that is known. [`Display`] gives the rest.
    pub fn remedy(&self) -> Option<&str> {
        self.remedy.as_deref()
    }
}

/// Turns a system error into ours.
pub(crate) trait IoContext<T> {
    /// `action` completes "cannot …", and `path` follows it.
    fn on(self, action: &str, path: &Path) -> Result<T>;
}

impl<T, E: Into<std::io::Error>> IoContext<T> for Result<T, E> {
    fn on(self, action: &str, path: &Path) -> Result<T> {
        use std::io::ErrorKind::{PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        self.map_err(|cause| {
            let cause = cause.into();
            let error = Error::new(ErrorKind::Io, format_args!("cannot {action} {}: {cause}", path.display()));
            match cause.kind() {
                StorageFull | QuotaExceeded => error.with_remedy("free some space on that disk"),
                PermissionDenied | ReadOnlyFilesystem => error.with_remedy("check the owner and mode of that path"),
                _ => error,
            }
        })
    }
}

/// Shows an error with its chain of causes.
pub(crate) struct Causes<'a>(pub(crate) &'a dyn std::error::Error);

impl Display for Causes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.0.to_string();
        for cause in std::iter::successors(self.0.source(), |cause| cause.source()).map(ToString::to_string) {
            if !text.contains(&cause) {
                text = format!("{text}: {cause}");
            }
        }
        f.write_str(&text)
    }
}

pub(crate) fn session_ended() -> Error {
    Error::new(ErrorKind::Lost, "the session has ended").with_remedy("run the command again")
}

pub(crate) fn too_large() -> Error {
    Error::invalid("the command and its environment are over the limit of 4 MiB", "pass the data as input or in a file")
}
