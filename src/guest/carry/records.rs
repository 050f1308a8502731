//! What the steps write to each other: records, each behind its length.

use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use cofferdam_os::os_path;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const MAX_RECORD: usize = 8 << 20;

/// What can be compared of a path in two sandboxes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) kind: Kind,
    pub(super) mode: u32,
    pub(super) uid: u32,
    pub(super) gid: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Kind {
    File { size: u64, modified: Time },
    Folder,
    Link(#[serde(with = "os_path")] OsString),
    Fifo,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Time {
    pub(super) seconds: i64,
    pub(super) nanoseconds: i64,
}

/// One record of a listing. A listing ends with `None`.
#[derive(Serialize, Deserialize)]
pub(super) struct Listed {
    #[serde(with = "os_path")]
    pub(super) path: PathBuf,
    pub(super) entry: Entry,
}

/// One change. Changes end with `None`.
#[derive(Serialize, Deserialize)]
pub(super) struct Change {
    #[serde(with = "os_path")]
    pub(super) path: PathBuf,
    /// What both sandboxes had at the path when they parted.
    pub(super) before: Option<Entry>,
    pub(super) action: Action,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Action {
    Remove,
    /// A file's [`Content`] follows, and ends with `None`.
    Put(Entry),
    /// Makes the path another name of this file, which came earlier.
    HardLink(#[serde(with = "os_path")] PathBuf),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Content {
    /// `length` raw bytes follow. What no such record covers is a hole.
    Data {
        offset: u64,
        length: u64,
    },
    Attribute {
        name: Vec<u8>,
        value: Vec<u8>,
    },
}

impl Entry {
    /// None for a socket or a device, which means nothing without its process or its driver.
    pub(super) fn of(path: &Path, found: &Metadata) -> io::Result<Option<Self>> {
        let kind = if found.is_file() {
            Kind::File { size: found.len(), modified: Time { seconds: found.mtime(), nanoseconds: found.mtime_nsec() } }
        } else if found.is_dir() {
            Kind::Folder
        } else if found.is_symlink() {
            Kind::Link(fs::read_link(path)?.into())
        } else if found.file_type().is_fifo() {
            Kind::Fifo
        } else {
            return Ok(None);
        };
        Ok(Some(Self { kind, mode: found.mode() & 0o7777, uid: found.uid(), gid: found.gid() }))
    }

    pub(super) fn is_folder(&self) -> bool {
        self.kind == Kind::Folder
    }
}

pub(super) fn write(output: &mut impl Write, record: &impl Serialize) -> io::Result<()> {
    let bytes = postcard::to_stdvec(record).map_err(io::Error::other)?;
    output.write_all(&(bytes.len() as u32).to_le_bytes())?;
    output.write_all(&bytes)
}

pub(super) fn read<T: DeserializeOwned>(input: &mut impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    input.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length) as usize;
    if length > MAX_RECORD {
        return Err(io::Error::other("a record is over 8 MiB"));
    }
    let mut bytes = vec![0; length];
    input.read_exact(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}
