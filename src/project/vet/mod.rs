//! The one judge of whether a change to a protected path may reach the host.
//!
//! It passes git settings that name no program and no other file, settings of Cofferdam's that only deny, what
//! the user has restored, and content or an absence that a commit holds which did not originate in a sandbox.

pub(super) mod git_folder;

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub(super) use git_folder::Judgement;
use gix::ObjectId;

use super::baseline::Baseline;
use super::commits::{Commits, Held};
use super::item::{Content, Item};
use super::ledger::Ledger;
use super::refs::Tips;
use super::remote;
use crate::boundary::git::config::Config;
use crate::boundary::{git, path};
use crate::error::{IoContext, Result};
use crate::os::stamp::Stamps;
use crate::rules::allow_rules;
use crate::settings::{Host, authorship};
use crate::state::State;

const MAX_TIPS: usize = 1_000;
const MAX_LINK_DEPTH: usize = 4;

pub(super) struct Vet<'a> {
    baseline: &'a Baseline,
    /// Those of the last look, which a command may have moved on from.
    earlier_tips: &'a Tips,
    host: &'a Host,
    state: &'a State,
    history: OnceCell<Option<History>>,
    restored: OnceCell<HashSet<ObjectId>>,
    /// By address.
    remotes: RefCell<HashMap<Vec<u8>, HashSet<ObjectId>>>,
}

struct History {
    commits: Commits,
    from_sandboxes: HashSet<ObjectId>,
    /// The likeliest first.
    tips: Vec<ObjectId>,
}

/// Stands in the ledger for a repository that gained more commits at once than could be written down.
pub(super) fn overflow_entry(baseline: &Baseline) -> ObjectId {
    Ledger::entry(["overflow".to_owned(), baseline.identity.map(|id| id.name()).unwrap_or_default()])
}

pub(super) fn restored_entry(path: &Path, item: &Item) -> ObjectId {
    Ledger::entry([path.as_os_str().as_bytes(), item.digest().as_bytes()])
}

pub(super) fn address_entry(address: &[u8]) -> ObjectId {
    Ledger::entry([b"address", address])
}

impl<'a> Vet<'a> {
    pub(super) fn new(baseline: &'a Baseline, earlier_tips: &'a Tips, host: &'a Host, state: &'a State) -> Self {
        let (history, restored, remotes) = Default::default();
        Self { baseline, earlier_tips, host, state, history, restored, remotes }
    }

    /// `git_folder` is the one that `item` is a control of, if any.
    pub(super) fn content(&self, item: &Item, git_folder: Option<&Path>) -> Result<Judgement> {
        if self.restored.get().is_none() {
            let entries = Ledger::of_restored(self.state).read()?;
            self.restored.get_or_init(|| entries);
        }
        if self.restored.get().is_some_and(|all| all.contains(&restored_entry(&item.path, item))) {
            return Ok(Judgement::Passes);
        }
        let workspace = &self.baseline.workspace;
        let passes = match (git_folder, &item.content) {
            (Some(folder), _) => return Ok(git_folder::control(item, folder, workspace)),
            (None, Content::File(text))
                if authorship::only_denies(&item.path, text, workspace, self.host, allow_rules) =>
            {
                true
            }
            (None, _) => self.is_committed(item, MAX_LINK_DEPTH)?,
        };
        Ok(if passes { Judgement::Passes } else { Judgement::Fails(None) })
    }

    /// For a link that is gone: whether the checkout has moved from a commit that had it to one that lacks it.
    pub(super) fn absence(&self, link: &Path) -> Result<bool> {
        let (Some(history), Ok(name)) = (self.history()?, link.strip_prefix(&self.baseline.workspace)) else {
            return Ok(false);
        };
        let held = |tip| history.commits.held_by(tip, name).filter(|(id, _)| !history.from_sandboxes.contains(id));
        let is_lacking = history.commits.head().and_then(held).is_some_and(|(_, held)| held == Held::Nothing);
        Ok(is_lacking && history.tips.iter().any(|&tip| matches!(held(tip), Some((_, Held::Link(_))))))
    }

