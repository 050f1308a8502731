//! Sets of 20-byte hashes that outlast sessions. Each is a log in the state folder.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::digest;
use cofferdam_base::state::{Log, LogKind, Overflow, Subfolder};
use cofferdam_os::stamp::FileId;
use cofferdam_policy::boundary::git;
use gix::ObjectId;

use crate::state::State;
use crate::state::hash_lists::{self, ENTRY_BYTES, Entry, FORMER_TIPS, HashList};

/// Over 500,000 commits if each is added alone, and 800,000 if many come at once.
const MAX_BYTES: u64 = 16 << 20;

const fn commit_list(file_name: &'static str) -> LogKind {
    LogKind {
        file_name,
        max_bytes: MAX_BYTES,
        overflow: Overflow::MarkIncomplete,
        consequence: "your commits in that repository cannot be told from a command's, and git in a sandbox may not \
                      bring protected files from them; once you have checked its branches, delete that file",
    }
}

const fn forgetting_list(file_name: &'static str, consequence: &'static str) -> LogKind {
    LogKind { file_name, max_bytes: MAX_BYTES, overflow: Overflow::ForgetOldest, consequence }
}

static FROM_SANDBOXES: LogKind = commit_list("from-sandboxes");
static MADE: LogKind = commit_list("made-in-sandboxes");
static UNREAD: LogKind = commit_list("unread-commits");
static VERSIONS: LogKind = forgetting_list("versions", "git in a sandbox may be refused a version that you once had");
static RESTORED: LogKind = forgetting_list("restored", "a file that you restored may be held back again");
static REMOVED: LogKind = forgetting_list("removed", "a live session may replace its sandbox");

pub(in crate::project) struct Ledger {
    state: State,
    kind: &'static LogKind,
    scope: Scope,
    /// The machine-wide file in which b118762 kept this list. It cannot be split, so it counts for every project.
    released_file: Option<&'static str>,
}

enum Scope {
    /// Entries go to the list of this checkout's repository. A commit can be fetched from one repository into another,
    /// so the lists of all of them count.
    Repository(PathBuf),
    Checkout(PathBuf),
    /// For facts about a path that the sandboxes of several projects can reach.
    Machine,
}

impl Ledger {
    /// Commits, and addresses of remotes, that may have originated in a sandbox.
    pub(in crate::project) fn of_sandboxes(state: &State, top: &Path) -> Self {
        Self::new(state, &FROM_SANDBOXES, Scope::Repository(top.to_owned()), Some("from-sandboxes-1"))
    }

    /// Of those commits, the ones that did not come with a fetch.
    pub(in crate::project) fn of_made(state: &State, top: &Path) -> Self {
        Self::new(state, &MADE, Scope::Repository(top.to_owned()), Some("made-in-sandboxes-1"))
    }

    /// Of those commits, the ones that could not be read then, so that what they lead to was not written down.
    pub(in crate::project) fn of_unread(state: &State, top: &Path) -> Self {
        Self::new(state, &UNREAD, Scope::Repository(top.to_owned()), Some("unread-commits-1"))
    }

    /// Tips that a look had seen before a command took them away. What they lead to was written down then, if need be.
    /// Each checkout has its own, since another's commits say nothing of it.
    pub(in crate::project) fn of_former_tips(state: &State, top: &Path) -> Self {
        Self::new(state, &FORMER_TIPS, Scope::Checkout(top.to_owned()), None)
    }

    /// Protected paths with what the user had there before git changed it, or with what passed.
    pub(in crate::project) fn of_versions(state: &State, top: &Path) -> Self {
        Self::new(state, &VERSIONS, Scope::Checkout(top.to_owned()), Some("versions-1"))
    }

    /// Paths with the content that the user has restored there.
    pub(in crate::project) fn of_restored(state: &State) -> Self {
        Self::new(state, &RESTORED, Scope::Machine, Some("restored-1"))
    }

