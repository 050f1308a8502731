//! The library's error: what failed, why, and what to do about it.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;

use cofferdam_protocol::file::BadListing;
use serde::{Deserialize, Serialize};

use crate::excerpt::excerpt;
use crate::remedy::Remedy;

/// A result whose error is Cofferdam's own.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of Cofferdam itself. A command that fails is not one: see `Outcome`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    remedy: Option<Box<Remedy>>,
    #[source]
    cause: Option<Box<Cause>>,
}

/// What led to an [`Error`], in a form that can cross from a holder to its client.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{text}")]
struct Cause {
    text: String,
    os_code: Option<i32>,
    #[source]
    earlier: Option<Box<Cause>>,
}

impl Cause {
    fn of(error: &(dyn std::error::Error + 'static)) -> Box<Self> {
        let os_code = match error.downcast_ref::<Self>() {
            Some(kept) => kept.os_code,
            None => error.downcast_ref::<io::Error>().and_then(io::Error::raw_os_error),
        };
        Box::new(Self { text: excerpt(error), os_code, earlier: error.source().map(Self::of) })
    }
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
    /// A rule wants the user asked, and the caller can ask.
    NeedsApproval,
    /// The sandbox or the session has ended.
    Lost,
    /// A file or process of Cofferdam's own could not be used.
    Io,
    /// A file in the state folder was cut short or garbled.
    Damaged,
}

impl Error {
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: excerpt(message), remedy: None, cause: None }
    }

    #[doc(hidden)]
    pub fn invalid(message: impl Display, remedy: impl Display) -> Self {
        Self::new(ErrorKind::InvalidInput, message).with_remedy(remedy)
    }

    #[doc(hidden)]
    pub fn unavailable(message: impl Display, remedy: impl Display) -> Self {
        Self::new(ErrorKind::Unavailable, message).with_remedy(remedy)
    }

    #[doc(hidden)]
    pub fn unenforceable(message: impl Display, remedy: impl Display) -> Self {
        Self::new(ErrorKind::Unenforceable, message).with_remedy(remedy)
    }

    #[doc(hidden)]
    pub fn with_remedy(self, remedy: impl Display) -> Self {
        Self { remedy: Some(Box::new(Remedy::words(remedy))), ..self }
    }

    /// Adds `cause` to the message, and keeps it as the [source](std::error::Error::source).
    #[doc(hidden)]
    pub fn because(self, cause: &(dyn std::error::Error + 'static)) -> Self {
        let message = excerpt(format_args!("{}: {}", self.message, Causes(cause)));
        Self { message, cause: Some(Cause::of(cause)), ..self }
    }

    /// Names the step that this error stopped. `step` completes "cannot …".
    #[doc(hidden)]
    pub fn in_step(self, step: impl Display) -> Self {
        Self { message: format!("cannot {step}: {}", self.message), ..self }
    }

    /// One error for several alternatives that all failed, with the first one's remedy.
    #[doc(hidden)]
    pub fn all_of(failures: Vec<Self>) -> Self {
        let mut failures = failures.into_iter();
        let Some(mut all) = failures.next() else {
            return Self::new(ErrorKind::Unavailable, "no provider is available");
        };
        for next in failures {
            all.message = format!("{}; and {}", all.message, next.message);
        }
        all
    }

    /// Says where a bad value stands, which makes it an error in the settings.
    #[doc(hidden)]
    pub fn at(self, place: impl Display) -> Self {
        Self { kind: ErrorKind::Settings, message: format!("{place}: {}", self.message), ..self }
    }

    /// What the error is about.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What the user can do about it, where that is known. [`Display`] gives the rest.
    pub fn remedy(&self) -> Option<&str> {
        self.remedy.as_deref().map(Remedy::as_str)
    }

    /// The system's own error, if one is among its causes.
    pub fn os_error(&self) -> Option<io::Error> {
        let mut causes = std::iter::successors(self.cause.as_deref(), |cause| cause.earlier.as_deref());
        causes.find_map(|cause| cause.os_code).map(io::Error::from_raw_os_error)
    }
}

impl From<BadListing> for Error {
    fn from(error: BadListing) -> Self {
        Self::new(ErrorKind::InvalidInput, Causes(&error))
    }
}

/// Turns a system error into ours.
pub trait IoContext<T> {
    /// `action` completes "cannot …", and `path` follows it.
    fn on(self, action: &str, path: &Path) -> Result<T>;
}

impl<T, E: Into<std::io::Error>> IoContext<T> for Result<T, E> {
    fn on(self, action: &str, path: &Path) -> Result<T> {
        use std::io::ErrorKind::{PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        self.map_err(|cause| {
            let cause: io::Error = cause.into();
            let error = Error::new(ErrorKind::Io, format_args!("cannot {action} {}", path.display())).because(&cause);
            match cause.kind() {
                StorageFull | QuotaExceeded => error.with_remedy("free some space on that disk"),
                PermissionDenied | ReadOnlyFilesystem => error.with_remedy("check the owner and mode of that path"),
                _ => error,
            }
        })
    }
}

/// Shows an error with its chain of causes.
pub struct Causes<'a>(pub &'a dyn std::error::Error);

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

pub fn session_ended() -> Error {
    Error::new(ErrorKind::Lost, "the session has ended").with_remedy("run the command again")
}

pub fn too_large() -> Error {
    Error::invalid("the command and its environment are over the limit of 4 MiB", "pass the data as input or in a file")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::excerpt::MAX_MESSAGE;

    #[test]
    fn a_cause_is_kept_across_a_socket() {
        let error = Err::<(), _>(io::Error::from_raw_os_error(libc::ENOSPC)).on("write", Path::new("/f")).unwrap_err();
        let received: Error = postcard::from_bytes(&postcard::to_stdvec(&error.in_step("log")).unwrap()).unwrap();
        assert!(received.to_string().starts_with("cannot log: cannot write /f: No space left"), "{received}");
        assert_eq!(received.os_error().unwrap().kind(), io::ErrorKind::StorageFull);
        assert!(std::error::Error::source(&received).unwrap().to_string().starts_with("No space left"));
    }

    #[test]
    fn long_text_is_quoted_by_its_start_and_end() {
        for quoted in ["é".repeat(1 << 20), "a ".repeat(1 << 20)] {
            let message = Error::invalid(format_args!("start {quoted} end"), "").to_string();
            assert!(message.len() < MAX_MESSAGE && message.starts_with("start ") && message.ends_with(" end"));
        }
    }
}
