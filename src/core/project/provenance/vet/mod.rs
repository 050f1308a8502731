//! The one judge of whether a change to a protected path may reach the host.
//!
//! It passes git settings that name no program and no other file, settings of Cofferdam's that only deny, what
//! the user has restored or had there before, and content or an absence that a commit holds which did not originate
//! in a sandbox.

pub(in crate::project) mod git_folder;
mod history;
mod version;

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::path::Path;

use cofferdam_base::error::{IoContext, Result};
use cofferdam_os::portable::OsStrExt;
use cofferdam_os::stamp::{FileId, Stamps};
use cofferdam_policy::boundary::git::config::Config;
use cofferdam_policy::boundary::{git, path};
use cofferdam_policy::rules::allow_rules;
use cofferdam_policy::settings::{Host, authorship};
pub(in crate::project) use git_folder::Judgement;
use gix::ObjectId;
pub(in crate::project) use version::Version;

use self::history::Search;
use super::commits::{Commits, Held};
use super::forgotten::may_hold_forgotten_commits;
use super::ledger::Ledger;
use super::refs::Tips;
use super::remote;
use crate::project::protect::baseline::Baseline;
use crate::project::protect::item::{self, Content, Item};
use crate::state::State;
use crate::state::networked::NetworkMarker;

const MAX_TIPS: usize = 5_000;
const MAX_LINK_DEPTH: usize = 4;

type Ids = HashSet<ObjectId>;

pub(in crate::project) struct Vet<'a> {
    baseline: &'a Baseline,
    /// Those of the last look, which a command may have moved on from.
    earlier_tips: &'a Tips,
    host: &'a Host,
    state: &'a State,
    history: OnceCell<Option<History>>,
    /// What the user has restored, and the versions that are known.
    known: OnceCell<Ids>,
    /// By address.
    remotes: RefCell<HashMap<Vec<u8>, Vec<ObjectId>>>,
}

struct History {
    commits: Commits,
    from_sandboxes: Ids,
    unread: Ids,
    /// The likeliest first.
    tips: Vec<ObjectId>,
}

/// Stands in the ledger for a repository that gained more commits at once than could be written down.
pub(in crate::project) fn overflow_entry(baseline: &Baseline) -> Result<ObjectId> {
    let identity = FileId::of(&baseline.top).on("look at", &baseline.top)?;
    Ok(Ledger::entry(["overflow".to_owned(), identity.map(|id| id.name()).unwrap_or_default()]))
}

pub(in crate::project) fn restored_entry(path: &Path, item: &Item) -> ObjectId {
    Ledger::entry([path.as_os_str().as_bytes(), item.digest().as_bytes()])
}

/// As [`restored_entry`], for what is not there yet.
pub(in crate::project) fn restored_version(path: &Path, version: Version<'_>) -> ObjectId {
    let digest = match version {
        Version::Link(text) => item::digest_of(true, text.as_os_str().as_bytes()),
        other => item::digest_of(false, other.text().unwrap_or_default()),
    };
    Ledger::entry([path.as_os_str().as_bytes(), digest.as_bytes()])
}

pub(in crate::project) fn address_entry(address: &[u8]) -> ObjectId {
    Ledger::entry([b"address", address])
}

pub(in crate::project) fn removed_entry(path: &Path, file: &FileId) -> ObjectId {
    Ledger::entry([path.as_os_str().as_bytes(), file.name().as_bytes()])
}

impl<'a> Vet<'a> {
    pub(in crate::project) fn new(
        baseline: &'a Baseline,
        earlier_tips: &'a Tips,
        host: &'a Host,
        state: &'a State,
    ) -> Self {
        let (history, known, remotes) = Default::default();
        Self { baseline, earlier_tips, host, state, history, known, remotes }
    }

    /// Judges what is on the disk. `git_folder` is the one that `item` is a control of, if any.
    pub(in crate::project) fn content(&self, item: &Item, git_folder: Option<&Path>) -> Result<Judgement> {
        let passes = match git_folder {
            _ if self.known()?.contains(&restored_entry(&item.path, item)) => true,
            Some(folder) => return Ok(git_folder::control(item, folder, &self.baseline.top)),
            None => self.item_passes(item, MAX_LINK_DEPTH)?,
        };
        Ok(if passes { Judgement::Passes } else { Judgement::Fails(None) })
    }