    fn history(&self) -> Result<Option<&History>> {
        if self.history.get().is_none() {
            let from_sandboxes = Ledger::of_sandboxes(self.state).read()?;
            let history = Commits::open(&self.baseline.workspace).map(|commits| {
                let known: HashSet<_> = self.baseline.tips.ids().chain(self.earlier_tips.ids()).collect();
                let moved =
                    [self.earlier_tips.without(&self.baseline.tips), self.baseline.tips.without(self.earlier_tips)];
                // Only what a look has seen has been written down if it was a sandbox's.
                let likeliest = commits.head().into_iter().filter(|head| known.contains(head));
                let mut tips: Vec<_> =
                    likeliest.chain(moved.iter().flat_map(Tips::ids)).chain(self.baseline.tips.ids()).collect();
                tips.truncate(if from_sandboxes.contains(&overflow_entry(self.baseline)) { 0 } else { MAX_TIPS });
                History { commits, from_sandboxes, tips }
            });
            self.history.get_or_init(|| history);
        }
        Ok(self.history.get().and_then(Option::as_ref))
    }

    fn is_committed(&self, item: &Item, links_left: usize) -> Result<bool> {
        let name = item.path.strip_prefix(&self.baseline.workspace);
        let (Some(history), Ok(name), Some(bytes)) = (self.history()?, name, item.bytes()) else { return Ok(false) };
        let ids = git::blob_ids(bytes);
        let holder = |tip| match history.commits.held_by(tip, name)? {
            (commit, Held::Link(id)) if item.found.is_symlink() && id == ids[0] => Some(commit),
            (commit, Held::File(id)) if item.found.is_file() && ids.contains(&id) => Some(commit),
            _ => None,
        };
        let is_the_users =
            history.tips.iter().filter_map(|&tip| holder(tip)).any(|id| !history.from_sandboxes.contains(&id));
        if !is_the_users && !self.is_on_a_remote(history, holder)? {
            return Ok(false);
        }
        // Until the next sandbox, what a link leads to is not protected either.
        if item.found.is_symlink() {
            let Ok(target) = path::resolve(&item.path) else { return Ok(false) };
            if self.baseline.could_write(&target.real) {
                for item in Item::all_at(&target.real, &mut Stamps::default()).on("look at", &target.real)? {
                    if links_left == 0 || !self.is_committed(&item, links_left - 1)? {
                        return Ok(false);
                    }
                }
            }
        }
        Ok(true)
    }

    /// Whether a remote of the user's has a commit that `holder` accepts. One is asked only if the repository
    /// says that it has.
    fn is_on_a_remote(&self, history: &History, holder: impl Fn(ObjectId) -> Option<ObjectId>) -> Result<bool> {
        let (workspace, home) = (&self.baseline.workspace, self.host.home());
        let Some(folder) = git::folder_of(workspace)? else { return Ok(false) };
        let common = git::common_of(&folder)?;
        if !self.baseline.git_protected.contains(&common) || self.baseline.could_write(&common.join("config")) {
            return Ok(false);
        }
        let config = Config::read(&[common.join("config")], home.as_deref(), &mut Stamps::default())?;
        for entry in config.entries.iter().filter(|entry| entry.section == "remote" && entry.key == "url") {
            let claimed = history.commits.tracking(entry.subsection.as_deref().unwrap_or_default());
            if history.from_sandboxes.contains(&address_entry(&entry.value))
                || !claimed.into_iter().take(MAX_TIPS).any(|tip| holder(tip).is_some())
            {
                continue;
            }
            let mut address = entry.value.clone();
            if let Some(local) = git::local_path(&address, workspace, home.as_deref()) {
                let local = path::resolve(&local)?.real;
                let places = self.host.writable_places();
                let was_writable = |path: &Path| places.hold(path).on("look at", path);
                if was_writable(&local.join(".git"))? || was_writable(&local.with_added_extension("git"))? {
                    continue;
                }
                address = local.as_os_str().as_bytes().to_vec();
            }
            let mut remotes = self.remotes.borrow_mut();
            let tips = remotes.entry(address).or_insert_with_key(|address| {
                let tips = remote::branch_tips(address, self.host, self.state);
                tracing::debug!(tips = ?tips.as_ref().map(HashSet::len), "asked a remote for its branches");
                tips.unwrap_or_default()
            });
            if tips.iter().any(|&tip| holder(tip).is_some()) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
