//! How the project stood when a sandbox started, and what has been accepted since.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::look_at;
use cofferdam_os::stamp::{FileId, Stamps};
use cofferdam_policy::boundary::path::{rebase, unsearchable_ancestor};
use cofferdam_policy::boundary::{Boundary, Effect, Exposure, FileDenial, ProjectFindings, Rank};
use serde::{Deserialize, Serialize};

use crate::project::provenance::refs::Tips;

#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::project) struct Baseline {
    pub(in crate::project) workspace: PathBuf,
    /// Which folder the workspace is, so that it can be found after a rename.
    pub(super) identity: Option<FileId>,
    /// The top of the checkout that the project is a part of, else the project.
    pub(in crate::project) top: PathBuf,
    /// Where private homes and package caches are on the host. Commands write there too, under other names.
    pub(super) private: Vec<PathBuf>,
    /// The protected paths that are mounts of their own, and which files those are on.
    pub(in crate::project) mounted: BTreeMap<PathBuf, FileId>,
    /// What the sandbox really has, which for a path that was absent is not what its rule says.
    pub(super) write_access: BTreeMap<PathBuf, WriteAccess>,
    /// Denied paths that no mount covers.
    pub(super) absent: BTreeMap<PathBuf, Denied>,
    /// The protected paths that the host has replaced, and that have no mount yet. Each has the last content that is
    /// known to be the user's, if it was a file. This is not stored.
    pub(in crate::project) fallen: BTreeMap<PathBuf, Option<Vec<u8>>>,
    /// Links on the way to protected paths, each with its text.
    pub(super) links: BTreeMap<PathBuf, PathBuf>,
    pub(super) checkouts: Vec<PathBuf>,
    /// The git folders and `.git` files that are protected.
    pub(in crate::project) git_protected: BTreeSet<PathBuf>,
    /// Those that commands made, which are only watched.
    pub(super) git_watched: BTreeSet<PathBuf>,
    /// What has been judged, and may stay as it is.
    pub(super) accepted: BTreeMap<PathBuf, Fingerprint>,
    pub(in crate::project) tips: Tips,
    /// The marker for Cofferdam's settings in the top `.env` at the start, which no command of this sandbox wrote.
    pub(super) env_mark: Option<PathBuf>,
}

/// Whether the sandbox can write a path and what is below it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum WriteAccess {
    No,
    Yes,
    /// Yes, and the user has named this very path, which lifts a default from it.
    Granted,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Denied {
    /// Commands may read it.
    Protected,
    Forbidden,
}

/// One version of one file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Fingerprint {
    pub(super) file: FileId,
    pub(super) digest: String,
}

impl Baseline {
    pub(super) fn new(
        boundary: &Boundary,
        found: &ProjectFindings,
        private: Vec<PathBuf>,
        stamps: &mut Stamps,
    ) -> Result<Self> {
        let workspace = &boundary.workspace;
        let mut baseline = Self {
            workspace: workspace.clone(),
            identity: FileId::of(workspace).on("look at", workspace)?,
            top: boundary.top.clone(),
            private,
            checkouts: found.checkouts.clone(),
            git_protected: found.git_protected.clone(),
            git_watched: found.git_watched.clone(),
            ..Self::default()
        };
        for path in boundary.rules.paths() {
            baseline.add_ruled_path(path, boundary, stamps)?;
        }
        for (link, text) in &found.links {
            if baseline.could_write(link) {
                stamps.note(link.parent().unwrap_or(link));
                baseline.links.insert(link.clone(), text.clone());
            }
        }
        Ok(baseline)
    }

    fn add_ruled_path(&mut self, path: &Path, boundary: &Boundary, stamps: &mut Stamps) -> Result<()> {
        let folder = path.parent().unwrap_or(path);
        let folder_exposure = boundary.rules.exposure(folder);
        let decided = boundary.rules.decide(path);
        let own_rule = match decided.cause {
            Some((ruled_path, rule)) if ruled_path == path => Some(rule),
            Some(_) | None => None,
        };
        let needs_watching = match own_rule.map(|rule| rule.effect) {
            Some(Effect::Protect) => folder_exposure == Exposure::Write,
            Some(Effect::Forbid) => folder_exposure.shows_host(),
            _ => false,
        };
        if needs_watching {
            stamps.note(folder);
            match look_at(path)? {
                Some(present) if decided.exposure == Exposure::Read => {
                    self.mounted.insert(path.to_owned(), FileId::from(&present));
                }
                None if unsearchable_ancestor(path).is_none() => {
                    let denied =
                        if decided.exposure == Exposure::Hidden { Denied::Forbidden } else { Denied::Protected };
                    self.absent.insert(path.to_owned(), denied);
                    // These cannot deny a path that is absent, so it has the access of its folder.
                    if matches!(boundary.abilities.denies, FileDenial::Mounts | FileDenial::AccessLists) {
                        return Ok(());
                    }
                }
                Some(_) | None => {}
            }
        }
        let access = match (decided.exposure, own_rule) {
            (Exposure::Write, Some(rule)) if rule.rank == Rank::Chosen && path != self.workspace => {
                WriteAccess::Granted
            }
            (Exposure::Write, _) => WriteAccess::Yes,
            // It is no mount of its own, as when it lies in a protected folder that was absent.
            (_, None) if folder_exposure != Exposure::Write => return Ok(()),
            _ => WriteAccess::No,
        };
        self.write_access.insert(path.to_owned(), access);
        Ok(())
    }

    /// Whether `path` is now the folder that the sandbox has as its workspace.
    pub(super) fn is_project(&self, path: &Path) -> bool {
        FileId::of(path).is_ok_and(|found| found == self.identity)
    }

