//! Who this process is, and who owns a file.

use std::fs::Metadata;
use std::io;
use std::path::Path;

use super::portable::{self, MetadataExt};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ids {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
}

impl Ids {
    pub(crate) fn current() -> Self {
        let (uid, gid) = portable::own_ids();
        Self { uid, gid }
    }

    pub(crate) fn owning(file: &Metadata) -> Self {
        Self { uid: file.uid(), gid: file.gid() }
    }

    /// Makes them the owner of `path` itself, even if it is a link.
    pub(crate) fn give(self, path: &Path) -> io::Result<()> {
        portable::set_owner(path, self.uid, self.gid)
    }
}
