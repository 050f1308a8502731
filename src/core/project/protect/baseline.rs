//! How the project stood when a sandbox started, and what has been let stand since.
//!
//! It is kept in the session's folder, so that the next start can finish the check after a kill.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::look_at;
use cofferdam_os::stamp::{FileId, Stamps};
use cofferdam_policy::boundary::path::{rebase, unsearchable_ancestor};
use cofferdam_policy::boundary::{Boundary, Effect, Exposure, FileDenial, ProjectFindings, Rank};
use serde::{Deserialize, Serialize};

use crate::project::provenance::refs::Tips;

pub(in crate::project) const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq)]
pub(in crate::project) struct Baseline {
    pub(in crate::project) workspace: PathBuf,
    pub(in crate::project) identity: Option<FileId>,
    /// The top of the checkout that the project is a part of, else the project.
    pub(in crate::project) top: PathBuf,
    /// Where private homes and package caches are on the host. Commands write there too, under other names.
    pub(in crate::project) private: Vec<PathBuf>,
    /// The protected paths that are mounts of their own, and which files those are on.
    pub(in crate::project) mounted: BTreeMap<PathBuf, FileId>,
    /// What the sandbox really has, which for a path that was absent is not what its rule says.
    pub(in crate::project) reach: BTreeMap<PathBuf, Write>,
    /// Denied paths that no mount covers, and whether each is protected rather than forbidden.
    pub(in crate::project) absent: BTreeMap<PathBuf, bool>,
    /// Links on the way to protected paths, each with its text.
    pub(in crate::project) links: BTreeMap<PathBuf, PathBuf>,
    pub(in crate::project) checkouts: Vec<PathBuf>,
    /// The git folders and `.git` files that are protected.
    pub(in crate::project) git_protected: BTreeSet<PathBuf>,
    /// Those that commands made, which are only watched.
    pub(in crate::project) git_watched: BTreeSet<PathBuf>,
    /// What has been judged, and may stay as it is.
    pub(in crate::project) accepted: BTreeMap<PathBuf, Accepted>,
    pub(in crate::project) tips: Tips,
    /// The mark for what the top `.env` said to us at the start, which no command of this sandbox wrote.
    pub(in crate::project) env_mark: Option<PathBuf>,
}

/// Whether the sandbox can write a path and what is below it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::project) enum Write {
    No,
    Yes,
    /// And the user has named this very path, which lifts a default from it.
    Granted,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::project) struct Accepted {
    pub(in crate::project) file: FileId,
    pub(in crate::project) digest: String,
}

impl Baseline {
    pub(in crate::project) fn new(
        boundary: &Boundary,
        found: &ProjectFindings,
        private: Vec<PathBuf>,
        stamps: &mut Stamps,
    ) -> Result<Self> {
        let (workspace, rules) = (&boundary.workspace, &boundary.rules);
        let (mut reach, mut absent, mut mounted) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        for path in rules.paths() {
            let (decided, outside) = (rules.decide(path), rules.exposure(path.parent().unwrap_or(path)));
            let own_rule = decided.cause.filter(|(at, _)| *at == path).map(|(_, rule)| (rule.effect, rule.rank));
            let needs_watching = match own_rule {
                Some((Effect::Protect, _)) => outside == Exposure::Write,
                Some((Effect::Forbid, _)) => outside.shows_host(),
                _ => false,
            };
            if needs_watching {
                stamps.note(path.parent().unwrap_or(path));
                let present = look_at(path)?;
                if let Some(present) = present.as_ref().filter(|_| decided.exposure == Exposure::Read) {
                    mounted.insert(path.to_owned(), FileId::from(present));
                }
                if present.is_none() && unsearchable_ancestor(path).is_none() {
                    absent.insert(path.to_owned(), decided.exposure != Exposure::Hidden);
                    if matches!(boundary.abilities.denies, FileDenial::Mounts | FileDenial::AccessLists) {
                        continue;
                    }
                }
            }
            let write = match (decided.exposure, own_rule) {
                (Exposure::Write, Some((_, Rank::Chosen))) if path != workspace => Write::Granted,
                (Exposure::Write, _) => Write::Yes,
                // It is no mount of its own, as when it lies in a protected folder that was absent.
                (_, None) if outside != Exposure::Write => continue,
                _ => Write::No,
            };
            reach.insert(path.to_owned(), write);
        }
        let mut baseline = Self {
            workspace: workspace.clone(),
            identity: FileId::of(workspace).on("look at", workspace)?,
            top: boundary.top.clone(),
            private,
            mounted,
            git_watched: found.git_watched.clone(),
            reach,
            absent,
            links: BTreeMap::new(),
            checkouts: found.checkouts.clone(),
            git_protected: found.git_protected.clone(),
            accepted: BTreeMap::new(),
            tips: Tips::default(),
            env_mark: None,
        };
        let links = found.links.iter().filter(|(link, _)| baseline.could_write(link)).cloned().collect();
        baseline.links = links;
        baseline.links.keys().for_each(|link| stamps.note(link.parent().unwrap_or(link)));
        Ok(baseline)
    }

    fn nearest(&self, path: &Path) -> Option<(&PathBuf, &Write)> {
        path.ancestors().find_map(|folder| self.reach.get_key_value(folder))
    }

    pub(in crate::project) fn could_write(&self, path: &Path) -> bool {
        self.nearest(path).is_some_and(|(_, write)| *write != Write::No) || self.is_private(path)
    }

    pub(in crate::project) fn is_private(&self, path: &Path) -> bool {
        self.private.iter().any(|folder| path.starts_with(folder))
    }

