//! What the host asks of a guest that keeps a copy of the project. The guest only looks and obeys: the host decides.
//!
//! Each request gets one reply. Paths start at the root that the request names.

use std::ffi::OsString;
use std::path::PathBuf;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use super::os_path;

/// A message is closed once it holds this many bytes.
pub(crate) const BATCH: usize = 256 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Request {
    /// [`Item::Changed`] for each folder whose entries may have changed since this was last asked.
    Changes,
    /// For each folder, its entries and an end.
    List(#[serde(with = "os_path")] Vec<PathBuf>),
    /// For each file, its data and an end.
    Read(#[serde(with = "os_path")] Vec<PathBuf>),
    /// The next part of the last answer.
    More,
    /// An end for each change.
    Apply(Vec<Order>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reply {
    pub(crate) items: Vec<Item>,
    pub(crate) has_more: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Item {
    Changed(#[serde(with = "os_path")] PathBuf),
    AnythingChanged,
    Entry(#[serde(with = "os_path")] OsString, Stat),
    Data(#[serde(with = "raw")] Vec<u8>),
    End(Done),
}

/// What is at the path afterwards.
pub(crate) type Done = Result<Option<Stat>, Trouble>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Order {
    Change(Change),
    /// For the file that the last change writes.
    Data(#[serde(with = "raw")] Vec<u8>),
    /// Puts that file in place.
    Finish,
    Abandon,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Change {
    #[serde(with = "os_path")]
    pub(crate) path: PathBuf,
    /// Nothing is done unless this is still what is there.
    pub(crate) was: Option<Stat>,
    pub(crate) action: Action,
    /// Whether a file goes by way of `NAME.lock`, so that git does not change it at the same time.
    pub(crate) takes_gits_lock: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Action {
    Write {
        mode: u16,
        modified: i64,
    },
    /// Leaves a file's content.
    Adjust {
        mode: u16,
        modified: i64,
    },
    Link(#[serde(with = "os_path")] OsString),
    /// Makes one, or changes its mode.
    Folder {
        mode: u16,
    },
    /// A folder must hold nothing but `along`.
    Remove {
        #[serde(with = "os_path")]
        along: Vec<OsString>,
    },
}

/// Times are in nanoseconds since 1970.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stat {
    pub(crate) what: What,
    pub(crate) mode: u16,
    pub(crate) size: u64,
    pub(crate) modified: i64,
    pub(crate) changed: i64,
    pub(crate) inode: u64,
    pub(crate) has_other_names: bool,
    /// If not, it had changed so lately that it could change again and look the same.
    pub(crate) is_settled: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum What {
    File,
    Folder,
    Link(#[serde(with = "os_path")] OsString),
}

impl Stat {
    pub(crate) fn is_folder(&self) -> bool {
        self.what == What::Folder
    }

    pub(crate) fn is_file(&self) -> bool {
        self.what == What::File
    }

    /// What is in a folder does not count.
    pub(crate) fn looks_like(&self, other: &Self) -> bool {
        let of_file = |it: &Self| (it.size, it.modified, it.changed, it.inode);
        (&self.what, self.mode) == (&other.what, other.mode) && (!self.is_file() || of_file(self) == of_file(other))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Trouble {
    /// The path does not hold what was expected.
    Changed,
    /// Git is changing it.
    Locked,
    Denied,
    Failed(String),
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
            Self::Failed(why) => why,
        })
    }
}

/// Serde's own way with bytes takes them one by one.
mod raw {
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytes)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        <&[u8]>::deserialize(deserializer).map(<[u8]>::to_vec)
    }
}
