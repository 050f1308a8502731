//! Deciding which of one checkout's refs and files go back. Each does if it has not moved since, and if all that it
//! depends on goes back too. Nothing here reads the disk.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use cofferdam_base::error::Result;

use super::git_change::{Role, is_checkouts_ref, is_minor_ref};
use super::model::{Difference, GitChange, Node};
use super::plan::Why;
use super::sides::STASH;

/// The values of the refs and files that some changes name, and of `HEAD`.
#[derive(Clone, Default)]
pub(super) struct GitState {
    pub(super) refs: BTreeMap<String, Option<String>>,
    pub(super) files: BTreeMap<PathBuf, Option<Node>>,
}

/// What a file is to become, or why it cannot.
pub(super) type Rewinding = std::result::Result<Option<Node>, Why>;

pub(super) trait GitFacts {
    /// Whether the repository has what a ref with this value would name.
    fn can_name(&mut self, value: &str) -> bool;
    /// For the change `index`, from the version `present`.
    fn rewind_index(&mut self, index: &Difference, present: &Option<Node>) -> Result<Rewinding>;
}

pub(super) struct Rewinder<'a> {
    pub(super) facts: &'a mut dyn GitFacts,
    pub(super) force: bool,
    pub(super) others_branches: BTreeSet<String>,
    /// The present state at first, and the wanted one in the end.
    pub(super) state: GitState,
    /// By a ref's name, or a file's name in its git folder.
    pub(super) left: BTreeMap<String, Why>,
}

/// What one change is to do, while that is being decided.
#[derive(Default)]
struct Moves {
    refs: BTreeMap<String, Option<String>>,
    /// The index, and an operation under way.
    checkout_files: BTreeMap<PathBuf, Option<Node>>,
    is_checkout_held: bool,
}

impl Rewinder<'_> {
    /// `changes` are of one checkout, oldest first.
    pub(super) fn rewind(&mut self, changes: &[&GitChange]) -> Result<()> {
        let settled = self.already_back(changes);
        let mut is_checkout_held = false;
        for change in changes.iter().rev() {
            let mut moves = Moves { is_checkout_held, ..Moves::default() };
            self.choose_refs(change, &settled, &mut moves);
            self.choose_checkout_files(change, &settled, &mut moves)?;
            self.hold_dependents(change, &mut moves);
            self.rewind_stash_log(change, &settled, &mut moves);
            self.rewind_lesser_files(change, &moves);
            is_checkout_held = moves.is_checkout_held;
            self.state.refs.extend(moves.refs);
            self.state.files.extend(moves.checkout_files);
        }
        Ok(())
    }

    /// What is as it was before the first of `changes`, as after an undo that was killed.
    fn already_back(&self, changes: &[&GitChange]) -> GitState {
        let mut first = GitState::default();
        for change in changes.iter().rev() {
            first.refs.extend(change.refs.iter().map(|(name, old, _)| (name.clone(), old.clone())));
            first.files.extend(change.files.iter().map(|file| (file.path.clone(), file.before.clone())));
        }
        first.refs.retain(|name, value| self.state.refs.get(name) == Some(value));
        first.files.retain(|path, node| self.state.files.get(path) == Some(node));
        first
    }

    fn value_of(&self, name: &str) -> &Option<String> {
        self.state.refs.get(name).unwrap_or(&None)
    }

    fn node_at(&self, file: &Difference) -> &Option<Node> {
        self.state.files.get(&file.path).unwrap_or(&None)
    }

    fn choose_refs(&mut self, change: &GitChange, settled: &GitState, moves: &mut Moves) {
        for (name, old, new) in &change.refs {
            let now = self.value_of(name);
            if now == old || settled.refs.contains_key(name) || self.left.contains_key(name) {
                continue;
            }
            let why = if now != new && !self.force {
                Why::RefMoved(old.clone())
            } else if old == new {
                // It is only listed as a condition.
                continue;
            } else if self.others_branches.contains(name) {
                Why::CheckedOutElsewhere
            } else if old.as_ref().is_some_and(|old| !self.facts.can_name(old)) {
                Why::ObjectsGone
            } else {
                moves.refs.insert(name.clone(), old.clone());
                continue;
            };
            if !is_minor_ref(name) {
                self.left.insert(name.clone(), why);
            }
        }
    }

    fn choose_checkout_files(&mut self, change: &GitChange, settled: &GitState, moves: &mut Moves) -> Result<()> {
        for file in change.files.iter().filter(|file| !settled.files.contains_key(&file.path)) {
            let now = self.node_at(file).clone();
            let wanted = match change.role_of(file) {
                Some(Role::Index) => self.facts.rewind_index(file, &now)?,
                Some(Role::Operation) => self.rewind_file(file),
                Some(_) | None => continue,
            };
            match wanted {
                Ok(node) if node == now => {}
                Ok(node) => drop(moves.checkout_files.insert(file.path.clone(), node)),
                Err(why) => {
                    self.left.insert(name_in_checkout(change, &file.path), why);
                    moves.is_checkout_held = true;
                }
            }
        }
        Ok(())
    }

    fn rewind_file(&self, file: &Difference) -> Rewinding {
        let now = self.node_at(file);
        if *now == file.after || *now == file.before || self.force {
            Ok(file.before.clone())
        } else {
            Err(Why::ChangedSince)
        }
    }

    /// `HEAD`, its branch and the index go back together. If one moved alone, the user's next commit would be wrong.
    fn hold_dependents(&mut self, change: &GitChange, moves: &mut Moves) {
        let head_now = self.value_of("HEAD").clone();
        let head_move = change.refs.iter().find(|(name, ..)| name == "HEAD");
        let head_before = head_move.map_or(&change.head, |(_, old, _)| old);
        let has_switched = head_now != change.head && head_now != *head_before;
        let was_checked_out = |name: &str| [&change.head, head_before].iter().any(|head| head.as_deref() == Some(name));
        let has_held_ref = self.left.keys().any(|name| was_checked_out(name) || is_checkouts_ref(name));
        moves.is_checkout_held |= has_held_ref || (has_switched && !self.force);
        if !moves.is_checkout_held {
            return;
        }
        let why = if has_switched { Why::HeadMoved } else { Why::GoesWithOthers };
        let depends = |name: &String, _: &mut Option<String>| is_checkouts_ref(name) || head_now.as_ref() == Some(name);
        for (name, _) in moves.refs.extract_if(.., depends).filter(|(name, _)| !is_minor_ref(name)) {
            self.left.insert(name, why.clone());
        }
        for path in std::mem::take(&mut moves.checkout_files).keys() {
            self.left.entry(name_in_checkout(change, path)).or_insert(why.clone());
        }
    }

    /// The stash and its reflog are one list.
    fn rewind_stash_log(&mut self, change: &GitChange, settled: &GitState, moves: &mut Moves) {
        let Some(log) = change.files.iter().find(|file| change.role_of(file) == Some(Role::StashLog)) else { return };
        if settled.files.contains_key(&log.path) || self.left.contains_key(STASH) {
            moves.refs.retain(|name, _| name != STASH || !self.left.contains_key(STASH));
            return;
        }
        match self.rewind_file(log) {
            Ok(node) => drop(self.state.files.insert(log.path.clone(), node)),
            Err(why) => {
                moves.refs.remove(STASH);
                self.left.insert(STASH.to_owned(), why);
            }
        }
    }

    /// These go along where they can, and are never named.
    fn rewind_lesser_files(&mut self, change: &GitChange, moves: &Moves) {
        for file in &change.files {
            let is_unchanged = *self.node_at(file) == file.after;
            let wanted = match change.role_of(file) {
                // A reflog that outlived its branch would be in the way of a folder of branches.
                Some(Role::Reflog(name)) if moves.refs.get(&name) == Some(&None) => None,
                Some(Role::Reflog(name)) if is_unchanged && moves.refs.contains_key(&name) => file.before.clone(),
                Some(Role::Minor) if is_unchanged && !moves.is_checkout_held => file.before.clone(),
                Some(_) | None => continue,
            };
            self.state.files.insert(file.path.clone(), wanted);
        }
    }
}

