//! What the two sides have in common, and one path at which they may differ. The host's side is the near one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};

use cofferdam_os::identity::Ids;
use cofferdam_os::portable::OsStrExt;
use cofferdam_os::stamp::FileStamp;
use cofferdam_os::tree::Tree;
use cofferdam_protocol::sync::{Stat, What};

pub(super) const MAX_PATHS: usize = 2_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Direction {
    /// What has changed in the copy waits.
    Out,
    Both,
    /// The same, where the copy has said that it has nothing new.
    BothAsKnown,
}

pub(super) type Digest = [u8; 32];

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
    pub(super) fn of(stat: Option<&Stat>, digest: Option<Digest>) -> Self {
        match stat {
            None => Self::Absent,
            Some(Stat { what: What::Folder, mode, .. }) => Self::Folder { mode: *mode },
            Some(Stat { what: What::Link(text), .. }) => Self::Link(text.clone()),
            Some(Stat { what: What::File, mode, .. }) => Self::File { digest, mode: *mode },
        }
    }
}

/// What the host seems to have at a covered path. No real file has the number 0.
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
    pub(super) near: Stat,
    pub(super) far: Stat,
    pub(super) digest: Option<Digest>,
}

#[derive(Default)]
pub(super) struct Side {
    pub(super) stat: Option<Stat>,
    /// Whether it may differ from the common state.
    pub(super) is_new: bool,
    pub(super) digest: Option<Digest>,
}

impl Side {
    pub(super) fn content(&self) -> Content {
        Content::of(self.stat.as_ref(), self.digest)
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
}

pub(super) struct Difference {
    pub(super) path: PathBuf,
    pub(super) common: Option<Common>,
    pub(super) near: Side,
    pub(super) far: Side,
    /// Where the far file's bytes are in the spool.
    pub(super) spooled: Option<Range<u64>>,
    /// What the far folder holds that never crosses.
    pub(super) along: Vec<OsString>,
}

impl Difference {
    /// Whether one side has a folder and the other something else, so that one must go before the other can come.
    pub(super) fn changes_kind(&self) -> bool {
        self.near.stat.is_some() && self.far.stat.is_some() && self.near.is_folder() != self.far.is_folder()
    }

    pub(super) fn has_same_bytes(&self) -> bool {
        self.near.is_file() && self.far.is_file() && self.near.digest.is_some() && self.near.digest == self.far.digest
    }
}

/// The folders whose entries may differ.
#[derive(Default)]
pub(super) struct Dirty {
    pub(super) is_all: bool,
    pub(super) folders: BTreeSet<PathBuf>,
}

impl Dirty {
    /// None stands for all.
    pub(super) fn add(&mut self, folders: Option<impl IntoIterator<Item = PathBuf>>) {
        self.is_all |= folders.is_none();
        self.folders.extend(folders.into_iter().flatten());
    }

    pub(super) fn add_holder_of(&mut self, path: &Path) {
        self.folders.extend(path.parent().map(Path::to_owned));
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.is_all && self.folders.is_empty()
    }
}

/// One folder of the host, and what is known of its copy.
pub(super) struct Mirror {
    pub(super) root: PathBuf,
    /// Whether it is itself a git folder, as that of a linked worktree is.
    pub(super) is_gits: bool,
    pub(super) near: Tree,
    /// Of what we make, if that is not to be ours.
    pub(super) owner: Option<Ids>,
    /// By folder. Each that both sides had is here, even if it is empty.
    pub(super) common: HashMap<PathBuf, BTreeMap<OsString, Common>>,
    pub(super) count: usize,
    pub(super) dirty: Dirty,
    /// For the next time that changes may come back.
    pub(super) waiting: Dirty,
    /// The folders with an entry that is ignored.
    pub(super) with_ignored: BTreeSet<PathBuf>,
}

/// What a file is to git.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ToGit {
    Nothing,
    /// Named by its content, and never changed.
    Object,
    Index,
    /// A lock, or a file that git has yet to name.
    Draft,
    /// A ref, or other state.
    State,
}

impl Mirror {
    pub(super) fn to_git(&self, path: &Path, is_folder: bool) -> ToGit {
        let folders = || path.parent().into_iter().flatten();
        if !self.is_gits && !folders().any(|step| step == ".git") {
            return ToGit::Nothing;
        }
        let name = path.file_name().unwrap_or_default().as_bytes();
        // A branch may have any name.
        let is_ref = folders().any(|step| step == "refs");
        let is_stored = folders().any(|step| step == "objects") && !folders().any(|step| step == "info");
        match name {
            _ if !is_folder && name.ends_with(b".lock") => ToGit::Draft,
            _ if is_ref => ToGit::State,
            _ if name.starts_with(b"tmp_") || name == b"gc.pid" => ToGit::Draft,
            _ if is_stored && !is_folder && name != b"multi-pack-index" => ToGit::Object,
            b"index" if !is_folder => ToGit::Index,
            _ => ToGit::State,
        }
    }

    /// Notes that both sides have `now` at `path`.
    pub(super) fn agree(&mut self, path: &Path, now: Option<Common>) {
        let Some((folder, name)) = path.parent().zip(path.file_name()) else { return };
        if now.as_ref().is_some_and(|now| now.near.is_folder() && !is_cover(&now.near)) {
            self.common.entry(path.to_owned()).or_default();
        } else {
            self.forget_all_in(path);
        }
        let Some(entries) = self.common.get_mut(folder) else { return };
        self.count += usize::from(now.is_some());
        let earlier = match now {
            Some(now) => entries.insert(name.to_owned(), now),
            None => entries.remove(name),
        };
        self.count -= usize::from(earlier.is_some());
    }

    fn forget_all_in(&mut self, folder: &Path) {
        for (name, common) in self.common.remove(folder).unwrap_or_default() {
            self.count -= 1;
            if common.near.is_folder() {
                self.forget_all_in(&folder.join(name));
            }
        }
    }
}