    /// Protected files and folders that were removed for git, which took the mounts off them in every sandbox.
    pub(in crate::project) fn of_removed(state: &State) -> Self {
        Self::new(state, &REMOVED, Scope::Machine, Some("removed-1"))
    }

    fn new(state: &State, kind: &'static LogKind, scope: Scope, released_file: Option<&'static str>) -> Self {
        Self { state: state.clone(), kind, scope, released_file }
    }

    /// The entry for something that is no commit.
    pub(in crate::project) fn entry<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> ObjectId {
        let hex = digest(parts);
        ObjectId::from_hex(&hex.as_bytes()[..2 * ENTRY_BYTES]).unwrap_or(ObjectId::null(gix::hash::Kind::Sha1))
    }

    /// Of a longer id, the first 20 bytes are kept.
    pub(in crate::project) fn add(&self, ids: &[ObjectId]) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let entries: Vec<Entry> = ids.iter().filter_map(|id| id.as_slice().first_chunk().copied()).collect();
        let folder = self.own_folder()?;
        // A repository's folder outlasts a rename, and must then name the new path.
        folder.create()?;
        hash_lists::add(&Log::new(folder, self.kind), &entries)
    }

    /// A list of commits may lack some: see [`incomplete_repositories`].
    pub(in crate::project) fn read(&self) -> Result<HashSet<ObjectId>> {
        let folders = match self.scope {
            Scope::Repository(_) => self.state.repositories()?,
            Scope::Checkout(_) | Scope::Machine => vec![self.own_folder()?],
        };
        let mut entries = Vec::new();
        for folder in folders {
            entries.extend(HashList::new(folder, self.kind).read()?.records.into_iter().flatten());
        }
        if let Some(name) = self.released_file {
            entries.extend(hash_lists::read_released(&self.state.root().join(name))?);
        }
        Ok(entries.into_iter().map(ObjectId::from).collect())
    }

    fn own_folder(&self) -> Result<Subfolder> {
        match &self.scope {
            Scope::Repository(top) => repository_folder(&self.state, top),
            Scope::Checkout(top) => Ok(self.state.project(top)),
            Scope::Machine => Ok(self.state.shared()),
        }
    }
}

/// The folder that all worktrees of the repository at `top` share.
///
/// It goes by the main checkout and not by `.git`, which a command could destroy and make again.
pub(in crate::project) fn repository_folder(state: &State, top: &Path) -> Result<Subfolder> {
    let mut repository = top.to_owned();
    if let Some(git_folder) = git::folder_of(top)? {
        repository = git::common_of(&git_folder)?;
        if repository.ends_with(".git") {
            repository.pop();
        }
    }
    let identity = match FileId::of(&repository).on("look at", &repository)? {
        Some(identity) => identity.name(),
        None => "unknown".to_owned(),
    };
    Ok(Subfolder::of_repository(state.root(), &identity, &repository))
}

/// What one repository's lists still say that its sandboxes made or fetched.
pub(super) fn listed_commits(repository: &Subfolder) -> Result<Vec<ObjectId>> {
    let mut entries = Vec::new();
    for kind in [&FROM_SANDBOXES, &MADE] {
        entries.extend(HashList::new(repository.clone(), kind).read()?.records.into_iter().flatten());
    }
    Ok(entries.into_iter().map(ObjectId::from).collect())
}

/// The folders of the repositories whose lists of commits are full, or have been damaged.
pub(super) fn incomplete_repositories(state: &State) -> Result<Vec<Subfolder>> {
    let mut incomplete = Vec::new();
    for folder in state.repositories()? {
        let mut is_incomplete = false;
        for kind in [&FROM_SANDBOXES, &MADE, &UNREAD] {
            is_incomplete |= HashList::new(folder.clone(), kind).read()?.is_incomplete;
        }
        if is_incomplete {
            incomplete.push(folder);
        }
    }
    Ok(incomplete)
}