    /// Whether the user has allowed writing `path`, or a folder between it and `within`.
    pub(in crate::project) fn is_granted(&self, path: &Path, within: &Path) -> bool {
        self.nearest(path).is_some_and(|(at, write)| *write == Write::Granted && at != within && at.starts_with(within))
    }

    /// The mount that protects `path`, if it is still on the host's file.
    pub(in crate::project) fn mount_over(&self, path: &Path) -> Result<Option<(&PathBuf, &FileId)>> {
        let Some((top, id)) = path.ancestors().find_map(|folder| self.mounted.get_key_value(folder)) else {
            return Ok(None);
        };
        Ok((look_at(top)?.as_ref().map(FileId::from) == Some(*id)).then_some((top, id)))
    }

    /// Watches a path whose mount has come off, as if it had been absent from the start.
    pub(in crate::project) fn reopen(&mut self, path: &Path) {
        self.mounted.remove(path);
        self.reach.retain(|inner, _| !inner.starts_with(path));
        let folder = path.parent().unwrap_or(path);
        if self.git_protected.remove(path) {
            self.checkouts.push(folder.to_owned());
        } else if self.git_protected.remove(folder) || is_of_a_worktree(path) {
            // It is judged as any new git folder is.
            self.absent.retain(|inner, _| inner.parent() != Some(folder));
        } else {
            self.absent.insert(path.to_owned(), true);
        }
    }

    /// The tops of all that the sandbox can write.
    pub(in crate::project) fn writable_places(&self) -> Vec<PathBuf> {
        let is_top =
            |path: &&PathBuf| self.could_write(path) && !path.parent().is_some_and(|above| self.could_write(above));
        self.reach.keys().filter(is_top).cloned().collect()
    }

    /// The same, for a project that has been renamed.
    pub(in crate::project) fn moved_to(self, workspace: &Path) -> Self {
        let old = self.workspace.clone();
        Stored::from(self).into_baseline(|path| rebase(&path, &old, workspace).unwrap_or(path))
    }
}

/// Whether `path` lies directly in the git folder of a linked worktree.
pub(in crate::project) fn is_of_a_worktree(path: &Path) -> bool {
    path.ancestors().nth(2).is_some_and(|all| all.ends_with("worktrees") && all.with_file_name("objects").is_dir())
        && ["gitdir", "commondir", "config.worktree"].iter().any(|name| path.ends_with(name))
}

/// A baseline with its paths as bytes, since not all are UTF-8.
#[derive(Serialize, Deserialize)]
pub(in crate::project) struct Stored {
    pub(in crate::project) version: u32,
    workspace: Name,
    identity: Option<FileId>,
    top: Name,
    private: Vec<Name>,
    mounted: Vec<(Name, FileId)>,
    git_watched: Vec<Name>,
    reach: Vec<(Name, Write)>,
    absent: Vec<(Name, bool)>,
    links: Vec<(Name, Name)>,
    checkouts: Vec<Name>,
    git_protected: Vec<Name>,
    accepted: Vec<(Name, Accepted)>,
    tips: Tips,
    env_mark: Option<Name>,
}

/// A path that is stored as text where it is text.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(in crate::project) enum Name {
    Text(String),
    Bytes(OsString),
}

impl From<PathBuf> for Name {
    fn from(path: PathBuf) -> Self {
        path.into_os_string().into_string().map_or_else(Self::Bytes, Self::Text)
    }
}

impl From<Name> for PathBuf {
    fn from(name: Name) -> Self {
        match name {
            Name::Text(text) => text.into(),
            Name::Bytes(bytes) => bytes.into(),
        }
    }
}

impl From<Baseline> for Stored {
    fn from(it: Baseline) -> Self {
        fn by_name<T>(map: BTreeMap<PathBuf, T>) -> Vec<(Name, T)> {
            map.into_iter().map(|(path, value)| (path.into(), value)).collect()
        }
        Self {
            version: VERSION,
            workspace: it.workspace.into(),
            identity: it.identity,
            top: it.top.into(),
            private: it.private.into_iter().map(Name::from).collect(),
            mounted: by_name(it.mounted),
            git_watched: it.git_watched.into_iter().map(Name::from).collect(),
            reach: by_name(it.reach),
            absent: by_name(it.absent),
            links: it.links.into_iter().map(|(link, text)| (link.into(), text.into())).collect(),
            checkouts: it.checkouts.into_iter().map(Name::from).collect(),
            git_protected: it.git_protected.into_iter().map(Name::from).collect(),
            accepted: by_name(it.accepted),
            tips: it.tips,
            env_mark: it.env_mark.map(Name::from),
        }
    }
}

impl Stored {
    pub(in crate::project) fn into_baseline(self, rename: impl Fn(PathBuf) -> PathBuf) -> Baseline {
        let path = |name: Name| rename(name.into());
        Baseline {
            workspace: path(self.workspace),
            identity: self.identity,
            top: path(self.top),
            private: self.private.into_iter().map(PathBuf::from).collect(),
            mounted: self.mounted.into_iter().map(|(name, id)| (path(name), id)).collect(),
            git_watched: self.git_watched.into_iter().map(path).collect(),
            reach: self.reach.into_iter().map(|(name, write)| (path(name), write)).collect(),
            absent: self.absent.into_iter().map(|(name, is_protected)| (path(name), is_protected)).collect(),
            links: self.links.into_iter().map(|(link, text)| (path(link), text.into())).collect(),
            checkouts: self.checkouts.into_iter().map(path).collect(),
            git_protected: self.git_protected.into_iter().map(path).collect(),
            accepted: self.accepted.into_iter().map(|(name, accepted)| (path(name), accepted)).collect(),
            tips: self.tips,
            env_mark: self.env_mark.map(PathBuf::from),
        }
    }
}
