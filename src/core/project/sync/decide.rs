//! Which way a path goes.

use super::model::Difference;
use crate::project::git_paths::GitPart;

/// Notes that the next git command overwrites. An editor fetches all the time, for one.
const GITS_NOTES: [&str; 6] =
    ["FETCH_HEAD", "ORIG_HEAD", "COMMIT_EDITMSG", "AUTO_MERGE", "info/refs", "objects/info/packs"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    /// Both sides have the same.
    Agree,
    Push,
    Pull,
    /// Both have changed it. The host's version stays.
    Conflict,
}

pub(super) fn decide(difference: &Difference) -> Action {
    let Difference { host, copy, git, .. } = difference;
    if difference.is_shared_object() {
        return Action::Agree;
    }
    if difference.is_alike() {
        let is_untouched = git.is_some() || difference.has_host_changed();
        return if is_untouched { Action::Agree } else { decide_by_time(difference) };
    }
    if !difference.has_copy_changed() || difference.git_part() == Some(GitPart::Cache) {
        return Action::Push;
    }
    if !difference.has_host_changed() {
        return Action::Pull;
    }
    let is_note = git.is_some() && GITS_NOTES.iter().any(|name| difference.path.ends_with(name));
    if is_note || (host.is_folder() && copy.is_folder()) { Action::Push } else { Action::Conflict }
}

/// Build tools go by a file's time, so a `touch` crosses too.
fn decide_by_time(difference: &Difference) -> Action {
    let (Some(common), Some(host), Some(copy)) = (&difference.common, &difference.host.stat, &difference.copy.stat)
    else {
        return Action::Agree;
    };
    if host.is_file() && host.stamp.modified != common.host.stamp.modified {
        Action::Push
    } else if copy.is_file() && copy.stamp.modified != common.copy.stamp.modified {
        Action::Pull
    } else {
        Action::Agree
    }
}
