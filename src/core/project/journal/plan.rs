//! Deciding what an undo does with each path.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::model::{Body, Difference, Node, Unkept};

/// Why a path is not put back.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Why {
    ChangedSince,
    /// For a git folder, which is put back whole or not at all.
    RepositoryChanged {
        can_be_forced: bool,
    },
    /// What was there is not in the journal.
    WasNotKept(Unkept),
    /// What is there could not be brought back if it went.
    CannotBeKept(Option<Unkept>),
    MovedIn,
    /// A program has it open for writing, or another file of its database.
    InUse,
    /// It is a database, and this log beside it is not among what is undone.
    HasLog(PathBuf),
    /// It is the git folder of this worktree, which stays.
    OtherWorktree(PathBuf),
    NotEmpty,
    NotWritable,
    NotVouchedFor,
    Failed(String),
}

impl Why {
    pub(super) fn words(&self) -> String {
        match self {
            Self::ChangedSince => "it has changed since; --force overwrites that".into(),
            Self::RepositoryChanged { can_be_forced: true } => {
                "that repository has changed since; --force overwrites that".into()
            }
            Self::RepositoryChanged { can_be_forced: false } => {
                "that repository has gained files since; remove it yourself".into()
            }
            Self::WasNotKept(why) => format!("what was there {}", why.words()),
            Self::CannotBeKept(Some(why)) => format!("it {}; move it away yourself", why.words()),
            Self::CannotBeKept(None) => "it is not a file that the journal can keep; move it away yourself".into(),
            Self::MovedIn => "it was moved here from a place that is not recorded; --force removes it".into(),
            Self::InUse => "a running program has it open; stop that and undo again, or --force replaces it".into(),
            Self::HasLog(log) => format!(
                "it is a database, and {} has changes that would spoil an older version; move that away and undo again",
                log.display()
            ),
            Self::OtherWorktree(checkout) => {
                format!("the worktree {} needs it; `git worktree remove` removes both", checkout.display())
            }
            Self::NotEmpty => "it holds files that are ignored, or are not that command's".into(),
            Self::NotWritable => "commands may not write it; the user can run `cofferdam undo`".into(),
            Self::NotVouchedFor => {
                "it is protected, and a command may have written that version; --force puts it back".into()
            }
            Self::Failed(why) => why.clone(),
        }
    }

    /// Whether trying again, or with force, could put it back.
    pub(super) fn may_pass(&self) -> bool {
        !matches!(
            self,
            Self::WasNotKept(_)
                | Self::CannotBeKept(_)
                | Self::MovedIn
                | Self::NotEmpty
                | Self::OtherWorktree(_)
                | Self::RepositoryChanged { can_be_forced: false }
        )
    }
}

/// What was recorded of one path, oldest first, and what is there now.
pub(super) struct Chain {
    pub(super) differences: Vec<Difference>,
    pub(super) present: Option<Node>,
    /// The git folder that it is in.
    pub(super) repository: Option<PathBuf>,
}

#[derive(Debug, Default)]
pub(super) struct Plan {
    /// From what is there to what is wanted, in order.
    pub(super) changes: Vec<Difference>,
    /// By where each goes: where what is not stored lies now.
    pub(super) moves: BTreeMap<PathBuf, PathBuf>,
    pub(super) left: BTreeMap<PathBuf, Why>,
    /// Ignored files that are gone.
    pub(super) unrecorded: Vec<PathBuf>,
}

/// What the path is to become, and why that is not all the way back.
fn wanted(chain: &Chain, force: bool) -> (&Option<Node>, Option<Why>) {
    let (mut state, first) = (&chain.present, &chain.differences[0].before);
    if force || state == first {
        return (first, None);
    }
    for Difference { before, after, .. } in chain.differences.iter().rev() {
        if state == after && *state == chain.present && after.as_ref().is_some_and(|node| node.is_moved_in) {
            return (state, Some(Why::MovedIn));
        } else if state == after {
            state = before;
        } else if state != before {
            return (state, Some(Why::ChangedSince));
        }
    }
    (state, None)
}

/// `objection` says why a change may not be made. `has_others` says whether a git folder has files that no chain knows.
pub(super) fn plan(
    chains: &BTreeMap<PathBuf, Chain>,
    force: bool,
    mut objection: impl FnMut(&Difference) -> Option<Why>,
    has_others: impl Fn(&Path) -> bool,
) -> Plan {
    let mut plan = Plan::default();
    for (path, chain) in chains {
        let (after, why) = wanted(chain, force);
        let change = Difference { path: path.clone(), before: chain.present.clone(), after: after.clone() };
        if let Some(why) = why.filter(|_| !chain.differences.iter().all(Difference::is_hidden)) {
            plan.left.insert(path.clone(), why);
        }
        if change.before != change.after {
            match objection(&change) {
                Some(_) if change.is_hidden() => {}
                Some(why) => drop(plan.left.insert(path.clone(), why)),
                None => plan.changes.push(change),
            }
        }
    }
    plan.pair_what_is_not_stored();
    plan.keep_repositories_whole(chains, has_others);
    plan
}

