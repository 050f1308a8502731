//! Whether a commit from outside the sandbox has a version: on a branch, on a former branch, or on a remote.

use std::collections::HashSet;
use std::path::Path;

use cofferdam_base::error::{IoContext, Result};
use cofferdam_os::portable::OsStrExt;
use cofferdam_os::stamp::{FileId, Stamps};
use cofferdam_policy::boundary::git::config::Config;
use cofferdam_policy::boundary::{git, path};
use cofferdam_policy::settings::Host;
use gix::ObjectId;

use super::doubt::{Doubt, Finding};
use super::search::{Search, Wanted};
use super::version::Version;
use crate::project::protect::baseline::Baseline;
use crate::project::provenance::commit_set::CommitSet;
use crate::project::provenance::commits::{Commits, Held};
use crate::project::provenance::forgotten::may_hold_forgotten_commits;
use crate::project::provenance::ledger::Ledger;
use crate::project::provenance::refs::Tips;
use crate::project::provenance::remote::{Answer, Branches, Question, Remotes};
use crate::state::State;
use crate::state::networked::NetworkMarker;

/// Stands in the ledger for a repository that gained more commits at once than could be written down.
pub(in crate::project) fn overflow_entry(baseline: &Baseline) -> Result<ObjectId> {
    let identity = FileId::of(&baseline.top).on("look at", &baseline.top)?;
    Ok(Ledger::entry(["overflow".to_owned(), identity.map(|id| id.name()).unwrap_or_default()]))
}

/// Stands in the ledger for a remote's address that a command has set.
pub(in crate::project) fn address_entry(address: &[u8]) -> ObjectId {
    Ledger::entry([b"address", address])
}

/// What a project's history is read with.
#[derive(Clone, Copy)]
pub(super) struct Sources<'a> {
    pub(super) baseline: &'a Baseline,
    /// Those of the last look, which a command may have moved on from.
    pub(super) earlier_tips: &'a Tips,
    pub(super) remotes: &'a Remotes,
    pub(super) host: &'a Host,
    pub(super) state: &'a State,
}

pub(super) struct History {
    commits: Commits,
    from_sandboxes: CommitSet,
    unread: CommitSet,
    /// Too many commits came at once to be written down, so only a remote can vouch.
    has_overflowed: bool,
    /// A ledger is full or damaged, so nothing can vouch.
    has_forgotten: bool,
    tips: Vec<ObjectId>,
}

impl History {
    /// None where there is no repository.
    pub(super) fn open(sources: Sources<'_>) -> Result<Option<Self>> {
        let Sources { baseline, earlier_tips, state, .. } = sources;
        let Some(commits) = Commits::open(&baseline.top)? else { return Ok(None) };
        let from_sandboxes = CommitSet::new(Ledger::of_sandboxes(state, &baseline.top).read()?);
        Ok(Some(Self {
            unread: CommitSet::new(Ledger::of_unread(state, &baseline.top).read()?),
            has_overflowed: from_sandboxes.contains(overflow_entry(baseline)?),
            has_forgotten: may_hold_forgotten_commits(state, &baseline.top, &baseline.tips)?,
            tips: likeliest_first(&commits, &baseline.tips, earlier_tips),
            from_sandboxes,
            commits,
        }))
    }

    /// Whether the commit that is checked out has nothing at `name`.
    pub(super) fn head_lacks(&self, name: &Path) -> bool {
        let head = self.commits.head.and_then(|head| self.commits.commit(head));
        head.and_then(|head| self.commits.held_by(&head, name)) == Some(Held::Nothing)
    }

    /// Looks for a commit that vouches for `version` at `name`, a path within the checkout.
    pub(super) fn find(&self, name: &Path, version: Version<'_>, sources: Sources<'_>) -> Result<Finding> {
        let Some(wanted) = self.wanted(version) else { return Ok(Finding::NotFound) };
        if self.has_forgotten {
            return Ok(Finding::Unsure(Doubt::LedgerFull));
        }
        let search = Search {
            commits: &self.commits,
            name,
            wanted: &wanted,
            distrusted: &self.from_sandboxes,
            ends: &self.unread,
        };
        if version == Version::Absent {
            // Every commit lacks a file that git has never held.
            let ever_held = Search { wanted: &Wanted::AnyFile, ..search }.find_any(&self.tips);
            if ever_held != Finding::Found {
                return Ok(ever_held);
            }
        }
        match self.find_here(search, sources)? {
            Finding::Found => Ok(Finding::Found),
            here => Ok(here.or(self.find_on_remotes(search, sources)?)),
        }
    }

    /// Whether a recent commit that `tips` lead to has `version` at `name`, trusted or not.
    pub(super) fn holds(&self, name: &Path, version: Version<'_>, tips: &Tips) -> bool {
        let Some(wanted) = self.wanted(version) else { return false };
        let none = &CommitSet::default();
        let search = Search { commits: &self.commits, name, wanted: &wanted, distrusted: none, ends: none };
        // An earlier tip does not count: it may be a stash that has just been dropped.
        let tips: Vec<_> = self.tips.iter().copied().filter(|&id| tips.contains(id)).collect();
        search.find_any(&tips) == Finding::Found
    }

