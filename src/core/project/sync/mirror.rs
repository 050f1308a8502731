//! What is remembered of one folder and its copy from one synchronisation to the next.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Instant;

use cofferdam_base::error::{IoContext, Result};
use cofferdam_os::feed::ChangeFeed;
use cofferdam_os::identity::Ids;
use cofferdam_os::tree::Tree;
use cofferdam_protocol::sync::Stat;

use super::model::{Common, Content, Difference, Side, is_cover};
use crate::project::git_paths::GitPath;

/// Folders whose entries may differ.
#[derive(Clone, Default)]
pub(super) struct Dirty {
    pub(super) is_all: bool,
    pub(super) folders: BTreeSet<PathBuf>,
}

impl Dirty {
    pub(super) fn all() -> Self {
        Self { is_all: true, folders: BTreeSet::new() }
    }

    pub(super) fn add(&mut self, folder: &Path) {
        self.folders.insert(folder.to_owned());
    }

    pub(super) fn add_parent_of(&mut self, path: &Path) {
        self.folders.extend(path.parent().map(Path::to_owned));
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.is_all |= other.is_all;
        self.folders.extend(other.folders);
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.is_all && self.folders.is_empty()
    }
}

/// The latest change at a path that was held back.
pub(super) struct Held {
    pub(super) content: Content,
    pub(super) why: String,
    /// Its id in quarantine.
    pub(super) find: Option<String>,
    pub(super) time: Instant,
    /// Whether it grew out of an earlier version that was held back too.
    pub(super) is_repeated: bool,
    /// Whether both sides have been alike since. Until then, each new version in the copy grows out of this one.
    pub(super) is_resolved: bool,
}

pub(super) struct Mirror {
    pub(super) root: PathBuf,
    /// Whether the root is itself a git folder, as that of a linked worktree is.
    pub(super) is_git_root: bool,
    pub(super) host: Tree,
    /// Of what we make, if that is not to be ours.
    pub(super) owner: Option<Ids>,
    /// By folder. Each that both sides had is here, even if it is empty.
    common: HashMap<PathBuf, BTreeMap<OsString, Common>>,
    pub(super) count: usize,
    /// For the next pass.
    pub(super) dirty: Dirty,
    /// For the next pass that may pull.
    pub(super) waiting: Dirty,
    /// For the next synchronisation.
    pub(super) postponed: Dirty,
    /// The folders with an entry that is ignored.
    pub(super) with_ignored: BTreeSet<PathBuf>,
    /// What the host has kept to itself, since it was ignored or forbidden.
    pub(super) host_only: HashSet<PathBuf>,
    pub(super) held: HashMap<PathBuf, Held>,
    /// The git folders, of repositories and of worktrees, that came from this copy.
    pub(super) made_in_copy: HashSet<PathBuf>,
}

impl Mirror {
    /// For a copy that is still empty.
    pub(super) fn new(root: &Path, is_git_root: bool, owner: Option<Ids>, feed: ChangeFeed) -> Result<Self> {
        Ok(Self {
            root: root.to_owned(),
            is_git_root,
            host: Tree::open(root, feed).on("open", root)?,
            owner,
            common: HashMap::from([(PathBuf::new(), BTreeMap::new())]),
            count: 0,
            dirty: Dirty::all(),
            waiting: Dirty::default(),
            postponed: Dirty::default(),
            with_ignored: BTreeSet::new(),
            host_only: HashSet::new(),
            held: HashMap::new(),
            made_in_copy: HashSet::new(),
        })
    }

    pub(super) fn git_path(&self, path: &Path, is_folder: bool) -> Option<GitPath> {
        GitPath::of(path, is_folder, self.is_git_root)
    }

    pub(super) fn knows_folder(&self, folder: &Path) -> bool {
        self.common.contains_key(folder)
    }

    pub(super) fn knows_parent_of(&self, path: &Path) -> bool {
        path.parent().is_some_and(|folder| self.knows_folder(folder))
    }

    pub(super) fn known_names(&self, folder: &Path) -> impl Iterator<Item = &OsString> + use<'_> {
        self.common.get(folder).into_iter().flat_map(BTreeMap::keys)
    }

    pub(super) fn common_at(&self, path: &Path) -> Option<&Common> {
        self.common.get(path.parent()?)?.get(path.file_name()?)
    }

    /// For a path at which no difference was found.
    pub(super) fn unchanged(&self, path: &Path) -> Difference {
        let common = self.common_at(path).cloned();
        let mut host = Side::default();
        let mut copy = Side::default();
        if let Some(common) = &common {
            host = Side { stat: Some(common.host.clone()), digest: common.digest.clone(), ..host };
            copy = Side { stat: Some(common.copy.clone()), digest: common.digest.clone(), ..copy };
        }
        let git = self.git_path(path, host.is_folder());
        Difference { path: path.to_owned(), common, host, copy, git, copy_only: Vec::new() }
    }

    /// Notes that the two sides of `difference` are alike.
    pub(super) fn agree(&mut self, difference: &Difference) {
        let Difference { path, host, copy, .. } = difference;
        let common = match (&host.stat, &copy.stat) {
            (Some(ours), Some(theirs)) => {
                Some(Common { host: ours.clone(), copy: theirs.clone(), digest: host.digest.clone() })
            }
            _ => None,
        };
        self.set_common(path, common);
        if let Some(held) = self.held.get_mut(path) {
            held.is_resolved = true;
        }
    }

    /// Notes that the copy's change has been dealt with, though the host may have something else. From now on that
    /// counts as a later change of the host's, which is pushed like any other.
    pub(super) fn accept_copy_as_base(&mut self, difference: &Difference) {
        let Difference { path, copy, .. } = difference;
        let common = copy.stat.as_ref().map(|stat| Common {
            host: Stat { is_settled: false, ..stat.clone() },
            copy: stat.clone(),
            digest: copy.digest.clone(),
        });
        self.set_common(path, common);
    }

    pub(super) fn set_common(&mut self, path: &Path, now: Option<Common>) {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return };
        if now.as_ref().is_some_and(|now| now.host.is_folder() && !is_cover(&now.host)) {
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
            if common.host.is_folder() {
                self.forget_all_in(&folder.join(name));
            }
        }
    }

    /// Has the next pass look at `path`, from the nearest folder that both sides have had.
    pub(super) fn look_again_at(&mut self, path: &Path) {
        if let Some(folder) = path.ancestors().skip(1).find(|folder| self.knows_folder(folder)) {
            self.dirty.add(folder);
        }
    }
}
