//! Picking, from git's everyday work, what belongs to the project's own checkouts and can be taken back.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cofferdam_base::error::Result;
use cofferdam_os::names::SYSTEM;
use cofferdam_policy::boundary::git::{self, Format};

use super::git_index::Index;
use super::model::{Body, Difference, Fate, GitChange, Node, Repository, Step};
use super::repository::{MAX_REFS, is_pseudo_ref};
use super::scope::{Scope, is_gits};
use super::sides::{STASH_LOG, Side, Sides, table_list};
use crate::project::git_paths::{GitPart, part_of};

/// Git's notes on its last operation. They go back if they can, and are no reason for an undo.
const MINOR: [&str; 2] = ["ORIG_HEAD", "AUTO_MERGE"];
/// What one worktree has to itself, besides `HEAD` and the pseudo-refs.
const CHECKOUTS_REFS: [&str; 3] = ["refs/bisect/", "refs/rewritten/", "refs/worktree/"];

/// What a file in a git folder is to an undo.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Role {
    Index,
    /// Part of a merge, a rebase or the like that is under way.
    Operation,
    Minor,
    /// The reflog that holds the stashes.
    StashLog,
    /// That of the ref with this name.
    Reflog(String),
    /// It is undone like any file of the project.
    Setting,
}

/// `name` starts in a git folder.
fn role_of(name: &Path, is_folder: bool) -> Option<Role> {
    let steps: Vec<_> = name.iter().collect();
    let text = String::from_utf8(SYSTEM.with_slashes(name).into_owned()).ok()?;
    match (part_of(&steps, is_folder), text.as_str()) {
        (_, "index") => Some(Role::Index),
        (_, STASH_LOG) => Some(Role::StashLog),
        (_, "HEAD" | "FETCH_HEAD" | "COMMIT_EDITMSG" | "TAG_EDITMSG") => None,
        (GitPart::Checkout, name) if MINOR.contains(&name) || name.starts_with("sharedindex.") => Some(Role::Minor),
        (GitPart::Checkout, _) => Some(Role::Operation),
        (GitPart::Reflog, name) if !is_folder && name.starts_with("logs/refs/") => {
            Some(Role::Reflog(name["logs/".len()..].to_owned()))
        }
        (_, "config" | "config.worktree" | "info/attributes" | "info/exclude" | "info/sparse-checkout") => {
            Some(Role::Setting)
        }
        (GitPart::Other, name) if name.starts_with("hooks/") => Some(Role::Setting),
        _ => None,
    }
}

pub(super) fn is_checkouts_ref(name: &str) -> bool {
    !name.starts_with("refs/") || CHECKOUTS_REFS.iter().any(|start| name.starts_with(start))
}

pub(super) fn is_minor_ref(name: &str) -> bool {
    MINOR.contains(&name)
}

/// What a remote has is not changed by an undo here.
fn is_remotes_ref(name: &str) -> bool {
    name.starts_with("refs/remotes/") || name.starts_with("refs/prefetch/")
}

impl GitChange {
    pub(super) fn folder_of_ref(&self, name: &str) -> &Path {
        if is_checkouts_ref(name) { &self.checkout } else { &self.repository }
    }

    pub(super) fn role_of(&self, file: &Difference) -> Option<Role> {
        let name = file.path.strip_prefix(&self.checkout).or(file.path.strip_prefix(&self.repository)).ok()?;
        role_of(name, file.nodes().any(Node::is_folder))
    }

    /// The files that are worth telling of.
    pub(super) fn main_files(&self) -> impl Iterator<Item = &Difference> {
        let is_main = |role| matches!(role, Role::Index | Role::Operation | Role::StashLog);
        self.files.iter().filter(move |file| self.role_of(file).is_some_and(is_main))
    }
}

