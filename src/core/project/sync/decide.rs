//! Which way a path goes.

use super::model::{Content, Difference, ToGit};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Way {
    /// Both sides have the same.
    Neither,
    Out,
    Back,
    /// Both have changed it. The host's version stays.
    Conflict,
}

pub(super) fn way(difference: &Difference, to_git: ToGit) -> Way {
    let Difference { common, near, far, .. } = difference;
    let before = common.as_ref().map_or(Content::Absent, |it| Content::of(Some(&it.near), it.digest));
    // A disk may not keep modes, so each side is held against what it had itself.
    let far_before = common.as_ref().map_or(Content::Absent, |it| Content::of(Some(&it.far), it.digest));
    let (has_near_changed, has_far_changed) = (near.content() != before, far.content() != far_before);
    match (has_near_changed, has_far_changed) {
        // An object of the host's is never replaced.
        _ if to_git == ToGit::Object && near.is_file() && far.is_file() => Way::Neither,
        (true, true) if near.content() == far.content() => Way::Neither,
        (true, true) if near.is_folder() && far.is_folder() => Way::Out,
        // An editor fetches all the time.
        (true, true) if to_git == ToGit::State && difference.path.ends_with("FETCH_HEAD") => Way::Out,
        (true, true) => Way::Conflict,
        (true, false) => Way::Out,
        (false, true) => Way::Back,
        (false, false) if to_git == ToGit::Nothing => way_of_a_touch(difference),
        (false, false) => Way::Neither,
    }
}

/// Build tools go by a file's time.
fn way_of_a_touch(Difference { common, near, far, .. }: &Difference) -> Way {
    match (common, &near.stat, &far.stat) {
        (Some(common), Some(near), _) if near.is_file() && near.stamp.modified != common.near.stamp.modified => {
            Way::Out
        }
        (Some(common), _, Some(far)) if far.is_file() && far.stamp.modified != common.far.stamp.modified => Way::Back,
        _ => Way::Neither,
    }
}
