//! Moving the host's ignored files along with a folder that was renamed in the copy, as a mount would.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_os::write::Entry;
use cofferdam_protocol::sync::Stat;

use super::model::Difference;
use super::policy::{Admission, Advice, Arrival, Hold};
use super::run::Run;

/// Something that the host has in a renamed folder, and that the copy never had.
struct Move {
    from: PathBuf,
    to: PathBuf,
}

impl Run<'_, '_> {
    /// Call this for every comparison, since the two ends of a rename may be settled in different passes.
    pub(super) fn note_moved_folders(&mut self, differences: &[Difference]) {
        for difference in differences.iter().filter(|it| it.git.is_none()) {
            let before = difference.common.as_ref().map(|common| &common.copy).filter(|stat| stat.is_folder());
            let now = difference.copy.stat.as_ref().filter(|stat| stat.is_folder());
            if before.map(|stat| stat.stamp.inode) == now.map(|stat| stat.stamp.inode) {
                continue;
            }
            if let Some(before) = before {
                self.moved_folders.departed.insert(difference.path.clone(), before.clone());
            }
            if let Some(now) = now {
                self.moved_folders.arrived.insert(now.stamp.inode, (difference.path.clone(), now.clone()));
            }
        }
    }

    /// Call this once the new folders are on the host, and before the old ones go. Returns the paths that it emptied.
    pub(super) fn follow_renames(&mut self) -> Result<HashSet<PathBuf>> {
        let mut moves = Vec::new();
        for (from, before) in std::mem::take(&mut self.moved_folders.departed) {
            if let Some(to) = self.new_name_of(&from, &before) {
                let names = self.names_only_on_host(&from);
                moves.extend(names.iter().map(|name| Move { from: from.join(name), to: to.join(name) }));
            }
        }
        // Where `a` became `b` and `b` became `c`, one move makes room for the other.
        let mut emptied = HashSet::new();
        loop {
            let free: Vec<_> = moves.extract_if(.., |it| self.mirror.host.has(&it.to, None) == Ok(true)).collect();
            if free.is_empty() {
                break;
            }
            for it in free {
                if self.carry_out(&it)? {
                    emptied.insert(it.from);
                }
            }
        }
        for it in moves {
            self.report_left_behind(&it, "its name is taken there")?;
        }
        Ok(emptied)
    }

    /// A new folder may get the inode of one that was removed, so it must also look like that one.
    fn new_name_of(&self, from: &Path, before: &Stat) -> Option<PathBuf> {
        let (to, now) = self.moved_folders.arrived.get(&before.stamp.inode)?;
        let shares_a_name = self.mirror.known_names(from).any(|name| self.mirror.common_at(&to.join(name)).is_some());
        let is_same = shares_a_name || now.stamp.modified == before.stamp.modified;
        (is_same && self.mirror.knows_folder(to)).then(|| to.clone())
    }

    fn names_only_on_host(&mut self, folder: &Path) -> Vec<OsString> {
        // A folder that cannot be listed has been reported by the comparison.
        let names = self.mirror.host.list(folder).unwrap_or_default().into_iter().map(|(name, _)| name);
        let is_host_only =
            |path: PathBuf| self.mirror.host_only.contains(&path) && self.mirror.common_at(&path).is_none();
        names.filter(|name| is_host_only(folder.join(name))).collect()
    }

    /// False if it stays where it is.
    fn carry_out(&mut self, it: &Move) -> Result<bool> {
        let from = self.real(&it.from);
        let to = self.real(&it.to);
        let why = match self.context.policy.admit_move(&from, &to)? {
            Admission::Refused(why) => why,
            Admission::Granted | Admission::Applied => {
                let moved = Entry::at(&from).and_then(|source| source.move_to(&Entry::at(&to)?));
                let Err(error) = moved.on("move", &from) else {
                    // It need not be ignored under its new name.
                    self.mirror.dirty.add_parent_of(&it.to);
                    return Ok(true);
                };
                error.to_string()
            }
        };
        self.report_left_behind(it, &why)?;
        Ok(false)
    }

    fn report_left_behind(&mut self, it: &Move, why: &str) -> Result<()> {
        let path = self.real(&it.from);
        let why = format!("it cannot follow its folder to {}: {why}", it.to.display());
        let hold = Hold { path: &path, why: &why, advice: Advice::Restore, supersedes: None };
        self.context.policy.hold_back(hold, Arrival { stat: None, pieces: &mut std::iter::empty() })?;
        Ok(())
    }
}
