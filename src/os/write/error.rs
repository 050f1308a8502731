//! Why a file was left as it is.

use std::ffi::OsString;
use std::{fmt, io};

#[derive(Debug)]
pub enum WriteError {
    /// The path does not hold what was expected.
    Changed,
    /// The path was saved twice while it was being replaced. One of those versions is beside it, under this name.
    KeptBeside(OsString),
    /// Another program has the file open for writing.
    InUse,
    /// Git is changing it.
    Locked,
    Io(io::Error),
}

impl From<io::Error> for WriteError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::AlreadyExists => Self::Changed,
            _ => Self::Io(error),
        }
    }
}

impl From<WriteError> for io::Error {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::Io(error) => error,
            other => Self::other(other),
        }
    }
}

impl fmt::Display for WriteError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Changed => f.write_str("it changed meanwhile"),
            Self::KeptBeside(name) => write!(f, "it was saved twice meanwhile, and one version is {}", name.display()),
            Self::InUse => f.write_str("a running program has it open"),
            Self::Locked => f.write_str("git holds its lock"),
            Self::Io(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for WriteError {}
