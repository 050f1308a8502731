//! Noticing that a file has changed.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::files::unless_absent;

/// Enough of a file's metadata to notice a change. No program can set the change time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

impl Stamp {
    /// None if nothing is there. A file that cannot be looked at has a stamp of its own.
    pub(crate) fn of(path: &Path) -> Option<Self> {
        match unless_absent(path.metadata()) {
            Ok(found) => found.as_ref().map(Self::from),
            Err(error) => Some(Self { inode: 0, size: error.raw_os_error().unwrap_or(0) as u64, changed: (0, 0) }),
        }
    }

    pub(crate) fn changed(&self) -> std::time::SystemTime {
        std::time::UNIX_EPOCH + std::time::Duration::new(self.changed.0.max(0) as u64, self.changed.1 as u32)
    }
}

impl From<&Metadata> for Stamp {
    fn from(found: &Metadata) -> Self {
        Self { inode: found.ino(), size: found.len(), changed: (found.ctime(), found.ctime_nsec()) }
    }
}

/// Which file it is, whatever its name. The time of birth tells it from a later one with the same number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct FileId {
    device: u64,
    inode: u64,
    born: Option<std::time::SystemTime>,
}

impl FileId {
    /// None if nothing is there.
    pub(crate) fn of(path: &Path) -> std::io::Result<Option<Self>> {
        Ok(unless_absent(path.metadata())?.as_ref().map(Self::from))
    }
}

impl From<&Metadata> for FileId {
    fn from(found: &Metadata) -> Self {
        Self { device: found.dev(), inode: found.ino(), born: found.created().ok() }
    }
}
