//! Finding the commits that new tips lead to and old ones do not.

use std::collections::{BinaryHeap, HashMap, HashSet};

use gix::ObjectId;

use super::commit_set::CommitSet;
use super::commits::Commits;
use super::refs::Tips;

/// The most commits, new and old together, that one search goes through.
pub(super) const MAX_VISITED: usize = 100_000;

pub(super) struct NewCommits {
    /// Roughly the latest first, and in the same order every time.
    pub(super) all: Vec<ObjectId>,
    /// Those of them that could not be read.
    pub(super) unread: HashSet<ObjectId>,
}

/// Every id that `new` leads to and `old` is not shown to. None if there are too many.
///
/// An old commit that was `once_unread` says nothing of those before it. Dates only order the search: false ones can
/// make it take an old commit for new, never the reverse.
pub(super) fn find(commits: &Commits, new: &Tips, old: &[ObjectId], once_unread: &CommitSet) -> Option<NewCommits> {
    let mut search = Search {
        commits,
        once_unread,
        ages: HashMap::new(),
        met_as_new: Vec::new(),
        queue: BinaryHeap::new(),
        new_in_queue: 0,
        unread: HashSet::new(),
    };
    for &id in old {
        search.meet(id, Age::Old);
    }
    for id in new.ids() {
        search.meet(id, Age::New);
    }
    for _ in 0..MAX_VISITED {
        if search.new_in_queue == 0 {
            return Some(search.finish());
        }
        search.visit_next();
    }
    None
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Age {
    New,
    Old,
}

/// The queue gives the latest commit first, and of those the old ones.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Queued {
    time: i64,
    age: Age,
    id: ObjectId,
    parents: Vec<ObjectId>,
}

struct Search<'a> {
    commits: &'a Commits,
    once_unread: &'a CommitSet,
    ages: HashMap<ObjectId, Age>,
    /// Some of these turn out to be old.
    met_as_new: Vec<ObjectId>,
    queue: BinaryHeap<Queued>,
    new_in_queue: usize,
    unread: HashSet<ObjectId>,
}

impl Search<'_> {
    fn meet(&mut self, id: ObjectId, age: Age) {
        if age == Age::Old && self.once_unread.contains(id) {
            return;
        }
        // A new commit may turn out to be old, but not the reverse.
        if self.ages.get(&id).is_some_and(|known| *known >= age) {
            return;
        }
        self.ages.insert(id, age);
        if age == Age::New {
            self.met_as_new.push(id);
        }
        let Some(commit) = self.commits.commit(id) else {
            self.unread.insert(id);
            return;
        };
        // A tag leads to its commit as a commit does to its parents.
        let parents = if commit.id == id { commit.parents } else { vec![commit.id] };
        self.queue.push(Queued { time: commit.time, age, id, parents });
        if age == Age::New {
            self.new_in_queue += 1;
        }
    }

    fn visit_next(&mut self) {
        let Some(next) = self.queue.pop() else { return };
        if next.age == Age::New {
            self.new_in_queue -= 1;
        }
        let age = self.ages[&next.id];
        for parent in next.parents {
            self.meet(parent, age);
        }
    }

    fn finish(mut self) -> NewCommits {
        self.met_as_new.retain(|id| self.ages[id] == Age::New);
        self.unread.retain(|id| self.ages[id] == Age::New);
        NewCommits { all: self.met_as_new, unread: self.unread }
    }
}
