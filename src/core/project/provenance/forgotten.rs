//! Whether a repository may hold commits from sandboxes that no list names any more.

use std::path::Path;

use cofferdam_base::error::Result;

use super::commits::Commits;
use super::ledger::{incomplete_repositories, repository_folder};
use super::refs::Tips;
use crate::state::State;

/// If it may, none of its commits can be shown to be the user's. `tips` are those of the checkout at `top`.
///
/// That is so if its own list is incomplete, or that of a repository with which it shares a tip, as a clone does.
pub(super) fn may_hold_forgotten_commits(state: &State, top: &Path, tips: &Tips) -> Result<bool> {
    for incomplete in incomplete_repositories(state)? {
        if incomplete.path() == repository_folder(state, top)?.path() {
            return Ok(true);
        }
        if let Some(path) = incomplete.recorded_path()?
            && let Some(other) = Commits::open(&path)?
            && tips.ids().any(|tip| other.has(tip))
        {
            return Ok(true);
        }
    }
    Ok(false)
}
