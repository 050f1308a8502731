//! Searching a repository's history for a commit that vouches for a version of a file.

use std::collections::{BinaryHeap, HashSet};
use std::path::Path;

use gix::ObjectId;

use crate::project::provenance::commits::{Commit, Commits, Held};

const MAX_COMMITS: usize = 20_000;
/// A version that this many trusted commits in a row have kept is theirs, whoever began it.
const LONG_KEPT: usize = 200;

/// One search, for what `accepts` takes at `name`.
pub(super) struct Search<'a> {
    pub(super) commits: &'a Commits,
    pub(super) name: &'a Path,
    pub(super) accepts: &'a dyn Fn(Held) -> bool,
    /// Commits that vouch for nothing.
    pub(super) distrusted: &'a HashSet<ObjectId>,
    /// Commits that the search does not go into.
    pub(super) ends: &'a HashSet<ObjectId>,
}

impl Search<'_> {
    /// Whether `tips` lead to a trusted commit that has it, and did not merely keep it from a distrusted one.
    pub(super) fn vouches(&self, tips: &[ObjectId]) -> bool {
        self.any(tips, MAX_COMMITS, |commit| {
            !self.distrusted.contains(&commit.id) && self.holds(commit) && self.began_it(commit)
        })
    }

    /// Whether any recent commit has it, trusted or not.
    pub(super) fn finds(&self, tips: &[ObjectId]) -> bool {
        self.any(tips, MAX_COMMITS / 10, |commit| self.holds(commit))
    }

    fn holds(&self, commit: &Commit) -> bool {
        self.commits.held_by(commit, self.name).is_some_and(self.accepts)
    }

    /// Each tip first, then what they lead to, the latest first.
    fn any(&self, tips: &[ObjectId], most: usize, is_it: impl Fn(&Commit) -> bool) -> bool {
        let (mut seen, mut queue, mut next) = (HashSet::new(), BinaryHeap::new(), tips.to_vec());
        loop {
            let unseen = next.into_iter().filter(|id| !self.ends.contains(id) && seen.insert(*id));
            for commit in unseen.filter_map(|id| self.commits.commit(id)).filter(|it| !self.ends.contains(&it.id)) {
                if is_it(&commit) {
                    return true;
                }
                queue.push((commit.time, commit.parents));
            }
            match queue.pop() {
                Some((_, parents)) if seen.len() < most + tips.len() => next = parents,
                Some(_) | None => return false,
            }
        }
    }

    fn began_it(&self, commit: &Commit) -> bool {
        let mut parents = commit.parents.clone();
        for _ in 0..LONG_KEPT {
            let (distrusted, trusted): (Vec<_>, Vec<_>) =
                parents.into_iter().partition(|id| self.distrusted.contains(id));
            match trusted.into_iter().filter_map(|id| self.commits.commit(id)).find(|parent| self.holds(parent)) {
                Some(parent) => parents = parent.parents,
                // A command can delete its own commit, so one that cannot be read may have had it.
                None => {
                    let held = |id| self.commits.held_by(&self.commits.commit(id)?, self.name);
                    return distrusted.into_iter().all(|id| held(id).is_some_and(|held| !(self.accepts)(held)));
                }
            }
        }
        true
    }
}
