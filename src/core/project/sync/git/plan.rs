//! Deciding what the host takes of a repository's state. Nothing here reads or writes a file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::refs::{self, Packed, Value, Versions};
use crate::project::git_paths::{self, GitPart, PACKED_REFS, TABLE_LIST};
use crate::project::sync::decide::{Action, decide};
use crate::project::sync::model::Difference;

/// The refs of one repository, and all that depends on them, where the two sides may differ.
pub(super) struct State {
    pub(super) repository: PathBuf,
    /// By path. Besides what differs, it has `packed-refs`, the file of each ref that does, and each checkout's `HEAD`.
    pub(super) members: BTreeMap<PathBuf, Difference>,
    pub(super) packed: Versions<Packed>,
}

/// One change on the host.
#[derive(Debug, PartialEq)]
pub(super) enum Step {
    /// The copy's version of the file or folder.
    Take,
    Write(Vec<u8>),
    MergeLog,
    Remove,
}

/// Why a member is held back.
#[derive(Debug, PartialEq)]
pub(super) enum Cause {
    Conflict,
    /// A ref that both sides have moved, or whose checkout is held back, with the copy's value.
    Ref(Option<Value>),
    /// It only goes with something that is held back.
    Dependent,
}

#[derive(Default)]
pub(super) struct Plan {
    /// In an order in which the repository is sound after each.
    pub(super) steps: Vec<(PathBuf, Step)>,
    pub(super) held: Vec<(PathBuf, Cause)>,
}

/// What becomes of the refs that the copy has changed, by name.
#[derive(Default)]
struct RefChanges {
    /// The host still has the base's value.
    moved: BTreeMap<PathBuf, Option<Value>>,
    held: BTreeMap<PathBuf, Option<Value>>,
    /// Both sides have fetched. The host's value stays, and the next fetch corrects it.
    overruled: BTreeSet<PathBuf>,
}

impl State {
    fn of_part(&self, part: GitPart) -> impl Iterator<Item = &Difference> {
        self.members.values().filter(move |member| member.git_part() == Some(part))
    }

