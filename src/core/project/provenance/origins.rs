//! Writing down the commits that a sandbox may have made, before any of them can vouch for a file.

use std::path::Path;

use cofferdam_base::error::{IoContext, Result};
use cofferdam_policy::boundary::path::normalize;
use gix::ObjectId;

use super::commit_set::CommitSet;
use super::commits::Commits;
use super::ledger::Ledger;
use super::new_commits;
use super::refs::Tips;
use super::vet::{self, Version};
use crate::project::protect::baseline::Baseline;
use crate::project::protect::item::Item;
use crate::state::State;

/// Of the commits made since the last look, this many are searched for the user's own edits.
const MAX_SEARCHED: usize = 32;

/// `new` are the tips that `baseline` lacks.
pub(in crate::project) fn note(new: &Tips, baseline: &Baseline, state: &State) -> Result<()> {
    let top = &baseline.top;
    // A repository that is brought back is no sandbox's work.
    let former_tips = CommitSet::new(Ledger::of_former_tips(state, top).read()?);
    let new = new.except(&former_tips);
    let Some(commits) = Commits::open(top)? else {
        let ids: Vec<_> = new.ids().collect();
        Ledger::of_sandboxes(state, top).add(&ids)?;
        return Ledger::of_unread(state, top).add(&ids);
    };

    let once_unread = CommitSet::new(Ledger::of_unread(state, top).read()?);
    let mut old: Vec<_> = baseline.tips.ids().collect();
    let added = new_commits::find(&commits, &new, &old, &once_unread);
    old.extend(commits.tracking(None));
    let not_fetched = new_commits::find(&commits, &new, &old, &once_unread);
    let (Some(added), Some(not_fetched)) = (added, not_fetched) else {
        return Ledger::of_sandboxes(state, top).add(&[vet::overflow_entry(baseline)?]);
    };
    let mut made = not_fetched.all;
    made.retain(|id| !not_fetched.unread.contains(id));
    let unread: Vec<_> = added.unread.into_iter().collect();

    Ledger::of_sandboxes(state, top).add(&added.all)?;
    Ledger::of_unread(state, top).add(&unread)?;
    Ledger::of_made(state, top).add(&made)?;
    Ledger::of_versions(state, top).add(&users_edits(&commits, &made, baseline)?)
}

/// A command may commit what the user has written in a protected file. These versions stay the user's.
fn users_edits(commits: &Commits, made: &[ObjectId], baseline: &Baseline) -> Result<Vec<ObjectId>> {
    let names = baseline.mounted.keys().filter_map(|path| path.strip_prefix(&baseline.top).ok());
    let names: Vec<_> = names.filter(|name| !name.starts_with(".git")).collect();
    let mut entries = Vec::new();
    for commit in made.iter().take(MAX_SEARCHED).filter_map(|&id| commits.commit(id)) {
        for name in names.iter().flat_map(|name| commits.changed_by(&commit, name)) {
            entries.extend(users_version(&baseline.top.join(name), baseline)?);
        }
    }
    Ok(entries)
}

/// The ledger's entry for what is at `path`, if only the user can have written it.
fn users_version(path: &Path, baseline: &Baseline) -> Result<Option<ObjectId>> {
    // A command chose this name, and a link on its way may lead to a file that it can write.
    let is_plain = normalize(path) == path && !path.ancestors().skip(1).any(Path::is_symlink);
    if !is_plain || baseline.could_write(path) || baseline.mount_over(path)?.is_none() {
        return Ok(None);
    }
    let Some(item) = Item::at(path).on("read", path)? else { return Ok(None) };
    Ok(Version::of(Some(&item)).map(|version| version.entry(path)))
}
