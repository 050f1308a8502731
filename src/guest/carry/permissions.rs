//! Getting into files and folders that are ours, but that their modes close to us.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use rustix::process::geteuid;

use crate::step::Step;

/// The modes that paths are to have once we are done with them. Dropping this sets them.
#[derive(Default)]
pub(super) struct FinalModes(BTreeMap<PathBuf, u32>);

impl FinalModes {
    /// Widens the mode of `path`, which is no link, if we own it and lack `needed`.
    pub(super) fn open_up(&mut self, path: &Path, needed: Access) -> io::Result<()> {
        if access(path, needed).is_ok() {
            return Ok(());
        }
        let found = fs::symlink_metadata(path)?;
        if found.uid() != geteuid().as_raw() {
            return Ok(());
        }
        let mode = found.mode() & 0o7777;
        fs::set_permissions(path, Permissions::from_mode(mode | 0o700))?;
        self.0.entry(path.to_owned()).or_insert(mode);
        Ok(())
    }

    pub(super) fn get(&self, path: &Path) -> Option<u32> {
        self.0.get(path).copied()
    }

    pub(super) fn set(&mut self, path: &Path, mode: u32) {
        self.0.insert(path.to_owned(), mode);
    }

    pub(super) fn forget(&mut self, path: &Path) {
        self.0.remove(path);
    }

    /// Children first, since a parent's mode may close the way to them.
    pub(super) fn apply(&mut self) -> io::Result<()> {
        while let Some((path, mode)) = self.0.pop_last() {
            fs::set_permissions(&path, Permissions::from_mode(mode))
                .step(format_args!("set the mode of {}", path.display()))?;
        }
        Ok(())
    }
}

impl Drop for FinalModes {
    fn drop(&mut self) {
        while self.apply().is_err() {}
    }
}
