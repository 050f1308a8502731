//! Who this process is, and who owns a file.

use std::fs::Metadata;
use std::io;
use std::path::Path;

use super::portable::{self, MetadataExt};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ids {
    pub uid: u32,
    pub gid: u32,
}

impl Ids {
    pub fn current() -> Self {
        let (uid, gid) = portable::own_ids();
        Self { uid, gid }
    }

    pub fn owning(file: &Metadata) -> Self {
        Self { uid: file.uid(), gid: file.gid() }
    }

    /// Makes these ids the owner of `path` itself, even if it is a link.
    pub fn give(self, path: &Path) -> io::Result<()> {
        portable::set_owner(path, self.uid, self.gid)
    }
}
