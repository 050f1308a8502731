//! Whether a repository may hold commits from sandboxes that no list names any more.

use std::path::Path;

use cofferdam_base::error::Result;
use cofferdam_base::state::Subfolder;

use super::commits::Commits;
use super::ledger::{incomplete_repositories, listed_commits, repository_folder};
use super::refs::Tips;
use crate::state::State;

/// If it may, none of its commits can be shown to be the user's. `tips` are those of the checkout at `top`.
///
/// That is so if its own list is incomplete, or that of a repository with which it shares history, as a clone does.
pub(super) fn may_hold_forgotten_commits(state: &State, top: &Path, tips: &Tips) -> Result<bool> {
    for incomplete in incomplete_repositories(state)? {
        if incomplete.path() == repository_folder(state, top)?.path() || shares_history(&incomplete, top, tips)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether the checkout at `top` shares history with the repository whose state is in `other`.
fn shares_history(other: &Subfolder, top: &Path, tips: &Tips) -> Result<bool> {
    // A fault in the other repository must not stop the check of this one.
    if let Some(path) = other.recorded_path()?
        && let Ok(Some(other_commits)) = Commits::open(&path)
    {
        return Ok(tips.ids().any(|tip| other_commits.has(tip)));
    }
    // It has been moved or deleted, so only the rest of its list can tell.
    let Some(own_commits) = Commits::open(top)? else { return Ok(false) };
    Ok(listed_commits(other)?.into_iter().any(|entry| own_commits.id_of_entry(entry).is_some()))
}