/// That of a rebase's folder stands for all that is in it.
fn name_in_checkout(change: &GitChange, path: &std::path::Path) -> String {
    let name = path.strip_prefix(&change.checkout).unwrap_or(path);
    name.iter().next().unwrap_or_default().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::super::model::Body;
    use super::*;

    const MAIN: &str = "refs/heads/main";

    /// An index goes back only if it is as it was left, and the object "gone" is.
    struct Plain;

    impl GitFacts for Plain {
        fn can_name(&mut self, value: &str) -> bool {
            value != "gone"
        }

        fn rewind_index(&mut self, index: &Difference, present: &Option<Node>) -> Result<Rewinding> {
            Ok(if *present == index.after { Ok(index.before.clone()) } else { Err(Why::ChangedSince) })
        }
    }

    fn index(version: u8) -> Option<Node> {
        Some(Node::new(Body::File([version; 20]), 0o644, (0, 0), false))
    }

    /// A commit on `main`, with the index at 1 before and at 2 afterwards.
    fn commit(old: &str, new: &str) -> GitChange {
        GitChange {
            repository: ".git".into(),
            checkout: ".git".into(),
            head: Some(MAIN.into()),
            refs: vec![(MAIN.into(), Some(old.into()), Some(new.into()))],
            files: vec![Difference { path: ".git/index".into(), before: index(1), after: index(2) }],
            is_incomplete: false,
        }
    }

    #[test]
    fn a_branch_and_its_index_go_back_together_or_not_at_all() {
        for (what, old, (head, tip, staged), expected, left) in [
            ("untouched", "a", (MAIN, "b", 2), ("a", 1), &[][..]),
            ("already back", "a", (MAIN, "a", 1), ("a", 1), &[]),
            ("half back", "a", (MAIN, "b", 1), ("a", 1), &[]),
            ("a later commit", "a", (MAIN, "c", 2), ("c", 2), &["index", MAIN]),
            ("staged again", "a", (MAIN, "b", 3), ("b", 3), &["index", MAIN]),
            ("another branch", "a", ("refs/heads/new", "b", 2), ("a", 2), &["index"]),
            ("pruned", "gone", (MAIN, "b", 2), ("b", 2), &["index", MAIN]),
        ] {
            let state = GitState {
                refs: [("HEAD".into(), Some(head.into())), (MAIN.into(), Some(tip.into()))].into(),
                files: [(".git/index".into(), index(staged))].into(),
            };
            let (others_branches, nothing) = Default::default();
            let mut rewinder = Rewinder { facts: &mut Plain, force: false, others_branches, state, left: nothing };
            rewinder.rewind(&[&commit(old, "b")]).unwrap();
            let found = (rewinder.value_of(MAIN).as_deref(), rewinder.state.files.values().next());
            assert_eq!(found, (Some(expected.0), Some(&index(expected.1))), "{what}");
            assert_eq!(rewinder.left.keys().collect::<Vec<_>>(), left, "{what}");
        }
    }
}