    /// None if the repository has no such content, so that no commit can have it.
    fn wanted(&self, version: Version<'_>) -> Option<Wanted> {
        let stored_ids = |content: &[u8]| {
            let ids = git::blob_ids(content, self.commits.hash);
            ids.iter().any(|&id| self.commits.has(id)).then_some(ids)
        };
        match version {
            Version::Absent => Some(Wanted::Absence),
            Version::File(content) => stored_ids(content).map(Wanted::File),
            Version::Executable(content) => stored_ids(content).map(Wanted::Executable),
            // Git stores a link's text as it is, and that id comes first.
            Version::Link(text) => stored_ids(text.as_os_str().as_bytes()).map(|ids| Wanted::Link(ids[0])),
        }
    }

    fn find_here(&self, search: Search<'_>, sources: Sources<'_>) -> Result<Finding> {
        if self.has_overflowed {
            return Ok(Finding::Unsure(Doubt::TooManyAtOnce));
        }
        match search.find_trusted(&self.tips) {
            Finding::Found => Ok(Finding::Found),
            // A command's rebase leaves only its own copies of the user's commits on the branch.
            on_branches => Ok(search.find_trusted(&self.former_tips(sources)?).or(on_branches)),
        }
    }

    /// Those that are still in the repository. The user's come first, since each commit of a command's adds one.
    fn former_tips(&self, sources: Sources<'_>) -> Result<Vec<ObjectId>> {
        let entries = Ledger::of_former_tips(sources.state, &sources.baseline.top).read()?;
        let mut tips: Vec<_> = entries.into_iter().filter_map(|entry| self.commits.id_of_entry(entry)).collect();
        tips.sort_by_cached_key(|&id| (self.from_sandboxes.contains(id), id));
        Ok(tips)
    }

    /// A remote of the user's is asked only if the repository says that it has the version.
    fn find_on_remotes(&self, search: Search<'_>, sources: Sources<'_>) -> Result<Finding> {
        let Sources { remotes, host, state, .. } = sources;
        let Some(config) = protected_config(sources)? else { return Ok(Finding::NotFound) };
        let made = CommitSet::new(Ledger::of_made(state, &sources.baseline.top).read()?);
        let search = Search { distrusted: &made, ends: &CommitSet::default(), ..search };
        let mut finding = Finding::NotFound;
        for url in config.entries.iter().filter(|entry| entry.section == "remote" && entry.key == "url") {
            if self.from_sandboxes.contains(address_entry(&url.value)) {
                continue;
            }
            let claimed = self.commits.tracking(url.subsection.as_deref());
            let by_claim = search.find_trusted(&claimed);
            if by_claim != Finding::Found {
                finding = finding.or(by_claim);
                continue;
            }
            let Some(question) = question_for(&url.value, claimed, sources)? else { continue };
            finding = finding.or(match remotes.answer(&question, host, state) {
                Answer::Tips(tips) => search.find_trusted(&tips),
                Answer::Pending => Finding::Unsure(Doubt::RemotePending),
                Answer::Silent => Finding::Unsure(Doubt::RemoteSilent),
            });
            if finding == Finding::Found {
                break;
            }
        }
        Ok(finding)
    }
}

/// The repository's config, unless commands can write it.
fn protected_config(sources: Sources<'_>) -> Result<Option<Config>> {
    let Sources { baseline, host, .. } = sources;
    let Some(folder) = git::folder_of(&baseline.top)? else { return Ok(None) };
    let common = git::common_of(&folder)?;
    let file = common.join("config");
    if !baseline.git_protected.contains(&common) || baseline.could_write(&file) {
        return Ok(None);
    }
    Config::read(&[file], host.home().as_deref(), &mut Stamps::default()).map(Some)
}

/// What to ask the remote at `address`. None if its answer would prove nothing.
fn question_for(address: &[u8], claimed: Vec<ObjectId>, sources: Sources<'_>) -> Result<Option<Question>> {
    let Sources { baseline, host, .. } = sources;
    let Some(local) = git::local_path(address, &baseline.top, host.home().as_deref()) else {
        // A command may have pushed a branch of its own. What reaches the default one, the team runs anyway.
        let had_network = NetworkMarker::of(sources.state, &baseline.top)?.is_set(sources.state)?;
        let branches = if had_network { Branches::Default } else { Branches::All };
        return Ok(Some(Question { address: address.to_vec(), branches, claimed }));
    };
    let local = path::resolve(&local)?.real;
    let writable_places = host.writable_places();
    for folder in [local.join(".git"), local.with_added_extension("git")] {
        if writable_places.hold(&folder).on("look at", &folder)? {
            return Ok(None);
        }
    }
    Ok(Some(Question { address: local.as_os_str().as_bytes().to_vec(), branches: Branches::All, claimed }))
}

/// Orders the tips for a search: the checkout's own, those that have just moved, and then the others by name, which puts
/// branches before tags.
fn likeliest_first(commits: &Commits, tips: &Tips, earlier_tips: &Tips) -> Vec<ObjectId> {
    let mut ordered = Vec::new();
    ordered.extend(commits.head);
    ordered.extend(earlier_tips.without(tips).ids());
    ordered.extend(tips.without(earlier_tips).ids());
    ordered.extend(commits.refs.objects_below(b""));
    ordered.extend(tips.ids());
    // A tip that no look has seen may be a sandbox's, and not be written down yet.
    let mut taken = HashSet::new();
    ordered.retain(|&id| (tips.contains(id) || earlier_tips.contains(id)) && taken.insert(id));
    ordered
}
