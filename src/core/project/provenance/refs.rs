//! The tips of a project: the objects that its branches, tags and heads name.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cofferdam_base::error::Result;
use cofferdam_base::files::{list, look_at};
use cofferdam_os::stamp::Stamps;
use cofferdam_policy::boundary::git::Format;
use cofferdam_policy::boundary::git::config::Config;
use cofferdam_policy::boundary::git::refs::{self, Refs};
use cofferdam_policy::boundary::{git, path};
use gix::ObjectId;
use serde::{Deserialize, Serialize};

use super::commit_set::CommitSet;

/// They are stored in hex.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<String>", into = "Vec<String>")]
pub(in crate::project) struct Tips(BTreeSet<ObjectId>);

impl Tips {
    /// Reads the tips of the checkout at `top`, of its other worktrees, and of its remotes on this machine. Also
    /// returns the git folders of all these. Both are empty where there is no repository.
    pub(in crate::project) fn read(
        top: &Path,
        home: Option<&Path>,
        stamps: &mut Stamps,
    ) -> Result<(Self, Vec<PathBuf>)> {
        let folders = git_folders(top, home, stamps)?;
        let mut tips = Self::default();
        for folder in &folders {
            tips.add_repository(folder, stamps)?;
        }
        Ok((tips, folders))
    }

    fn add_repository(&mut self, common: &Path, stamps: &mut Stamps) -> Result<()> {
        stamps.note(common);
        let storage = Format::read(common)?.refs;
        self.0.extend(Refs::read(common, storage, stamps)?.objects_below(b""));
        let worktrees = common.join("worktrees");
        stamps.note(&worktrees);
        for (worktree, _) in list(&worktrees)? {
            let head = refs::read_head(&worktree, storage, stamps)?;
            self.0.extend(head.and_then(|head| head.object()));
        }
        Ok(())
    }

    /// Sorted by id.
    pub(in crate::project) fn ids(&self) -> impl Iterator<Item = ObjectId> {
        self.0.iter().copied()
    }

    pub(super) fn contains(&self, id: ObjectId) -> bool {
        self.0.contains(&id)
    }

    pub(super) fn except(&self, commits: &CommitSet) -> Self {
        Self(self.ids().filter(|&id| !commits.contains(id)).collect())
    }

    pub(in crate::project) fn without(&self, others: &Self) -> Self {
        Self(&self.0 - &others.0)
    }
}

/// The common git folder of the checkout at `top`, and then those of its remotes on this machine.
fn git_folders(top: &Path, home: Option<&Path>, stamps: &mut Stamps) -> Result<Vec<PathBuf>> {
    stamps.note(&top.join(".git"));
    let Some(own) = git::folder_of(top)? else { return Ok(Vec::new()) };
    let common = git::common_of(&own)?;
    let config = Config::read(&[common.join("config")], home, stamps)?;
    let mut folders = vec![common];
    for remote in git::local_remotes(&config, top, home) {
        stamps.note(&remote);
        let folder = match git::folder_of(&remote)? {
            Some(folder) => folder,
            None => path::resolve(&remote)?.real,
        };
        if look_at(&folder.join("HEAD"))?.is_some() && !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    Ok(folders)
}

impl From<Vec<String>> for Tips {
    fn from(stored: Vec<String>) -> Self {
        Self(stored.iter().filter_map(|hex| ObjectId::from_hex(hex.as_bytes()).ok()).collect())
    }
}

impl From<Tips> for Vec<String> {
    fn from(tips: Tips) -> Self {
        tips.ids().map(|id| id.to_string()).collect()
    }
}
