//! Where a value came from.

use std::fmt::{self, Display};
use std::path::PathBuf;

use cofferdam_os::os_path;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    Default,
    /// A flag, or the library call of the same name.
    Option(String),
    Variable(String),
    File(#[serde(with = "os_path")] PathBuf),
    Line(#[serde(with = "os_path")] PathBuf, usize),
}

impl Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::Option(name) | Self::Variable(name) => f.write_str(name),
            Self::File(path) => path.display().fmt(f),
            Self::Line(path, line) => write!(f, "{}:{line}", path.display()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sourced<T> {
    pub value: T,
    pub origin: Origin,
}

impl<T> Sourced<T> {
    pub fn option(flag: &str, value: T) -> Self {
        Self { value, origin: Origin::Option(flag.to_owned()) }
    }
}

/// Sets `stronger` to `weaker`, unless it has a value already.
pub(super) fn fill<T>(stronger: &mut Option<T>, weaker: Option<T>) {
    if stronger.is_none() {
        *stronger = weaker;
    }
}