    /// Judges what git is about to put at `path`, which is outside the git folders.
    pub(in crate::project) fn version(&self, path: &Path, version: Version<'_>) -> Result<bool> {
        self.version_passes(path, version, MAX_LINK_DEPTH)
    }

    /// For a link that is gone: whether the checkout has moved from a commit that had it to one that lacks it.
    pub(in crate::project) fn absence(&self, link: &Path) -> Result<bool> {
        let (Some(history), Ok(name)) = (self.history()?, link.strip_prefix(&self.baseline.top)) else {
            return Ok(false);
        };
        let commits = &history.commits;
        let is_lacking =
            commits.head().and_then(|head| commits.held_by(&commits.commit(head)?, name)) == Some(Held::Nothing);
        Ok(is_lacking && self.version(link, Version::Absent)?)
    }

    pub(in crate::project) fn is_known(&self, path: &Path, version: Version<'_>) -> Result<bool> {
        let known = self.known()?;
        let as_executable = if let Version::File(bytes) = version { Version::Executable(bytes) } else { version };
        Ok(known.contains(&version.entry(path)) || known.contains(&as_executable.entry(path)))
    }

    fn known(&self) -> Result<&Ids> {
        if self.known.get().is_none() {
            let entries = &Ledger::of_restored(self.state).read()?
                | &Ledger::of_versions(self.state, &self.baseline.top).read()?;
            return Ok(self.known.get_or_init(|| entries));
        }
        Ok(self.known.get_or_init(Ids::new))
    }

    fn history(&self) -> Result<Option<&History>> {
        if self.history.get().is_none() {
            if may_hold_forgotten_commits(self.state, &self.baseline.top, &self.baseline.tips)? {
                return Ok(self.history.get_or_init(|| None).as_ref());
            }
            let (from_sandboxes, unread) = (
                Ledger::of_sandboxes(self.state, &self.baseline.top).read()?,
                Ledger::of_unread(self.state, &self.baseline.top).read()?,
            );
            let has_overflowed = from_sandboxes.contains(&overflow_entry(self.baseline)?);
            let history = Commits::open(&self.baseline.top).map(|commits| {
                let moved =
                    [self.earlier_tips.without(&self.baseline.tips), self.baseline.tips.without(self.earlier_tips)];
                // Only what a look has seen has been written down if it was a sandbox's.
                let likeliest = commits.head().filter(|head| self.baseline.tips.ids().any(|tip| tip == *head));
                let tips =
                    likeliest.into_iter().chain(moved.iter().flat_map(Tips::ids)).chain(self.baseline.tips.ids());
                let tips = tips.take(if has_overflowed { 0 } else { MAX_TIPS }).collect();
                History { commits, from_sandboxes, unread, tips }
            });
            self.history.get_or_init(|| history);
        }
        Ok(self.history.get().and_then(Option::as_ref))
    }

    fn item_passes(&self, item: &Item, links_left: usize) -> Result<bool> {
        match &item.content {
            // On some disks every file is executable.
            Content::File(bytes) => self.version_passes(&item.path, Version::File(bytes), links_left),
            Content::Link(text) => self.version_passes(&item.path, Version::Link(text), links_left),
            Content::Unread => Ok(false),
        }
    }

    fn version_passes(&self, path: &Path, version: Version<'_>, links_left: usize) -> Result<bool> {
        let only_denies = |text| authorship::only_denies(path, text, &self.baseline.workspace, self.host, allow_rules);
        if !version.text().is_some_and(only_denies)
            && !self.is_known(path, version)?
            && !self.is_committed(path, version)?
        {
            return Ok(false);
        }
        // Until the next sandbox, what a link leads to is not protected either.
        if let Version::Link(text) = version {
            let Ok(target) = path::resolve(&path.with_file_name("").join(text)) else { return Ok(false) };
            if self.baseline.could_write(&target.real) {
                for item in Item::all_at(&target.real, &mut Stamps::default()).on("look at", &target.real)? {
                    if links_left == 0 || !self.item_passes(&item, links_left - 1)? {
                        return Ok(false);
                    }
                }
            }
        }
        Ok(true)
    }

