//! Removals that do not cross. What one side's `git gc` takes for garbage, the other side's new commits may need.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::project::git_paths::{GitPart, GitPath};
use crate::project::sync::model::Difference;
use crate::project::sync::policy::Advice;
use crate::project::sync::run::Run;

/// Of the file in which git keeps a linked worktree's path.
const MAX_GITDIR: u64 = 8192;
/// A linked worktree is broken without any one of these, so git removes them only with the worktree.
const WORKTREE_FILES: [&str; 3] = ["HEAD", "commondir", "gitdir"];

fn is_removed_in_copy(difference: &Difference) -> bool {
    difference.common.is_some() && difference.copy.is_absent() && !difference.host.is_absent()
}

fn is_removed_on_host(difference: &Difference) -> bool {
    difference.common.is_some() && difference.host.is_absent() && !difference.copy.is_absent()
}

/// Whether the copy's git has added or reused an object, or moved a ref.
fn may_need_objects(difference: &Difference) -> bool {
    let is_written = match (&difference.copy.stat, &difference.common) {
        (Some(now), Some(common)) => !now.looks_like(&common.copy),
        (now, _) => now.is_some(),
    };
    match difference.git_part() {
        Some(GitPart::Object | GitPart::Ref | GitPart::PackedRefs | GitPart::Table | GitPart::Reflog) => is_written,
        Some(GitPart::Checkout) => is_written && difference.path.ends_with("HEAD"),
        _ => false,
    }
}

fn is_written_on_host(difference: &Difference) -> bool {
    match (&difference.host.stat, &difference.common) {
        (Some(now), Some(common)) => !now.looks_like(&common.host) && !difference.path.ends_with("index"),
        (now, _) => now.is_some(),
    }
}

/// Whether the copy has removed a git folder, or begun to. Git stops halfway if the host's files arrive meanwhile.
fn removes_git_folder(difference: &Difference, git: &GitPath) -> bool {
    if !is_removed_in_copy(difference) {
        return false;
    }
    if difference.path == git.checkout {
        return difference.host.is_folder();
    }
    let is_in_worktree = git.checkout != git.repository;
    is_in_worktree && WORKTREE_FILES.iter().any(|name| difference.path == git.checkout.join(name))
}

/// Whether `path` has to stay if `folder` does.
fn is_with(path: &Path, folder: &Path) -> bool {
    path.starts_with(folder) || folder.starts_with(path)
}

impl Run<'_, '_> {
    /// Makes each removal that must not cross look like a new file of the other side's, so that it is copied back.
    pub(in crate::project::sync) fn keep_repositories_whole(&mut self, differences: &mut Vec<Difference>) {
        let is_removed_folder = |it: &&Difference| {
            it.common.as_ref().is_some_and(|common| common.host.is_folder())
                && !(it.host.is_folder() && it.copy.is_folder())
        };
        self.removed_folders = differences.iter().filter(is_removed_folder).map(|it| it.path.clone()).collect();
        let kept_folders = if self.context.may_pull() { self.git_folders_to_keep(differences) } else { Vec::new() };
        let in_use: HashSet<PathBuf> = differences
            .iter()
            .filter(|it| may_need_objects(it))
            .flat_map(|it| &it.git)
            .map(|git| git.repository.clone())
            .collect();
        differences.retain_mut(|difference| {
            let Some(git) = &mut difference.git else { return true };
            let is_shared = self.is_shared_folder(&git.repository);
            if git.part == GitPart::Cache && self.removed_folders.contains(&git.repository) {
                git.part = GitPart::Other;
            }
            let is_object = is_shared && git.part == GitPart::Object;
            let is_needed = in_use.contains(&git.repository);
            let is_kept = is_object || kept_folders.iter().any(|folder| is_with(&difference.path, folder));
            if is_kept && is_removed_in_copy(difference) {
                difference.host.is_new = true;
            } else if is_object && is_removed_on_host(difference) && is_needed && self.context.may_pull() {
                difference.copy.is_new = true;
            } else if is_object && is_removed_on_host(difference) && (is_needed || self.may_miss_changes) {
                self.mirror.waiting.add_parent_of(&difference.path);
                return false;
            } else {
                return true;
            }
            difference.common = None;
            true
        });
    }

    /// The folders of repositories and worktrees that the copy has removed, and that the host keeps.
    fn git_folders_to_keep(&mut self, differences: &[Difference]) -> Vec<PathBuf> {
        let mut kept: Vec<PathBuf> = Vec::new();
        for difference in differences {
            let Some(git) = &difference.git else { continue };
            let GitPath { repository, checkout: folder, .. } = git;
            if !removes_git_folder(difference, git) || kept.iter().any(|outer| folder.starts_with(outer)) {
                continue;
            }
            let has_hosts_work = differences.iter().any(|it| it.path.starts_with(folder) && is_written_on_host(it));
            if folder != repository {
                // Git prunes the worktrees that are out of its view without being asked, so nobody is told.
                let is_ours = self.mirror.made_in_copy.contains(folder) || self.is_worktree_in_copy(folder);
                if self.is_shared_folder(repository) && (has_hosts_work || !is_ours) {
                    kept.push(folder.clone());
                }
            } else if has_hosts_work {
                self.hold_back(folder, &difference.copy, "git has new work in it on the host", Advice::Restore);
                kept.push(folder.clone());
            }
        }
        kept
    }

    /// Whether the checkout that the worktree folder `folder` belongs to has been in the copy.
    fn is_worktree_in_copy(&self, folder: &Path) -> bool {
        let Ok(mut reading) = self.mirror.host.read(&folder.join("gitdir")) else { return false };
        if reading.stat.stamp.size > MAX_GITDIR {
            return false;
        }
        let text = reading.piece().unwrap_or_default();
        let Ok(link) = str::from_utf8(text.trim_ascii_end()) else { return false };
        let link = gix::path::normalize(self.real(folder).join(link).into(), &self.mirror.root);
        link.is_some_and(|link| {
            link.strip_prefix(&self.mirror.root).is_ok_and(|it| self.mirror.common_at(it).is_some())
        })
    }
}
