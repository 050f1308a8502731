//! The one judge of whether a change to a protected path may reach the host.
//!
//! It passes git settings that name no program and no other file, settings of Cofferdam's that only deny, what
//! the user has restored or had there before, and content or an absence that a commit holds which did not originate
//! in a sandbox. What it cannot find out does not pass, and [`Vet::doubt`] says why.

mod doubt;
pub(in crate::project) mod git_folder;
mod history;
mod search;
mod version;

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_os::portable::OsStrExt;
use cofferdam_os::stamp::{FileId, Stamps};
use cofferdam_policy::boundary::{is_installed_skill, path, runs_nothing_unasked};
use cofferdam_policy::rules::allow_rules;
use cofferdam_policy::settings::{Host, authorship};
pub(in crate::project) use doubt::Doubt;
pub(in crate::project) use git_folder::Judgement;
use gix::ObjectId;
pub(in crate::project) use history::{address_entry, overflow_entry};
pub(in crate::project) use version::Version;

use self::doubt::Finding;
use self::history::{History, Sources};
use super::ledger::Ledger;
use super::refs::Tips;
use super::remote::Remotes;
use crate::project::protect::baseline::Baseline;
use crate::project::protect::item::{self, Content, Item};
use crate::state::State;

const MAX_LINK_DEPTH: usize = 4;

pub(in crate::project) struct Vet<'a> {
    sources: Sources<'a>,
    history: OnceCell<Option<History>>,
    /// What the user has restored, and the versions that are known.
    known: OnceCell<HashSet<ObjectId>>,
    doubts: RefCell<HashMap<PathBuf, Doubt>>,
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

pub(in crate::project) fn removed_entry(path: &Path, file: &FileId) -> ObjectId {
    Ledger::entry([path.as_os_str().as_bytes(), file.name().as_bytes()])
}

impl<'a> Vet<'a> {
    pub(in crate::project) fn new(
        baseline: &'a Baseline,
        earlier_tips: &'a Tips,
        remotes: &'a Remotes,
        host: &'a Host,
        state: &'a State,
    ) -> Self {
        Self {
            sources: Sources { baseline, earlier_tips, remotes, host, state },
            history: OnceCell::new(),
            known: OnceCell::new(),
            doubts: RefCell::default(),
        }
    }

    /// Judges what is on the disk. `git_folder` is the one that `item` is a control of, if any.
    pub(in crate::project) fn content(&self, item: &Item, git_folder: Option<&Path>) -> Result<Judgement> {
        let baseline = self.sources.baseline;
        let former = baseline.former_content(&item.path);
        let is_unchanged = matches!(&item.content, Content::File(bytes) if former == Some(bytes));
        if is_unchanged || self.known()?.contains(&restored_entry(&item.path, item)) {
            return Ok(Judgement::Passes);
        }
        if let Some(folder) = git_folder {
            return Ok(git_folder::control(item, former, folder, &baseline.top));
        }
        Ok(if self.item_passes(item, MAX_LINK_DEPTH)? { Judgement::Passes } else { Judgement::Fails(None) })
    }

    /// Judges what git is about to put at `path`, which is outside the git folders.
    pub(in crate::project) fn version(&self, path: &Path, version: Version<'_>) -> Result<bool> {
        self.version_passes(path, version, MAX_LINK_DEPTH)
    }

    /// For a link that is gone: whether the checkout has moved from a commit that had it to one that lacks it.
    pub(in crate::project) fn absence(&self, link: &Path) -> Result<bool> {
        let Ok(name) = link.strip_prefix(&self.sources.baseline.top) else { return Ok(false) };
        let Some(history) = self.history()? else { return Ok(false) };
        Ok(history.head_lacks(name) && self.version(link, Version::Absent)?)
    }

    /// Why what was judged for `path` did not pass, if that was for want of an answer.
    pub(in crate::project) fn doubt(&self, path: &Path) -> Option<Doubt> {
        self.doubts.borrow().get(path).copied()
    }

    /// Whether the user had this version at `path` before, or it has passed before.
    pub(in crate::project) fn is_known(&self, path: &Path, version: Version<'_>) -> Result<bool> {
        let known = self.known()?;
        let as_executable = if let Version::File(bytes) = version { Version::Executable(bytes) } else { version };
        Ok(known.contains(&version.entry(path)) || known.contains(&as_executable.entry(path)))
    }

    /// Whether a commit from outside the sandbox has this version at `path`.
    pub(in crate::project) fn is_committed(&self, path: &Path, version: Version<'_>) -> Result<bool> {
        let Ok(name) = path.strip_prefix(&self.sources.baseline.top) else { return Ok(false) };
        let Some(history) = self.history()? else { return Ok(false) };
        let finding = history.find(name, version, self.sources)?;
        if let Finding::Unsure(doubt) = finding {
            self.doubts.borrow_mut().insert(path.to_owned(), doubt);
        }
        Ok(finding == Finding::Found)
    }

    /// Whether git could bring this version back from a commit, whoever made that.
    pub(in crate::project) fn is_in_any_commit(&self, path: &Path, version: Version<'_>) -> Result<bool> {
        let Ok(name) = path.strip_prefix(&self.sources.baseline.top) else { return Ok(false) };
        Ok(self.history()?.is_some_and(|history| history.holds(name, version, &self.sources.baseline.tips)))
    }

    fn known(&self) -> Result<&HashSet<ObjectId>> {
        if let Some(known) = self.known.get() {
            return Ok(known);
        }
        let mut entries = Ledger::of_restored(self.sources.state).read()?;
        entries.extend(Ledger::of_versions(self.sources.state, &self.sources.baseline.top).read()?);
        Ok(self.known.get_or_init(|| entries))
    }

    fn history(&self) -> Result<Option<&History>> {
        if let Some(history) = self.history.get() {
            return Ok(history.as_ref());
        }
        let history = History::open(self.sources)?;
        Ok(self.history.get_or_init(|| history).as_ref())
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
        let passes =
            self.is_harmless(path, version) || self.is_known(path, version)? || self.is_committed(path, version)?;
        match version {
            Version::Link(text) if passes => self.target_passes(path, text, links_left),
            _ => Ok(passes),
        }
    }

    fn is_harmless(&self, path: &Path, version: Version<'_>) -> bool {
        let Sources { baseline, host, .. } = self.sources;
        let Some(text) = version.text() else { return false };
        runs_nothing_unasked(path, text) || authorship::only_denies(path, text, &baseline.workspace, host, allow_rules)
    }

    /// Until the next sandbox, what a link leads to is not protected, so that must pass too.
    fn target_passes(&self, link: &Path, text: &Path, links_left: usize) -> Result<bool> {
        let Ok(target) = path::resolve(&link.with_file_name("").join(text)) else { return Ok(false) };
        let baseline = self.sources.baseline;
        if !baseline.could_write(&target.real) || is_installed_skill(link, &target.real, &baseline.top) {
            return Ok(true);
        }
        for item in Item::all_at(&target.real, &mut Stamps::default()).on("look at", &target.real)? {
            if links_left == 0 || !self.item_passes(&item, links_left - 1)? {
                if let Some(doubt) = self.doubt(&item.path) {
                    self.doubts.borrow_mut().insert(link.to_owned(), doubt);
                }
                return Ok(false);
            }
        }
        Ok(true)
    }
}