    pub(in crate::project) fn is_committed(&self, path: &Path, version: Version<'_>) -> Result<bool> {
        let (Some(history), Ok(name)) = (self.history()?, path.strip_prefix(&self.baseline.top)) else {
            return Ok(false);
        };
        let (commits, mut ids) = (&history.commits, Vec::new());
        if version != Version::Absent {
            let link = if let Version::Link(text) = version { text.as_os_str().as_bytes() } else { b"" };
            ids = git::blob_ids(version.text().unwrap_or(link));
            if !ids.iter().any(|&id| commits.has(id)) {
                return Ok(false);
            }
        }
        let accepts = &|held| match (version, held) {
            (Version::Absent, Held::Nothing | Held::Other) => true,
            (Version::Link(_), Held::Link(id)) => id == ids[0],
            (Version::File(_), Held::File(id)) | (Version::File(_) | Version::Executable(_), Held::Executable(id)) => {
                ids.contains(&id)
            }
            _ => false,
        };
        let search = Search { commits, name, accepts, distrusted: &history.from_sandboxes, ends: &history.unread };
        // Every commit lacks a file that git has never held.
        let is_file = &|held| !matches!(held, Held::Nothing | Held::Other);
        if version == Version::Absent && !(Search { accepts: is_file, ..search }).finds(&history.tips) {
            return Ok(false);
        }
        Ok(search.vouches(&history.tips)
            || self.was_on_a_branch(history, &search)?
            || self.is_on_a_remote(history, &search)?)
    }

    /// A command's rebase leaves only its own copies of the user's commits on the branch.
    fn was_on_a_branch(&self, history: &History, search: &Search<'_>) -> Result<bool> {
        // None is left after an overflow.
        if history.tips.is_empty() {
            return Ok(false);
        }
        let former = Ledger::of_former_tips(self.state, &self.baseline.top).read()?;
        Ok(search.vouches(&former.into_iter().take(MAX_TIPS).collect::<Vec<_>>()))
    }

    /// Whether a remote of the user's has what `search` is for. One is asked only if the repository says that it has.
    fn is_on_a_remote(&self, history: &History, search: &Search<'_>) -> Result<bool> {
        let (top, home) = (&self.baseline.top, self.host.home());
        let Some(folder) = git::folder_of(top)? else { return Ok(false) };
        let common = git::common_of(&folder)?;
        if !self.baseline.git_protected.contains(&common) || self.baseline.could_write(&common.join("config")) {
            return Ok(false);
        }
        let config = Config::read(&[common.join("config")], home.as_deref(), &mut Stamps::default())?;
        let search = Search {
            distrusted: &Ledger::of_made(self.state, &self.baseline.top).read()?,
            ends: &Ids::new(),
            ..*search
        };
        for entry in config.entries.iter().filter(|entry| entry.section == "remote" && entry.key == "url") {
            let mut claimed = history.commits.tracking(entry.subsection.as_deref());
            claimed.truncate(MAX_TIPS);
            if history.from_sandboxes.contains(&address_entry(&entry.value)) || !search.vouches(&claimed) {
                continue;
            }
            // A command may have pushed a branch of its own. What reaches the default one, the team runs anyway.
            let (mut address, mut only_default) =
                (entry.value.clone(), NetworkMarker::of(self.state, top)?.is_set(self.state)?);
            if let Some(local) = git::local_path(&address, top, home.as_deref()) {
                let local = path::resolve(&local)?.real;
                let places = self.host.writable_places();
                let was_writable = |path: &Path| places.hold(path).on("look at", path);
                if was_writable(&local.join(".git"))? || was_writable(&local.with_added_extension("git"))? {
                    continue;
                }
                (address, only_default) = (local.as_os_str().as_bytes().to_vec(), false);
            }
            let mut remotes = self.remotes.borrow_mut();
            let tips = remotes.entry(address).or_insert_with_key(|address| {
                let tips = remote::branch_tips(address, only_default, self.host, self.state);
                tracing::debug!(tips = ?tips.as_ref().map(HashSet::len), only_default, "asked a remote for its branches");
                tips.unwrap_or_default().into_iter().take(MAX_TIPS).collect()
            });
            if search.vouches(tips) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
