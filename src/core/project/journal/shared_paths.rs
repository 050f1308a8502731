//! What an undo must leave because others are using it: open files, databases, and other worktrees' git folders.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::{look_at, unless_out_of_reach};
use cofferdam_os::write::open_files::{DATABASE_SUFFIXES, database_companions, is_in_use};
use cofferdam_policy::boundary::git;

use super::model::{Difference, Node};
use super::plan::{Chain, Plan, Why};
use super::scope::{Scope, is_gits};
use crate::project::sqlite::is_live_log;

/// A longer name leaves no room for the suffix of a database's journal.
const MAX_DATABASE_NAME: usize = 247;

/// Takes a database out of `plan` unless all of its files can go back together. Old pages under a newer log, or under a
/// program that has them cached, are a damaged database. `force` overrides the program, and not the log.
pub(super) fn keep_databases_whole(plan: &mut Plan, scope: &Scope, force: bool) -> Result<()> {
    let planned: BTreeSet<_> = plan.changes.iter().map(|change| change.path.as_path()).collect();
    let mut to_leave = BTreeMap::new();
    for database in databases_in(plan, scope)? {
        let companions = database_companions(&database);
        let parts = || companions.iter().chain([&database]);
        let mut why = parts().find_map(|part| plan.left.get(part)).cloned();
        for part in parts() {
            let real = scope.real(part);
            if !force && unless_out_of_reach(is_in_use(&real)).on("look at", &real)? == Some(true) {
                why = Some(Why::InUse);
            } else if !planned.contains(part.as_path()) && is_live_log(&real).on("read", &real)? {
                why.get_or_insert_with(|| Why::HasLog(part.clone()));
            }
        }
        let Some(why) = why else { continue };
        for part in parts().filter(|part| planned.contains(part.as_path())) {
            to_leave.insert(part.clone(), why.clone());
        }
    }
    plan.leave(to_leave);
    Ok(())
}

/// The planned files that have a database's other files beside them, now or afterwards, and the databases of such files.
fn databases_in(plan: &Plan, scope: &Scope) -> Result<BTreeSet<PathBuf>> {
    let mut databases = BTreeSet::new();
    let is_file = |change: &&Difference| !change.nodes().any(Node::is_folder) && !is_gits(&change.path, false);
    for change in plan.changes.iter().filter(is_file) {
        let database = database_of(&change.path).unwrap_or_else(|| change.path.clone());
        if database.file_name().is_some_and(|name| name.len() > MAX_DATABASE_NAME) {
            continue;
        }
        let mut has_companion = database != change.path;
        for companion in database_companions(&scope.real(&database)) {
            has_companion = has_companion || look_at(&companion)?.is_some();
        }
        if has_companion {
            databases.insert(database);
        }
    }
    Ok(databases)
}

fn database_of(companion: &Path) -> Option<PathBuf> {
    let name = companion.file_name()?.to_str()?;
    let stem = DATABASE_SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix))?;
    if stem.is_empty() { None } else { Some(companion.with_file_name(stem)) }
}

/// Takes out of `plan` the git folder of each worktree that stays, and the repository above it if that was to go. All of a
/// repository's worktrees share one git folder, so the user or another session may have added it while a command ran.
pub(super) fn spare_other_worktrees(plan: &mut Plan, chains: &BTreeMap<PathBuf, Chain>, scope: &Scope) -> Result<()> {
    let removed: BTreeSet<_> = plan.changes.iter().filter(|it| it.after.is_none()).map(|it| &it.path).collect();
    let losing: BTreeSet<_> =
        removed.iter().filter_map(|path| Some(&chains.get(*path)?.unit.as_ref()?.folder)).collect();
    let mut spared = BTreeMap::new();
    for folder in losing {
        let Some(all) = folder.parent().filter(|parent| parent.ends_with("worktrees")) else { continue };
        let Some(checkout) = git::checkout_of(&scope.real(folder))? else { continue };
        let pointer = checkout.join(".git");
        let goes_too = scope.name_of(&pointer).is_some_and(|name| removed.contains(&name));
        if goes_too || checkout == scope.real(Path::new("")) || look_at(&pointer)?.is_none() {
            continue;
        }
        let outermost = match all.parent() {
            Some(common) if removed.contains(&common.join("HEAD")) => common,
            _ => folder,
        };
        spared.insert(outermost.to_owned(), Why::OtherWorktree(checkout));
    }
    plan.leave(spared);
    Ok(())
}
