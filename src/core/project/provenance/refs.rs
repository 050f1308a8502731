//! Where a repository's branches, tags and heads stand, read at a cost that a command does not feel.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::files::{list, look_at, read_limited, unless_absent};
use cofferdam_os::stamp::Stamps;
use cofferdam_policy::boundary::git::config::Config;
use cofferdam_policy::boundary::{git, path};
use gix::ObjectId;
use serde::{Deserialize, Serialize};

const MAX_LOOSE: usize = 100_000;
const MAX_PACKED: u64 = 256 << 20;

/// The objects that they name, in hex.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::project) struct Tips(BTreeSet<String>);

impl Tips {
    /// With those of its other worktrees, and of its remotes on this machine. Also returns the git folders of all
    /// these. Both are empty where there is no repository.
    pub(in crate::project) fn read(
        top: &Path,
        home: Option<&Path>,
        stamps: &mut Stamps,
    ) -> Result<(Self, Vec<PathBuf>)> {
        let mut tips = Self::default();
        stamps.note(&top.join(".git"));
        let Some(folder) = git::folder_of(top)? else { return Ok((tips, Vec::new())) };
        let common = git::common_of(&folder)?;
        let config = Config::read(&[common.join("config")], home, stamps)?;
        let mut folders = vec![common];
        for remote in git::local_remotes(&config, top, home) {
            stamps.note(&remote);
            let folder = git::folder_of(&remote)?.unwrap_or(path::resolve(&remote)?.real);
            if look_at(&folder.join("HEAD"))?.is_some() && !folders.contains(&folder) {
                folders.push(folder);
            }
        }
        folders.iter().try_for_each(|folder| tips.add_all_in(folder, stamps))?;
        Ok((tips, folders))
    }

    fn add_all_in(&mut self, common: &Path, stamps: &mut Stamps) -> Result<()> {
        // Git writes each of these under another name first, which changes its folder.
        stamps.note(common);
        self.add_from(&common.join("packed-refs"), MAX_PACKED)?;
        self.add_from(&common.join("HEAD"), 4096)?;
        stamps.note(&common.join("worktrees"));
        for (worktree, _) in list(&common.join("worktrees"))? {
            stamps.note(&worktree);
            self.add_from(&worktree.join("HEAD"), 4096)?;
        }
        let (mut pending, mut count): (Vec<PathBuf>, _) = (vec![common.join("refs")], 0);
        while let Some(folder) = pending.pop() {
            stamps.note(&folder);
            for (path, kind) in list(&folder)? {
                count += 1;
                if kind.is_dir() {
                    pending.push(path);
                } else {
                    self.add_from(&path, 4096)?;
                }
            }
            if count > MAX_LOOSE {
                return Err(Error::invalid(
                    format_args!("git has over {MAX_LOOSE} loose refs"),
                    "run `git pack-refs --all`",
                ));
            }
        }
        Ok(())
    }

    fn add_from(&mut self, file: &Path, limit: u64) -> Result<()> {
        let text = unless_absent(read_limited(file, limit)).on("read", file)?.unwrap_or_default();
        let starts = text.split(|&byte| byte == b'\n').filter_map(|line| line.get(..40));
        self.0.extend(starts.filter_map(|hex| ObjectId::from_hex(hex).ok()).map(|id| id.to_string()));
        Ok(())
    }

    pub(in crate::project) fn ids(&self) -> impl Iterator<Item = ObjectId> {
        self.0.iter().filter_map(|hex| ObjectId::from_hex(hex.as_bytes()).ok())
    }

    pub(in crate::project) fn except(&self, ids: &HashSet<ObjectId>) -> Self {
        Self(self.ids().filter(|id| !ids.contains(id)).map(|id| id.to_string()).collect())
    }

    pub(in crate::project) fn without(&self, others: &Self) -> Self {
        Self(&self.0 - &others.0)
    }
}