    fn name_of<'a>(&self, member: &'a Difference) -> &'a Path {
        member.path.strip_prefix(&self.repository).unwrap_or(&member.path)
    }

    /// The refs that the `HEAD` of `checkout` names.
    fn branch_of(&self, checkout: &Path) -> Versions<Option<PathBuf>> {
        let texts = self.members.get(&checkout.join("HEAD")).and_then(refs::texts).unwrap_or_default();
        let branch = |text: Option<Value>| git_paths::path_of_name(text?.strip_prefix(b"ref: ")?);
        Versions { base: branch(texts.base), host: branch(texts.host), copy: branch(texts.copy) }
    }

    fn checkouts(&self) -> BTreeSet<&Path> {
        self.members.values().flat_map(|member| &member.git).map(|git| git.checkout.as_path()).collect()
    }

    /// None if a ref cannot be understood.
    pub(super) fn plan(&self) -> Option<Plan> {
        // Tables cannot be merged, and any ref may be in them.
        let has_tables = self.of_part(GitPart::Table).next().is_some();
        if has_tables && self.members.values().any(is_conflict) {
            return Some(self.hold_everything());
        }
        let mut changes = self.ref_changes()?;
        let held_checkouts = self.hold_dependents(&mut changes);
        let mut plan = Plan::default();
        self.plan_refs(&changes, &mut plan);
        for member in self.members.values() {
            self.plan_other(member, &changes, &held_checkouts, &mut plan);
        }
        plan.held
            .splice(..0, changes.held.into_iter().map(|(name, value)| (self.repository.join(name), Cause::Ref(value))));
        self.sort(&mut plan.steps);
        Some(plan)
    }

    pub(super) fn hold_everything(&self) -> Plan {
        let changed =
            self.members.values().filter(|it| it.has_copy_changed() && !it.is_alike() && !it.copy.is_folder());
        let cause = |member: &Difference| match member.git_part() {
            Some(GitPart::Reflog) => Cause::Dependent,
            _ => Cause::Conflict,
        };
        Plan { steps: Vec::new(), held: changed.map(|member| (member.path.clone(), cause(member))).collect() }
    }

    fn ref_changes(&self) -> Option<RefChanges> {
        let mut changes = RefChanges::default();
        let mut made_on_host = Vec::new();
        for loose in self.of_part(GitPart::Ref) {
            let name = self.name_of(loose).to_owned();
            let Versions { base, host, copy } = self.packed.resolve(&name, loose)?;
            if base.is_none() && host.is_some() {
                made_on_host.push(name.clone());
            }
            if copy == base || copy == host {
                continue;
            }
            if host == base && refs::can_be_loose(&name) {
                changes.moved.insert(name, copy);
            } else if name.starts_with("refs/remotes") {
                changes.overruled.insert(name);
            } else {
                changes.held.insert(name, copy);
            }
        }
        // There cannot be both a branch `a` and a branch `a/b`.
        changes.hold_if(|name, value| value.is_some() && made_on_host.iter().any(|other| is_in_the_way(name, other)));
        Some(changes)
    }

    /// Adds to the held refs what cannot go without them, and returns the checkouts that are held back.
    fn hold_dependents(&self, changes: &mut RefChanges) -> BTreeSet<&Path> {
        let mut held_checkouts = BTreeSet::new();
        for checkout in self.checkouts() {
            let branch = self.branch_of(checkout);
            // The user has just checked it out.
            if branch.host != branch.base {
                changes.hold_if(|name, value| value.is_none() && branch.host.as_deref() == Some(name));
            }
            let is_own = |member: &&Difference| member.git.as_ref().is_some_and(|git| git.checkout == checkout);
            let has_conflict = self.of_part(GitPart::Checkout).filter(is_own).any(is_conflict);
            if has_conflict || branch.copy.is_some_and(|name| changes.held.contains_key(&name)) {
                held_checkouts.insert(checkout);
                // If the branch moved without the index, the user's next commit would take the change back.
                changes.hold_if(|name, _| branch.host.as_deref() == Some(name));
            }
        }
        // A branch may have been deleted only because it was merged into one that is held back.
        if !changes.held.is_empty() || !held_checkouts.is_empty() {
            changes.hold_if(|_, value| value.is_none());
        }
        held_checkouts
    }

    /// A ref that moves is written as a loose one, which leaves the packed refs of others alone.
    fn plan_refs(&self, changes: &RefChanges, plan: &mut Plan) {
        let mut unpacked = BTreeSet::new();
        for (name, value) in &changes.moved {
            let path = self.repository.join(name);
            let loose = &self.members[&path];
            let is_loose_in_copy = !loose.copy.is_absent() && !loose.copy.is_folder();
            match value {
                Some(_) if is_loose_in_copy => plan.steps.push((path, Step::Take)),
                Some(value) => plan.steps.push((path, Step::Write([value, &b"\n"[..]].concat()))),
                None => {
                    if self.packed.host.contains_key(name) {
                        unpacked.insert(name.clone());
                    }
                    if !loose.host.is_absent() {
                        plan.steps.push((path, Step::Remove));
                    }
                }
            }
        }
        let path = self.repository.join(PACKED_REFS);
        let text = self.members[&path].host.digest.as_ref().and_then(|digest| digest.text.as_deref());
        if let Some(text) = text
            && !unpacked.is_empty()
        {
            plan.steps.push((path, Step::Write(git_paths::packed_without(text, &unpacked))));
        }
    }

    /// For all but the files of refs.
    fn plan_other(&self, member: &Difference, changes: &RefChanges, held_checkouts: &BTreeSet<&Path>, plan: &mut Plan) {
        let Some(git) = &member.git else { return };
        let action = decide(member);
        if !matches!(action, Action::Pull | Action::Conflict) || git.part == GitPart::PackedRefs {
            return;
        }
        let path = member.path.clone();
        if git.part == GitPart::Ref {
            if member.host.is_folder() && !member.copy.is_folder() {
                plan.steps.push((path, Step::Remove));
            }
            return;
        }
        let logged_ref = self.name_of(member).strip_prefix("logs").ok().filter(|name| name.starts_with("refs"));
        let is_held = match logged_ref {
            Some(name) if changes.overruled.contains(name) => return,
            Some(name) => changes.held.contains_key(name),
            None => held_checkouts.contains(git.checkout.as_path()),
        };
        if is_held {
            let cause = if is_conflict(member) { Cause::Conflict } else { Cause::Dependent };
            plan.held.push((path, cause));
        } else if action == Action::Pull {
            if member.copy.is_absent() || member.changes_kind() {
                plan.steps.push((path.clone(), Step::Remove));
            }
            if !member.copy.is_absent() {
                plan.steps.push((path, Step::Take));
            }
        } else if git.part == GitPart::Reflog && member.host.is_file() && member.copy.is_file() {
            plan.steps.push((path, Step::MergeLog));
        }
    }

    fn sort(&self, steps: &mut [(PathBuf, Step)]) {
        let is_file_write = |(path, step): &&(PathBuf, Step)| {
            *step != Step::Remove && (*step != Step::Take || !self.members[path].copy.is_folder())
        };
        let written: BTreeSet<PathBuf> = steps.iter().filter(is_file_write).map(|(path, _)| path.clone()).collect();
        steps.sort_by_cached_key(|(path, step)| {
            let depth = path.iter().count() as isize;
            if *step != Step::Remove {
                return (stage_of_write(&self.members[path], &written), depth);
            }
            (stage_of_removal(path, &written), -depth)
        });
    }
}

impl RefChanges {
    fn hold_if(&mut self, is_held: impl Fn(&Path, &Option<Value>) -> bool) {
        let (held, moved): (BTreeMap<_, _>, _) =
            std::mem::take(&mut self.moved).into_iter().partition(|(name, value)| is_held(name, value));
        self.held.extend(held);
        self.moved = moved;
    }
}

/// Reflogs are merged, and refs are compared by value, so neither counts.
fn is_conflict(member: &Difference) -> bool {
    matches!(member.git_part(), Some(GitPart::Checkout | GitPart::Table)) && decide(member) == Action::Conflict
}

fn is_in_the_way(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

/// The order in which a repository's state changes, on either side.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// A file where a folder is to be, or the reverse.
    MakeRoom,
    Folder,
    /// Before the packed refs change, so that a renamed branch always has one of its names.
    LooseRefOrTable,
    ListOfRefs,
    Dependent,
    /// After the packed refs have changed, or an older value would show.
    Removal,
}

pub(super) fn stage_of_write(member: &Difference, written_files: &BTreeSet<PathBuf>) -> Stage {
    match member.git_part() {
        _ if !written_files.contains(&member.path) => Stage::Folder,
        Some(GitPart::Table) if member.path.ends_with(TABLE_LIST) => Stage::ListOfRefs,
        Some(GitPart::Ref | GitPart::Table) => Stage::LooseRefOrTable,
        Some(GitPart::PackedRefs) => Stage::ListOfRefs,
        _ => Stage::Dependent,
    }
}

pub(super) fn stage_of_removal(path: &Path, written_files: &BTreeSet<PathBuf>) -> Stage {
    let is_below_a_file = path.ancestors().any(|above| written_files.contains(above));
    let is_above_a_file = written_files.range(path.to_owned()..).next().is_some_and(|file| file.starts_with(path));
    if is_below_a_file || is_above_a_file { Stage::MakeRoom } else { Stage::Removal }
}
