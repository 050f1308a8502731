//! Calls on files, which the guest carries out in a command's place and with a command's rights.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

/// The guest holds all of a new file's content before it touches the old.
pub(crate) const MAX_WRITE: u64 = 256 << 20;

/// What [`Command::file`](crate::Command::file) does with its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum FileCall {
    /// Prints a regular file.
    Read,
    /// Writes this many bytes of input, at most 256 MiB, and makes missing folders. With fewer, nothing changes.
    Write(u64),
    /// Prints one [`FileInfo`](crate::FileInfo).
    Stat,
    /// Prints one for each entry of a folder.
    List,
    /// Makes a folder, with any that lead to it.
    MakeFolder,
    /// Removes a file, a link or an empty folder.
    Remove,
    /// The same, or a folder with all that is in it.
    RemoveAll,
    /// Prints the path without links. It need not exist.
    Resolve,
}

/// What a path leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FileKind {
    /// A regular file.
    File,
    /// A folder.
    Folder,
    /// A pipe, a socket, a device, or a link that leads nowhere.
    Other,
}

/// A file in a sandbox. For a link, all but `name` and `is_link` is about its target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FileInfo {
    /// The last part of its path.
    #[serde(with = "super::os_path")]
    pub name: OsString,
    /// What it is.
    pub kind: FileKind,
    /// Whether its name is a symbolic link.
    pub is_link: bool,
    /// In bytes.
    pub size: u64,
    /// Its permission bits.
    pub mode: u32,
    /// In nanoseconds since 1970.
    pub modified_ns: i64,
}
