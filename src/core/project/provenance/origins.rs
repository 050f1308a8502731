//! Writing down the commits that a sandbox may have made, before any of them can vouch for a file.

use cofferdam_base::error::{IoContext, Result};
use cofferdam_policy::boundary::path::normalize;
use gix::ObjectId;

use super::commits::{Added, Commits};
use super::ledger::Ledger;
use super::refs::Tips;
use super::vet::{self, Version};
use crate::project::protect::baseline::Baseline;
use crate::project::protect::item::Item;
use crate::state::State;

/// Of the commits made since the last look, this many are searched for the user's own edits.
const MAX_SEARCHED: usize = 32;

/// `new` are the tips that `baseline` lacks.
pub(in crate::project) fn note(new: &Tips, baseline: &Baseline, state: &State) -> Result<()> {
    // A repository that is brought back is no sandbox's work.
    let new = &new.except(&Ledger::of_former_tips(state, &baseline.top).read()?);
    let (commits, unread) = (Commits::open(&baseline.top), Ledger::of_unread(state, &baseline.top).read()?);
    let added_to = |others: Vec<_>| match &commits {
        Some(commits) => commits.added(new, baseline.tips.ids().chain(others), &unread),
        None => Some(Added { all: new.ids().collect(), unread: new.ids().collect() }),
    };
    let fetched = commits.iter().flat_map(|commits| commits.tracking(None)).collect();
    let Some((added, Added { all: mut made, unread })) = added_to(Vec::new()).zip(added_to(fetched)) else {
        return Ledger::of_sandboxes(state, &baseline.top).add(&[vet::overflow_entry(baseline)?]);
    };
    made.retain(|id| !unread.contains(id));
    Ledger::of_sandboxes(state, &baseline.top).add(&added.all)?;
    Ledger::of_unread(state, &baseline.top).add(&added.unread)?;
    Ledger::of_made(state, &baseline.top).add(&made)?;
    commits.map_or(Ok(()), |commits| note_users_edits(&commits, &made, baseline, state))
}

/// A command may commit what the user has written in a protected file. That stays the user's.
fn note_users_edits(commits: &Commits, made: &[ObjectId], baseline: &Baseline, state: &State) -> Result<()> {
    let names = baseline.mounted.keys().filter_map(|path| path.strip_prefix(&baseline.top).ok());
    let (names, mut entries) = (names.filter(|name| !name.starts_with(".git")).collect::<Vec<_>>(), Vec::new());
    for commit in made.iter().take(MAX_SEARCHED).filter_map(|&id| commits.commit(id)) {
        for path in names.iter().flat_map(|name| commits.changed_by(&commit, name)).map(|name| baseline.top.join(name))
        {
            // A command chose this name, and a link on its way may lead to a file that it can write.
            let is_plain = normalize(&path) == path && !path.ancestors().skip(1).any(std::path::Path::is_symlink);
            if is_plain && !baseline.could_write(&path) && baseline.mount_over(&path)?.is_some() {
                let item = Item::at(&path).on("read", &path)?;
                entries
                    .extend(item.as_ref().and_then(|item| Version::of(Some(item))).map(|version| version.entry(&path)));
            }
        }
    }
    Ledger::of_versions(state, &baseline.top).add(&entries)
}