/// The branches that other worktrees of the repository have checked out, on this `side`.
pub(super) fn others_branches(
    sides: &mut Sides<'_>,
    change: &GitChange,
    side: Side,
    is_ours: impl Fn(&Sides<'_>, &Path) -> bool,
) -> Result<BTreeSet<String>> {
    let mut branches = BTreeSet::new();
    for checkout in sides.worktrees(&change.repository).into_iter().chain([change.repository.clone()]) {
        if checkout != change.checkout && !is_ours(sides, &checkout) {
            branches.extend(sides.target(&checkout, "HEAD", side)?.map(|target| target.to_string()));
        }
    }
    Ok(branches)
}

fn is_worktrees_folder(folder: &Path) -> bool {
    folder.parent().is_some_and(|all| all.ends_with("worktrees") && is_gits(all, false))
}

/// An empty change for the checkout of ours that uses the git folder `folder`. None if that is another worktree's.
fn checkout_using(folder: &Path, scope: &Scope) -> Option<GitChange> {
    let change = |repository: &Path, checkout: &Path| {
        Some(GitChange { repository: repository.into(), checkout: checkout.into(), ..GitChange::default() })
    };
    let own = scope.own_checkout.as_deref().and_then(|real| scope.name_of(real));
    match &own {
        Some(own) if scope.git_folder.as_deref() == Some(folder) => change(folder, own),
        Some(own) if own == folder && is_worktrees_folder(folder) => change(folder.parent()?.parent()?, folder),
        Some(own) if own.is_absolute() && folder.starts_with(own) && !is_worktrees_folder(folder) => {
            change(folder, folder)
        }
        _ if folder.is_relative() && !folder.ancestors().any(is_worktrees_folder) => change(folder, folder),
        _ => None,
    }
}

/// Fills in `step.git`, and takes out of the step's lists of refs those that are other worktrees'.
pub(super) fn add_to(step: &mut Step, sides: &mut Sides<'_>, scope: &Scope) -> Result<()> {
    let mut changes = BTreeMap::<PathBuf, GitChange>::new();
    for part in step.repositories.iter_mut().filter(|part| part.fate == Fate::Used) {
        let Some(empty) = checkout_using(&part.folder, scope) else {
            part.refs.clear();
            continue;
        };
        let change = changes.entry(empty.checkout.clone()).or_insert(empty);
        take_refs(part, change, sides, scope)?;
        step.files.extend(take_files(part, change, sides)?);
    }
    for mut change in changes.into_values() {
        if is_worth_undoing(&change, sides, scope)? {
            change.head = sides.target(&change.checkout, "HEAD", Side::After)?.map(|target| target.to_string());
            pin_former_branch(&mut change, sides)?;
            step.git.push(change);
        }
    }
    Ok(())
}

fn take_refs(part: &mut Repository, change: &mut GitChange, sides: &mut Sides<'_>, scope: &Scope) -> Result<()> {
    change.is_incomplete |= part.refs.len() >= MAX_REFS;
    let mut foreign = BTreeSet::new();
    if part.refs.iter().any(|(name, ..)| name.starts_with("refs/heads/")) {
        // A worktree that has just been made in the project is this step's own work.
        let is_ours = |sides: &Sides<'_>, checkout: &Path| {
            let place = || git::checkout_of(&scope.real(checkout)).ok().flatten();
            sides.node(checkout, Side::Before).is_none() && place().is_some_and(|it| scope.name_of(&it).is_some())
        };
        foreign = others_branches(sides, change, Side::Before, is_ours)?;
        foreign.extend(others_branches(sides, change, Side::After, is_ours)?);
    }
    let is_own_folder = part.folder == change.checkout;
    // Older stashes are listed under names such as `stash@{1}`, and go back with their reflog.
    let is_older_stash = |name: &str| name.starts_with("stash@");
    part.refs.retain(|(name, ..)| {
        !foreign.contains(name) && (is_own_folder || is_older_stash(name) || !is_checkouts_ref(name))
    });
    change.refs.extend(part.refs.iter().filter(|(name, ..)| !is_remotes_ref(name) && !is_older_stash(name)).cloned());
    part.refs.retain(|(name, ..)| !is_pseudo_ref(name));
    Ok(())
}

