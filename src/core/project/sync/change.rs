//! The order that makes a path on one side hold what the other has.

use std::ffi::OsString;

use cofferdam_protocol::sync::{Action, Change, Stat, What};

use super::model::Difference;
use crate::project::git_paths::GitPart;

/// What makes a path hold what `stat` describes. For a file, the content comes next.
pub(super) fn create(stat: &Stat) -> Action {
    match &stat.what {
        What::File => Action::Write { mode: stat.mode, modified: stat.stamp.modified },
        What::Folder => Action::Folder { mode: stat.mode },
        What::Link(text) => Action::Link(text.clone()),
    }
}

/// For a file that has the right bytes already.
pub(super) fn adjust(stat: &Stat) -> Action {
    Action::Adjust { mode: stat.mode, modified: stat.stamp.modified }
}

/// A folder goes with the entries `along`, and only if it has no others.
pub(super) fn remove(along: &[OsString]) -> Action {
    Action::Remove { along: along.to_vec() }
}

/// Nothing is done unless `was` is still there.
pub(super) fn at(difference: &Difference, was: Option<&Stat>, action: Action) -> Change {
    let takes_gits_lock = difference.git_part().is_some_and(|part| part != GitPart::Object);
    Change { path: difference.path.clone(), was: was.cloned(), action, takes_gits_lock }
}
