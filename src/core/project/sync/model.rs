//! One path at which the host and the copy may differ.

use std::ffi::OsString;
use std::ops::Range;
use std::path::PathBuf;

use cofferdam_os::stamp::FileStamp;
use cofferdam_protocol::sync::{Stat, What};

use super::digest::{Digest, Digester};
use crate::project::git_paths::{GitPart, GitPath};

pub(super) const MAX_PATHS: usize = 2_000_000;

/// What a path holds, whichever side it is on.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Content {
    Absent,
    Folder {
        mode: u16,
    },
    Link(OsString),
    /// Without a digest it has not been read, since nothing could be like it.
    File {
        digest: Option<Digest>,
        mode: u16,
    },
}

impl Content {
    fn of(stat: Option<&Stat>, digest: Option<&Digest>) -> Self {
        match stat {
            None => Self::Absent,
            Some(Stat { what: What::Folder, mode, .. }) => Self::Folder { mode: *mode },
            Some(Stat { what: What::Link(text), .. }) => Self::Link(text.clone()),
            Some(Stat { what: What::File, mode, .. }) => Self::File { digest: digest.cloned(), mode: *mode },
        }
    }
}

/// What the host seems to have at a covered path. No real file has the inode 0.
pub(super) fn cover(is_folder: bool) -> Stat {
    let what = if is_folder { What::Folder } else { What::File };
    Stat { what, mode: 0, stamp: FileStamp::default(), is_settled: true }
}

pub(super) fn is_cover(stat: &Stat) -> bool {
    *stat == cover(stat.is_folder())
}

/// A path as each side had it when they were last alike.
#[derive(Clone, Debug)]
pub(super) struct Common {
    pub(super) host: Stat,
    pub(super) copy: Stat,
    pub(super) digest: Option<Digest>,
}

/// A path as one side has it now.
#[derive(Clone, Default)]
pub(super) struct Side {
    pub(super) stat: Option<Stat>,
    /// Whether it may differ from the common state.
    pub(super) is_new: bool,
    pub(super) digest: Option<Digest>,
    /// Where the file's bytes are in the spool.
    pub(super) spooled: Option<Range<u64>>,
}

impl Side {
    pub(super) fn content(&self) -> Content {
        Content::of(self.stat.as_ref(), self.digest.as_ref())
    }

    pub(super) fn is_absent(&self) -> bool {
        self.stat.is_none()
    }

    pub(super) fn is_folder(&self) -> bool {
        self.stat.as_ref().is_some_and(Stat::is_folder)
    }

    pub(super) fn is_cover(&self) -> bool {
        self.stat.as_ref().is_some_and(is_cover)
    }

    pub(super) fn is_file(&self) -> bool {
        self.stat.as_ref().is_some_and(Stat::is_file)
    }

    /// Zero for all but a file.
    pub(super) fn size(&self) -> u64 {
        match &self.stat {
            Some(stat) if stat.is_file() => stat.stamp.size,
            _ => 0,
        }
    }

    pub(super) fn has_same_bytes_as(&self, other: &Self) -> bool {
        self.is_file() && other.is_file() && self.digest.is_some() && self.digest == other.digest
    }
}

#[derive(Clone)]
pub(super) struct Difference {
    pub(super) path: PathBuf,
    pub(super) common: Option<Common>,
    pub(super) host: Side,
    pub(super) copy: Side,
    pub(super) git: Option<GitPath>,
    /// The entries of the copy's folder that never cross.
    pub(super) copy_only: Vec<OsString>,
}

impl Difference {
    pub(super) fn git_part(&self) -> Option<GitPart> {
        self.git.as_ref().map(|git| git.part)
    }

    pub(super) fn digest_of(&self, content: &[u8]) -> Digest {
        let mut digester = self.digester();
        digester.add(content);
        digester.finish()
    }

    pub(super) fn digester(&self) -> Digester {
        Digester::new(&self.path, self.git_part())
    }

    /// A disk may not keep modes, so each side is held against what it had itself.
    pub(super) fn has_host_changed(&self) -> bool {
        match &self.common {
            Some(common) if self.is_same_object(&common.host, &self.host) => false,
            Some(common) => self.host.content() != Content::of(Some(&common.host), common.digest.as_ref()),
            None => !self.host.is_absent(),
        }
    }

    pub(super) fn has_copy_changed(&self) -> bool {
        match &self.common {
            Some(common) if self.is_same_object(&common.copy, &self.copy) => false,
            Some(common) => self.copy.content() != Content::of(Some(&common.copy), common.digest.as_ref()),
            None => !self.copy.is_absent(),
        }
    }

    /// Git touches an object that it would have written, but never changes one.
    fn is_same_object(&self, before: &Stat, now: &Side) -> bool {
        self.git_part() == Some(GitPart::Object) && before.is_file() && now.is_file()
    }

    /// Whether neither side has changed it, or both in the same way.
    pub(super) fn is_alike(&self) -> bool {
        self.host.content() == self.copy.content() || !(self.has_host_changed() || self.has_copy_changed())
    }

    /// Whether one side has a folder and the other something else, so that one must go before the other can come.
    pub(super) fn changes_kind(&self) -> bool {
        !self.host.is_absent() && !self.copy.is_absent() && self.host.is_folder() != self.copy.is_folder()
    }

    /// Whether both sides have the object, which is then the same whatever its bytes.
    pub(super) fn is_shared_object(&self) -> bool {
        self.git_part() == Some(GitPart::Object) && self.host.is_file() && self.copy.is_file()
    }
}
