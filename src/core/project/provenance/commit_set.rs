//! Looking commits up in a ledger, whose entries have 20 bytes whatever the repository's hash function is.

use std::collections::HashSet;

use gix::ObjectId;

use crate::state::hash_lists::Entry;

#[derive(Default)]
pub(super) struct CommitSet(HashSet<ObjectId>);

impl CommitSet {
    pub(super) fn new(entries: HashSet<ObjectId>) -> Self {
        Self(entries)
    }

    /// A longer id stands in the ledger by its start.
    pub(super) fn contains(&self, id: ObjectId) -> bool {
        id.as_slice().first_chunk().is_some_and(|start: &Entry| self.0.contains(&ObjectId::from(*start)))
    }
}
