//! What a walk of a tree finds, and the changes that can be made to a tree.

use std::ffi::OsString;
use std::path::PathBuf;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::os_path;
use crate::stamp::FileStamp;

/// A message is closed once it holds this many bytes.
pub const BATCH: usize = 256 << 10;

/// The result of a change: what is at the path afterwards.
pub type Done = Result<Option<Stat>, Trouble>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    #[serde(with = "os_path")]
    pub path: PathBuf,
    /// Nothing is done unless this is still what is there.
    pub was: Option<Stat>,
    pub action: Action,
    /// Whether a file goes by way of `NAME.lock`, so that git does not change it at the same time.
    pub takes_gits_lock: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    Write {
        mode: u16,
        modified: i64,
    },
    /// Sets a file's mode and time, and leaves its content.
    Adjust {
        mode: u16,
        modified: i64,
    },
    Link(#[serde(with = "os_path")] OsString),
    /// Makes a folder, or changes its mode.
    Folder {
        mode: u16,
    },
    /// A folder must hold nothing but `along`.
    Remove {
        #[serde(with = "os_path")]
        along: Vec<OsString>,
    },
}

/// An entry of a folder, in the terms that both sides of a copy share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stat {
    pub what: What,
    pub mode: u16,
    pub stamp: FileStamp,
    /// False if the file had changed so recently that it could change again and look the same.
    pub is_settled: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum What {
    File,
    Folder,
    Link(#[serde(with = "os_path")] OsString),
}

impl Stat {
    pub fn is_folder(&self) -> bool {
        self.what == What::Folder
    }

    pub fn is_file(&self) -> bool {
        self.what == What::File
    }

    /// Whether both describe the same, unchanged entry. What is in a folder does not count.
    pub fn looks_like(&self, other: &Self) -> bool {
        self.what == other.what && self.mode == other.mode && (!self.is_file() || self.stamp == other.stamp)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Trouble {
    /// The path does not hold what was expected.
    Changed,
    /// Git is changing it.
    Locked,
    Denied,
    Failed(String),
    /// Another program has it open for writing.
    InUse,
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{
            AlreadyExists, DirectoryNotEmpty, IsADirectory, NotADirectory, NotFound, PermissionDenied,
        };
        match error.kind() {
            AlreadyExists | DirectoryNotEmpty | IsADirectory | NotADirectory | NotFound => Self::Changed,
            PermissionDenied => Self::Denied,
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Changed => "it changed meanwhile",
            Self::Locked => "git holds its lock",
            Self::Denied => "permission denied",
            Self::InUse => "a running program has it open",
            Self::Failed(why) => why,
        })
    }
}