impl Plan {
    /// Drops the changes at and below these paths, and names each with its reason.
    pub(super) fn leave(&mut self, paths: BTreeMap<PathBuf, Why>) {
        if paths.is_empty() {
            return;
        }
        let is_left = |path: &Path| path.ancestors().any(|above| paths.contains_key(above));
        let moves = std::mem::take(&mut self.moves);
        // A move is two changes, and one of them alone would remove a file that is not stored.
        let mut other_ends = BTreeSet::new();
        for (to, from) in moves {
            if is_left(&to) || is_left(&from) {
                other_ends.extend([to, from]);
            } else {
                self.moves.insert(to, from);
            }
        }
        self.changes.retain(|change| !is_left(&change.path) && !other_ends.contains(&change.path));
        self.left.extend(paths);
    }

    fn pair_what_is_not_stored(&mut self) {
        let key = |node: &Option<Node>| match node.as_ref()?.body {
            Body::Unkept { identity, size, modified, .. } => Some((identity, size, modified)),
            Body::Skipped { identity, .. } => Some((identity, 0, 0)),
            _ => None,
        };
        let mut present: HashMap<_, _> =
            self.changes.iter().filter_map(|it| Some((key(&it.before)?, &it.path))).collect();
        // Not onto another such file, which would have to make way first.
        for change in self.changes.iter().filter(|change| key(&change.before).is_none()) {
            self.moves.extend(
                key(&change.after).and_then(|key| present.remove(&key)).map(|from| (change.path.clone(), from.clone())),
            );
        }
        let moved: HashSet<_> = self.moves.values().collect();
        self.changes.retain(|Difference { path, before, after }| {
            let why = match (before.as_ref().map(|it| &it.body), after.as_ref().map(|it| &it.body)) {
                _ if self.moves.contains_key(path) || (moved.contains(path) && key(after).is_none()) => return true,
                (_, Some(Body::Unkept { why, .. })) => Some(Why::WasNotKept(*why)),
                (None, Some(Body::Skipped { .. })) => {
                    self.unrecorded.push(path.clone());
                    None
                }
                (_, Some(Body::Skipped { .. })) | (Some(Body::Skipped { .. }), None) => None,
                (Some(Body::Unkept { why, .. }), _) => Some(Why::CannotBeKept(Some(*why))),
                (Some(Body::Skipped { .. }), _) => Some(Why::CannotBeKept(None)),
                _ => return true,
            };
            self.left.extend(why.map(|why| (path.clone(), why)));
            false
        });
    }

    fn keep_repositories_whole(&mut self, chains: &BTreeMap<PathBuf, Chain>, has_others: impl Fn(&Path) -> bool) {
        let folders: BTreeSet<_> = chains.values().filter_map(|chain| chain.repository.as_ref()).collect();
        for folder in folders {
            let is_in_it =
                |path: &Path| chains.get(path).is_some_and(|chain| chain.repository.as_ref() == Some(folder));
            let head = folder.join("HEAD");
            let goes =
                chains.get(&head).is_some_and(|chain| chain.present.is_some() && chain.differences[0].before.is_none());
            let mut reasons = self.left.iter().filter(|(path, _)| is_in_it(path)).map(|(_, why)| why);
            let why = match reasons.find(|why| goes || **why == Why::ChangedSince) {
                _ if goes && has_others(folder) => Why::RepositoryChanged { can_be_forced: false },
                Some(Why::ChangedSince) => Why::RepositoryChanged { can_be_forced: true },
                Some(why) => why.clone(),
                None => continue,
            };
            self.changes.retain(|change| !is_in_it(&change.path));
            self.moves.retain(|to, _| !is_in_it(to));
            self.left.retain(|path, _| !is_in_it(path));
            self.left.insert(folder.clone(), why);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_goes_back_only_as_far_as_nobody_else_has_changed_it() {
        let version = |number: u8| (number > 0).then_some(Node::new(Body::File([number; 20]), 0o644, (0, 0), true));
        for (recorded, present, force, expected) in [
            (&[(1, 2)][..], 2, false, (1, true)),
            (&[(1, 2)], 1, false, (1, true)),
            (&[(1, 2)], 3, false, (3, false)),
            (&[(1, 2)], 0, false, (0, false)),
            (&[(0, 2)], 3, false, (3, false)),
            (&[(1, 2)], 3, true, (1, true)),
            (&[(1, 2), (2, 0)], 0, false, (1, true)),
            (&[(1, 2), (3, 4)], 4, false, (3, false)),
            (&[(1, 2), (2, 3)], 2, false, (1, true)),
        ] {
            let differences = recorded.iter().map(|&(old, new)| Difference {
                path: "f".into(),
                before: version(old),
                after: version(new),
            });
            let chain = Chain { differences: differences.collect(), present: version(present), repository: None };
            assert_eq!(
                wanted(&chain, force),
                (&version(expected.0), (!expected.1).then_some(Why::ChangedSince)),
                "{recorded:?} {present}"
            );
        }
    }
}