/// Returns the settings, which leave `part`.
fn take_files(part: &mut Repository, change: &mut GitChange, sides: &mut Sides<'_>) -> Result<Vec<Difference>> {
    let is_own_folder = part.folder == change.checkout;
    let mut settings = Vec::new();
    for file in std::mem::take(&mut part.files) {
        let name = file.path.strip_prefix(&part.folder).unwrap_or(&file.path);
        let is_exclude_list = name == "info/exclude";
        let is_folder = file.nodes().any(Node::is_folder);
        match role_of(name, is_folder) {
            // All worktrees write the shared config, whenever one of their branches gets an upstream.
            Some(Role::Setting) if is_own_folder || is_exclude_list => {
                settings.push(file);
                continue;
            }
            Some(Role::Index | Role::Operation | Role::Minor) if is_own_folder => change.files.push(file.clone()),
            Some(Role::StashLog) => change.files.push(file.clone()),
            Some(Role::Reflog(name)) if !is_remotes_ref(&name) => change.files.push(file.clone()),
            Some(_) | None => {}
        }
        part.files.push(file);
    }
    if part.folder == change.repository && sides.before.contains_key(&table_list(&part.folder)) {
        let path = part.folder.join(STASH_LOG);
        let before = sides.state_file(&part.folder, &path, Side::Before)?;
        let after = sides.state_file(&part.folder, &path, Side::After)?;
        if before != after {
            change.files.push(Difference { path, before, after });
        }
    }
    Ok(settings)
}

/// `git status` rewrites the index, and has done nothing by that.
fn is_worth_undoing(change: &GitChange, sides: &mut Sides<'_>, scope: &Scope) -> Result<bool> {
    if change.refs.iter().any(|(name, ..)| !is_minor_ref(name)) {
        return Ok(true);
    }
    match change.main_files().collect::<Vec<_>>()[..] {
        [] => Ok(false),
        [index] if change.role_of(index) == Some(Role::Index) => {
            let hash = hash_of(change, scope);
            // The new one comes first, since it has just been read.
            let after = read_index(sides, &index.after, hash)?;
            let before = read_index(sides, &index.before, hash)?;
            Ok(before.zip(after).is_none_or(|(before, after)| !before.stages_the_same_as(&after)))
        }
        _ => Ok(true),
    }
}

pub(super) fn hash_of(change: &GitChange, scope: &Scope) -> gix::hash::Kind {
    Format::read(&scope.real(&change.repository)).map_or(gix::hash::Kind::Sha1, |format| format.hash)
}

/// None if the journal does not have it, or it cannot be decoded.
pub(super) fn read_index(sides: &mut Sides<'_>, node: &Option<Node>, hash: gix::hash::Kind) -> Result<Option<Index>> {
    match node.as_ref().map(|node| &node.body) {
        None => Ok(Index::decode(None, hash)),
        Some(Body::File(id)) if !sides.store.has_given_up(id)? => {
            Ok(Index::decode(Some(&sides.store.content(id)?), hash))
        }
        Some(_) => Ok(None),
    }
}

/// Lists the branch that `HEAD` has left, even if it has not moved. The old index fits only its old commit.
fn pin_former_branch(change: &mut GitChange, sides: &mut Sides<'_>) -> Result<()> {
    let former = change.refs.iter().find(|(name, ..)| name == "HEAD").and_then(|(_, old, _)| old.clone());
    if let Some(branch) = former.filter(|branch| branch.starts_with("refs/"))
        && change.refs.iter().all(|(name, ..)| *name != branch)
    {
        let value = sides.target(&change.repository, &branch, Side::After)?.map(|target| target.to_string());
        change.refs.push((branch, value.clone(), value));
    }
    Ok(())
}
