//! Trimming every project's journal, and removing those that have no more use.

use cofferdam_base::error::{ErrorKind, Result};
use cofferdam_base::notice::Notice;

use super::entries::entries;
use super::place::{Patience, Place, RELEASED_FOLDER, Role};
use super::store::Store;
use super::trim::{sweep_pools, trim};
use crate::state::cleanup::MAX_UNUSED_AGE;
use crate::state::{self, State};

const LOCK_TIMEOUT_SECONDS: u64 = 10;

#[derive(Default)]
pub(crate) struct PrunedJournals {
    pub(crate) freed_bytes: u64,
    /// The journals of deleted or moved projects that stay, since they still have entries.
    pub(crate) kept_without_project: usize,
    pub(crate) kept_bytes: u64,
    /// One for each journal that could not be trimmed.
    pub(crate) notices: Vec<Notice>,
}

pub(crate) fn prune_journals(state: &State) -> Result<PrunedJournals> {
    let mut pruned = PrunedJournals::default();
    for place in Place::all(state)? {
        let size_before = state::size_of_tree(&place.folder);
        match prune(&place) {
            Ok(()) => {
                let size = state::size_of_tree(&place.folder);
                pruned.freed_bytes = pruned.freed_bytes.saturating_add(size_before.saturating_sub(size));
                if place.exists()? && place.role() != Some(Role::SetAside) && place.has_lost_its_project() {
                    pruned.kept_without_project += 1;
                    pruned.kept_bytes = pruned.kept_bytes.saturating_add(size);
                }
            }
            // The store has set it aside, and reported that.
            Err(error) if error.kind() == ErrorKind::Damaged => {}
            Err(error) => {
                let text = format_args!("the journal of {} was not trimmed: {error}", place.top.display());
                pruned.notices.push(Notice::warning(text));
            }
        }
    }
    sweep_pools(state)?;
    // It goes only if it is empty.
    let _ = std::fs::remove_dir(state.root().join(RELEASED_FOLDER));
    Ok(pruned)
}

fn prune(place: &Place) -> Result<()> {
    let patience = Patience::of(LOCK_TIMEOUT_SECONDS);
    let is_spent = match place.role() {
        Some(Role::HalfRemoved) => true,
        Some(Role::SetAside) => !place.was_used_within(MAX_UNUSED_AGE)?,
        Some(Role::Journal(_)) | None => Store::for_writing(place.clone(), 0).locked(&patience, |store| {
            store.limit = store.head.limit;
            trim(store)?;
            let steps = store.steps()?;
            let has_changes = entries(&steps).iter().any(|entry| entry.has_done_anything(&steps, &|_| true));
            let is_empty = !has_changes && store.spans.iter().next().is_none();
            Ok(is_empty && (!place.was_used_within(MAX_UNUSED_AGE)? || place.has_lost_its_project()))
        })?,
    };
    if is_spent { place.remove(place.lock(&patience)?) } else { Ok(()) }
}
