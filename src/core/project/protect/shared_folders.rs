//! Noticing that a path now names another folder than the one that the sandbox was given.

use std::path::{Path, PathBuf};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_os::disks::MountsIn;
use cofferdam_os::stamp::FileId;
use cofferdam_policy::boundary::Boundary;

use super::result::Outdated;

pub(super) struct SharedFolders {
    workspace: PathBuf,
    /// The project and the other folders that the user has allowed, as they were.
    granted: Vec<(PathBuf, Option<FileId>)>,
    mounts: MountsIn,
}

impl SharedFolders {
    pub(super) fn new(boundary: &Boundary, writable_places: Vec<PathBuf>) -> Result<Self> {
        let mut granted = Vec::new();
        for path in boundary.rules.chosen_grants() {
            if path.is_dir() {
                granted.push((path.to_owned(), FileId::of(path).on("look at", path)?));
            }
        }
        let mounts = MountsIn::new(writable_places).on("read", Path::new("the table of mounts"))?;
        Ok(Self { workspace: boundary.workspace.clone(), granted, mounts })
    }

    pub(super) fn outdated(&mut self) -> Option<Outdated> {
        let path = self.first_replaced()?;
        Some(if path == self.workspace { Outdated::Moved(path) } else { Outdated::Replaced(path) })
    }

    /// What cannot be looked at counts as replaced.
    fn first_replaced(&mut self) -> Option<PathBuf> {
        for (path, was) in &self.granted {
            if !FileId::of(path).is_ok_and(|now| now == *was) {
                return Some(path.clone());
            }
        }
        self.mounts.changed().unwrap_or_else(|_| Some(self.workspace.clone()))
    }
}
