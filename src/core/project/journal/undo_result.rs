//! What a caller asks of an undo, and what it is told.

use std::path::PathBuf;

use cofferdam_base::notice::Notice;
use serde::Serialize;

use super::net::MovedRef;
use crate::change::{Change, write_path};

/// How to undo. By default, what has changed since is kept, and an entry that is `shared` is refused.
#[derive(Clone, Debug, Default)]
pub struct UndoOptions {
    pub(crate) force: bool,
    pub(crate) dry_run: bool,
    yes: bool,
    agreed: Vec<u64>,
}

impl UndoOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also overwrites what has changed since. Undoing the undo brings that back.
    pub fn force(self, on: bool) -> Self {
        Self { force: on, ..self }
    }

    /// Only says what would be done.
    pub fn dry_run(self, on: bool) -> Self {
        Self { dry_run: on, ..self }
    }

    /// Also undoes entries that are `shared`, and so may hold the user's own work.
    pub fn yes(self, on: bool) -> Self {
        Self { yes: on, ..self }
    }

    /// As [`yes`](Self::yes), for these entries alone. Give it [`Undone::needs_yes`] once the user has agreed.
    pub fn yes_to(self, entries: &[u64]) -> Self {
        Self { agreed: entries.to_vec(), ..self }
    }

    pub(crate) fn has_any_yes(&self) -> bool {
        self.yes || !self.agreed.is_empty()
    }

    pub(super) fn has_yes_to(&self, entry: u64) -> bool {
        self.yes || self.agreed.contains(&entry)
    }
}

/// What an undo did, or in a dry run would do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Undone {
    /// Its own entry, which undoes it in turn. None if it did nothing.
    pub id: Option<u64>,
    /// The entries that it was about.
    pub entries: Vec<u64>,
    /// The line of the first of those.
    pub command: Option<String>,
    /// What it changed.
    pub changes: Vec<Change>,
    /// What it did not put back.
    pub left: Vec<LeftPath>,
    /// Git's refs that it moved back.
    pub moved_refs: Vec<MovedRef>,
    /// Git's index, and the files of a merge or rebase under way, if it put them back.
    pub git_files: Vec<String>,
    /// Git's refs that those entries moved, and that stay where they are.
    pub refs: Vec<MovedRef>,
    /// The entries that are `shared`, and have had no yes. If there is one, nothing was changed.
    pub needs_yes: Vec<u64>,
    /// What else there is to say.
    #[serde(skip)]
    pub notices: Vec<Notice>,
}

/// A path that an undo left as it was.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LeftPath {
    /// From the project's top.
    #[serde(serialize_with = "write_path")]
    pub path: PathBuf,
    /// Why, and what to do about it.
    pub reason: String,
}
