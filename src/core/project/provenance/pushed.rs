//! Finding the commits that an undo has taken off the branches, and that a remote still has.

use std::collections::HashSet;
use std::path::Path;

use cofferdam_base::error::Result;
use gix::ObjectId;

use super::commit_set::CommitSet;
use super::commits::Commits;
use super::new_commits;
use super::refs::Tips;

/// Of the checkout at `top`, the latest first. `former_tips` are ids in hex.
pub(in crate::project) fn find(top: &Path, former_tips: Vec<String>) -> Result<Vec<ObjectId>> {
    let Some(commits) = Commits::open(top)? else { return Ok(Vec::new()) };
    let tracking = commits.tracking(None);
    if tracking.is_empty() {
        return Ok(Vec::new());
    }
    let former_tips = Tips::from(former_tips);
    let none_unread = CommitSet::new(HashSet::new());
    let mut tips: Vec<_> = commits.refs.objects_below(b"refs/heads/").chain(commits.head).collect();
    let dropped = new_commits::find(&commits, &former_tips, &tips, &none_unread);
    tips.extend(tracking);
    let only_local = new_commits::find(&commits, &former_tips, &tips, &none_unread);
    let (Some(dropped), Some(only_local)) = (dropped, only_local) else { return Ok(Vec::new()) };
    let only_local: HashSet<_> = only_local.all.into_iter().collect();
    Ok(dropped.all.into_iter().filter(|id| !only_local.contains(id)).collect())
}
