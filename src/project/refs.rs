//! Where a repository's branches, tags and heads stand, read at a cost that a command does not feel.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use gix::ObjectId;
use serde::{Deserialize, Serialize};

use crate::boundary::git;
use crate::error::{Error, IoContext, Result};
use crate::files::{list, read_limited, unless_absent};
use crate::os::stamp::Stamps;

const MAX_LOOSE: usize = 100_000;
const MAX_PACKED: u64 = 256 << 20;

/// The objects that they name, in hex.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Tips(BTreeSet<String>);

impl Tips {
    /// Empty where there is no repository.
    pub(super) fn read(workspace: &Path, stamps: &mut Stamps) -> Result<Self> {
        let mut tips = Self::default();
        stamps.note(&workspace.join(".git"));
        let Some(folder) = git::folder_of(workspace)? else { return Ok(tips) };
        let common = git::common_of(&folder)?;
        // Git writes each of these under another name first, which changes its folder.
        [&folder, &common].into_iter().for_each(|folder| stamps.note(folder));
        tips.add_from(&common.join("packed-refs"), MAX_PACKED)?;
        tips.add_from(&folder.join("HEAD"), 4096)?;
        let (mut pending, mut count): (Vec<PathBuf>, _) = (vec![common.join("refs")], 0);
        while let Some(folder) = pending.pop() {
            stamps.note(&folder);
            for (path, kind) in list(&folder)? {
                count += 1;
                if kind.is_dir() {
                    pending.push(path);
                } else {
                    tips.add_from(&path, 4096)?;
                }
            }
            if count > MAX_LOOSE {
                return Err(Error::invalid(
                    format_args!("git has over {MAX_LOOSE} loose refs"),
                    "run `git pack-refs --all`",
                ));
            }
        }
        Ok(tips)
    }

    fn add_from(&mut self, file: &Path, limit: u64) -> Result<()> {
        let text = unless_absent(read_limited(file, limit)).on("read", file)?.unwrap_or_default();
        let starts = text.split(|&byte| byte == b'\n').filter_map(|line| line.get(..40));
        self.0.extend(starts.filter_map(|hex| ObjectId::from_hex(hex).ok()).map(|id| id.to_string()));
        Ok(())
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = ObjectId> {
        self.0.iter().filter_map(|hex| ObjectId::from_hex(hex.as_bytes()).ok())
    }

    pub(super) fn without(&self, others: &Self) -> Self {
        Self(&self.0 - &others.0)
    }
}
