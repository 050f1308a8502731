//! What one synchronisation works with.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, Result};
use cofferdam_protocol::sync::{ProcessOrder, Stat};

use super::mirror::Mirror;
use super::policy::SyncPolicy;
use super::remote::Remote;
use super::spool::Spool;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Direction {
    /// What has changed in the copy waits.
    Out,
    Both,
    /// The same, where the copy has said that it has nothing new.
    BothAsKnown,
    /// The copy is about to end. Nothing is pushed, and what cannot be put in place now is kept in quarantine.
    Last,
}

/// Shared by all mirrors of a sandbox. Dropping it resumes the sandbox's processes.
pub(super) struct SyncContext<'a> {
    pub(super) remote: &'a mut dyn Remote,
    pub(super) policy: &'a mut dyn SyncPolicy,
    /// A folder of our own on the host.
    pub(super) scratch: &'a Path,
    pub(super) direction: Direction,
    /// Whether the sandbox had a process at the start. None can begin during a synchronisation.
    pub(super) is_busy: bool,
    pub(super) is_paused: bool,
    /// The first failure that concerns only some files. It is reported once all others have crossed.
    failure: Option<Error>,
}

impl<'a> SyncContext<'a> {
    pub(super) fn new(
        remote: &'a mut dyn Remote,
        policy: &'a mut dyn SyncPolicy,
        scratch: &'a Path,
        direction: Direction,
    ) -> Self {
        let is_busy = remote.has_processes();
        Self { remote, policy, scratch, direction, is_busy, is_paused: false, failure: None }
    }

    pub(super) fn may_pull(&self) -> bool {
        self.direction != Direction::Out
    }

    pub(super) fn is_last(&self) -> bool {
        self.direction == Direction::Last
    }

    pub(super) fn pause(&mut self) {
        if self.is_busy && !self.is_paused {
            self.remote.order(ProcessOrder::Pause);
            self.is_paused = true;
        }
    }

    pub(super) fn resume(&mut self) {
        if self.is_paused {
            self.remote.order(ProcessOrder::Resume);
            self.is_paused = false;
        }
    }

    pub(super) fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    pub(super) fn finish(mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }
}

impl Drop for SyncContext<'_> {
    fn drop(&mut self) {
        self.resume();
    }
}

/// One synchronisation of one mirror. It is made of passes, each of which compares some folders and settles them.
pub(super) struct Run<'a, 'b> {
    pub(super) mirror: &'a mut Mirror,
    pub(super) context: &'a mut SyncContext<'b>,
    pub(super) spool: Spool,
    pub(super) is_last_pass: bool,
    /// Whether the copy may have changes that this run knows nothing of.
    pub(super) may_miss_changes: bool,
    /// Where the copy has a change that cannot be pulled in this run.
    pub(super) stuck: Vec<PathBuf>,
    /// Where a change could not be pulled in this pass, since one side was changing.
    pub(super) unsteady: Vec<PathBuf>,
    /// The folders that both sides had, and that one side has removed, as of this pass.
    pub(super) removed_folders: HashSet<PathBuf>,
    pub(super) moved_folders: MovedFolders,
}

/// The folders that have left a path of the copy or appeared at one. A renamed folder does both, with one inode.
#[derive(Default)]
pub(super) struct MovedFolders {
    pub(super) departed: HashMap<PathBuf, Stat>,
    /// By inode.
    pub(super) arrived: HashMap<u64, (PathBuf, Stat)>,
}

impl<'a, 'b> Run<'a, 'b> {
    pub(super) fn new(mirror: &'a mut Mirror, context: &'a mut SyncContext<'b>) -> Self {
        let has_backlog = mirror.waiting.is_all || !mirror.postponed.is_empty();
        Self {
            spool: Spool::new(context.scratch),
            is_last_pass: false,
            may_miss_changes: !context.may_pull() && (context.is_busy || has_backlog),
            stuck: Vec::new(),
            unsteady: Vec::new(),
            removed_folders: HashSet::new(),
            moved_folders: MovedFolders::default(),
            mirror,
            context,
        }
    }

    pub(super) fn real(&self, path: &Path) -> PathBuf {
        self.mirror.root.join(path)
    }

    /// Leaves the copy's change at `path` to the next pass that may pull.
    pub(super) fn pull_again(&mut self, path: &Path) {
        self.mirror.waiting.add_parent_of(path);
        self.unsteady.push(path.to_owned());
    }

    /// Leaves the copy's change at `path` to the next synchronisation.
    pub(super) fn give_up_pulling(&mut self, path: &Path) {
        self.mirror.postponed.add_parent_of(path);
        self.stuck.push(path.to_owned());
    }

    /// Leaves a change that depends on one that could not be pulled, until that is tried again.
    pub(super) fn wait_for_obstacle(&mut self, path: &Path) {
        if self.stuck.is_empty() {
            self.mirror.waiting.add_parent_of(path);
        } else {
            self.mirror.postponed.add_parent_of(path);
        }
    }

    fn obstacles(&self) -> impl Iterator<Item = &PathBuf> {
        self.stuck.iter().chain(&self.unsteady)
    }

    /// Whether something in the git folder `repository` could not be pulled.
    pub(super) fn has_obstacle_in(&self, repository: &Path) -> bool {
        self.obstacles().any(|path| path.starts_with(repository))
    }

    /// Whether something of git's could not be pulled. A protected file is judged by the commits that have come.
    pub(super) fn has_obstacle_in_git(&self) -> bool {
        self.obstacles().any(|path| self.mirror.git_path(path, false).is_some())
    }

    /// A file that could not be pulled may be where a missing one was moved to.
    pub(super) fn must_deletions_wait(&self) -> bool {
        self.obstacles().any(|path| self.mirror.git_path(path, false).is_none())
    }

    /// Whether both sides had this folder, and still have it.
    pub(super) fn is_shared_folder(&self, folder: &Path) -> bool {
        self.mirror.knows_folder(folder) && !self.removed_folders.contains(folder)
    }
}