    pub(super) fn has_accepted(&self, path: &Path, fingerprint: &Fingerprint) -> bool {
        self.accepted.get(path).is_some_and(|known| known.digest == fingerprint.digest)
    }

    fn nearest_access(&self, path: &Path) -> Option<(&PathBuf, &WriteAccess)> {
        path.ancestors().find_map(|folder| self.write_access.get_key_value(folder))
    }

    pub(in crate::project) fn could_write(&self, path: &Path) -> bool {
        match self.nearest_access(path) {
            Some((_, WriteAccess::Yes | WriteAccess::Granted)) => true,
            Some((_, WriteAccess::No)) | None => self.is_private(path),
        }
    }

    pub(super) fn is_private(&self, path: &Path) -> bool {
        self.private.iter().any(|folder| path.starts_with(folder))
    }

    /// Whether the user has allowed writing `path`, or a folder between it and `within`.
    pub(super) fn is_granted(&self, path: &Path, within: &Path) -> bool {
        match self.nearest_access(path) {
            Some((granted, WriteAccess::Granted)) => granted != within && granted.starts_with(within),
            Some(_) | None => false,
        }
    }

    /// The mount that protects `path`, if it is still on the host's file.
    pub(in crate::project) fn mount_over(&self, path: &Path) -> Result<Option<(&PathBuf, &FileId)>> {
        let Some((mount, file)) = path.ancestors().find_map(|folder| self.mounted.get_key_value(folder)) else {
            return Ok(None);
        };
        match look_at(mount)? {
            Some(found) if FileId::from(&found) == *file => Ok(Some((mount, file))),
            Some(_) | None => Ok(None),
        }
    }

    /// Watches a path whose mount has come off, as if it had been absent from the start.
    pub(super) fn watch_unmounted(&mut self, path: &Path) {
        self.mounted.remove(path);
        self.write_access.retain(|inner, _| !inner.starts_with(path));
        let folder = path.parent().unwrap_or(path);
        if self.git_protected.remove(path) {
            self.checkouts.push(folder.to_owned());
        } else if self.git_protected.remove(folder) || is_worktree_control(path) {
            // It is judged as any new git folder is.
            self.absent.retain(|inner, _| inner.parent() != Some(folder));
        } else {
            self.absent.insert(path.to_owned(), Denied::Protected);
        }
    }

    /// Watches a path that the host has replaced, until it has a mount again.
    pub(super) fn watch_fallen(&mut self, path: &Path, former: Option<Vec<u8>>) {
        self.mounted.remove(path);
        self.write_access.retain(|inner, _| !inner.starts_with(path));
        self.absent.insert(path.to_owned(), Denied::Protected);
        self.fallen.insert(path.to_owned(), former);
    }

    /// Stops watching a protected path that has got a mount on `file`.
    pub(super) fn note_mounted(&mut self, path: &Path, file: FileId) {
        self.absent.retain(|inner, _| !inner.starts_with(path));
        self.accepted.retain(|inner, _| !inner.starts_with(path));
        self.fallen.remove(path);
        self.write_access.insert(path.to_owned(), WriteAccess::No);
        self.mounted.insert(path.to_owned(), file);
    }

    /// What `path` held when it was last known to be the user's, if its mount has fallen off.
    pub(in crate::project) fn former_content(&self, path: &Path) -> Option<&[u8]> {
        self.fallen.get(path)?.as_deref()
    }

    /// The tops of all that the sandbox can write.
    pub(super) fn writable_places(&self) -> Vec<PathBuf> {
        let mut places = Vec::new();
        for path in self.write_access.keys() {
            let is_inside_another = path.parent().is_some_and(|folder| self.could_write(folder));
            if self.could_write(path) && !is_inside_another {
                places.push(path.clone());
            }
        }
        places
    }

    /// Follows the project to the name that it has been given.
    pub(super) fn move_to(&mut self, workspace: &Path) {
        let old = std::mem::take(self);
        let renamed = |path: PathBuf| rebase(&path, &old.workspace, workspace).unwrap_or(path);
        *self = Self {
            workspace: workspace.to_owned(),
            identity: old.identity,
            top: renamed(old.top),
            private: old.private,
            mounted: rename_keys(old.mounted, renamed),
            write_access: rename_keys(old.write_access, renamed),
            absent: rename_keys(old.absent, renamed),
            fallen: rename_keys(old.fallen, renamed),
            links: rename_keys(old.links, renamed),
            checkouts: old.checkouts.into_iter().map(renamed).collect(),
            git_protected: old.git_protected.into_iter().map(renamed).collect(),
            git_watched: old.git_watched.into_iter().map(renamed).collect(),
            accepted: rename_keys(old.accepted, renamed),
            tips: old.tips,
            env_mark: old.env_mark,
        };
    }
}

fn rename_keys<T>(map: BTreeMap<PathBuf, T>, renamed: impl Fn(PathBuf) -> PathBuf) -> BTreeMap<PathBuf, T> {
    map.into_iter().map(|(path, value)| (renamed(path), value)).collect()
}

/// Whether `path` is one of the files that tie a linked worktree's git folder to its checkout and its repository.
pub(super) fn is_worktree_control(path: &Path) -> bool {
    let Some(worktrees) = path.ancestors().nth(2) else { return false };
    ["gitdir", "commondir", "config.worktree"].iter().any(|name| path.ends_with(name))
        && worktrees.ends_with("worktrees")
        && worktrees.with_file_name("objects").is_dir()
}

#[cfg(test)]
impl Fingerprint {
    pub(super) fn for_test(inode: u64, digest: &str) -> Self {
        let file = serde_json::json!({ "device": 1, "inode": inode, "born": null });
        Self { file: serde_json::from_value(file).unwrap(), digest: digest.to_owned() }
    }
}
