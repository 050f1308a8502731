//! Searching a repository's history for a commit that vouches for a version of a file.

use std::collections::{BinaryHeap, HashSet};
use std::path::Path;

use gix::ObjectId;

use super::doubt::{Doubt, Finding, MAX_TIPS};
use crate::project::provenance::commit_set::CommitSet;
use crate::project::provenance::commits::{Commit, Commits, Held};

/// The most commits below the tips that are searched for one that vouches.
const MAX_COMMITS: usize = 20_000;
/// The most that are searched for any with the file. For each untracked file that git removes, this search is in vain.
const MAX_RECENT_COMMITS: usize = 2_000;
/// A version that this many trusted commits in a row have kept is theirs, whoever began it.
const LONG_KEPT: usize = 200;

/// What a commit must have at the path.
pub(super) enum Wanted {
    Absence,
    AnyFile,
    Link(ObjectId),
    /// One of these blobs. On some disks every file is executable, so the commit's may be.
    File(Vec<ObjectId>),
    Executable(Vec<ObjectId>),
}

impl Wanted {
    fn accepts(&self, held: Held) -> bool {
        match (self, held) {
            (Self::Absence, Held::Nothing | Held::Other) => true,
            (Self::AnyFile, Held::File(_) | Held::Executable(_) | Held::Link(_)) => true,
            (Self::Link(wanted), Held::Link(id)) => *wanted == id,
            (Self::File(wanted), Held::File(id) | Held::Executable(id)) => wanted.contains(&id),
            (Self::Executable(wanted), Held::Executable(id)) => wanted.contains(&id),
            _ => false,
        }
    }
}

/// One search, for what is `wanted` at `name`. Given the same tips in the same order, it has the same result.
#[derive(Clone, Copy)]
pub(super) struct Search<'a> {
    pub(super) commits: &'a Commits,
    pub(super) name: &'a Path,
    pub(super) wanted: &'a Wanted,
    /// Commits that vouch for nothing.
    pub(super) distrusted: &'a CommitSet,
    /// Commits that the search does not go into.
    pub(super) ends: &'a CommitSet,
}

impl Search<'_> {
    /// Looks for a trusted commit that has the version, and did not merely keep it from a distrusted one.
    pub(super) fn find_trusted(&self, tips: &[ObjectId]) -> Finding {
        self.find(tips, MAX_COMMITS, |commit| {
            !self.distrusted.contains(commit.id) && self.holds(commit) && self.began_it(commit)
        })
    }

    /// Looks for any recent commit that has the version, trusted or not.
    pub(super) fn find_any(&self, tips: &[ObjectId]) -> Finding {
        self.find(tips, MAX_RECENT_COMMITS, |commit| self.holds(commit))
    }

    fn holds(&self, commit: &Commit) -> bool {
        self.commits.held_by(commit, self.name).is_some_and(|held| self.wanted.accepts(held))
    }

    /// Tries each tip first, and then what they lead to, the latest first.
    fn find(&self, tips: &[ObjectId], max_commits: usize, is_match: impl Fn(&Commit) -> bool) -> Finding {
        let mut next: Vec<_> = tips.iter().copied().take(MAX_TIPS).collect();
        let limit = next.len() + max_commits;
        let mut seen = HashSet::new();
        let mut queue = BinaryHeap::new();
        loop {
            for id in next {
                if !seen.insert(id) {
                    continue;
                }
                let Some(commit) = self.enter(id) else { continue };
                if is_match(&commit) {
                    return Finding::Found;
                }
                queue.push((commit.time, commit.parents));
            }
            match queue.pop() {
                Some(_) if seen.len() >= limit => return Finding::Unsure(Doubt::TooManyCommits(max_commits)),
                Some((_, parents)) => next = parents,
                None if tips.len() > MAX_TIPS => return Finding::Unsure(Doubt::TooManyTips),
                None => return Finding::NotFound,
            }
        }
    }

    /// The commit that `id` is or tags, unless the search ends there.
    fn enter(&self, id: ObjectId) -> Option<Commit> {
        if self.ends.contains(id) {
            return None;
        }
        self.commits.commit(id).filter(|commit| !self.ends.contains(commit.id))
    }

    /// Whether the version came in with `commit`, or with trusted commits before it.
    fn began_it(&self, commit: &Commit) -> bool {
        let mut parents = commit.parents.clone();
        for _ in 0..LONG_KEPT {
            let (distrusted, trusted): (Vec<_>, Vec<_>) =
                parents.into_iter().partition(|&id| self.distrusted.contains(id));
            match trusted.into_iter().filter_map(|id| self.commits.commit(id)).find(|parent| self.holds(parent)) {
                Some(parent) => parents = parent.parents,
                None => return distrusted.into_iter().all(|id| self.is_shown_to_lack(id)),
            }
        }
        true
    }

    /// A command can delete its own commit, so one that cannot be read may have had the version.
    fn is_shown_to_lack(&self, id: ObjectId) -> bool {
        let held = self.commits.commit(id).and_then(|commit| self.commits.held_by(&commit, self.name));
        held.is_some_and(|held| !self.wanted.accepts(held))
    }
}
