//! What is at a path, or is to be, as git sees it.

use std::path::Path;

use cofferdam_os::portable::{OsStrExt, PermissionsExt};
use gix::ObjectId;

use crate::project::protect::item::{Content, Item};
use crate::project::provenance::ledger::Ledger;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::project) enum Version<'a> {
    Absent,
    File(&'a [u8]),
    Executable(&'a [u8]),
    Link(&'a Path),
}

impl<'a> Version<'a> {
    pub(in crate::project) fn of_file(content: &'a [u8], mode: u32) -> Self {
        if mode & 0o100 == 0 { Self::File(content) } else { Self::Executable(content) }
    }

    /// None for what could not be read.
    pub(in crate::project) fn of(item: Option<&'a Item>) -> Option<Self> {
        let Some(item) = item else { return Some(Self::Absent) };
        match &item.content {
            Content::File(bytes) => Some(Self::of_file(bytes, item.found.permissions().mode())),
            Content::Link(text) => Some(Self::Link(text)),
            Content::Unread => None,
        }
    }

    /// The content of a file.
    pub(in crate::project) fn text(self) -> Option<&'a [u8]> {
        match self {
            Self::File(bytes) | Self::Executable(bytes) => Some(bytes),
            Self::Absent | Self::Link(_) => None,
        }
    }

    /// Stands for this version of `path` in a ledger.
    pub(in crate::project) fn entry(self, path: &Path) -> ObjectId {
        let (kind, bytes): (&str, &[u8]) = match self {
            Self::Absent => ("absent", b""),
            Self::File(bytes) => ("file", bytes),
            Self::Executable(bytes) => ("executable", bytes),
            Self::Link(text) => ("link", text.as_os_str().as_bytes()),
        };
        Ledger::entry([path.as_os_str().as_bytes(), kind.as_bytes(), bytes])
    }
}
