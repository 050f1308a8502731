//! Measuring how much of the disk some folders take.

use std::collections::HashSet;
use std::path::PathBuf;

use cofferdam_base::files::list;
use cofferdam_os::disks::{DiskSpace, space_at};
use cofferdam_os::portable::{DetailsExt, MetadataExt, symlink_details};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Usage {
    pub(super) bytes: u64,
    /// The folders that could not be listed, and may hold anything.
    pub(super) closed_folders: usize,
    /// What was free on each of the disks just before, added up.
    pub(super) free: u64,
}

impl Usage {
    /// A file with several names counts once. This blocks.
    pub(super) fn of(folders: &[PathBuf]) -> Self {
        let mut usage = Self::default();
        let mut linked = HashSet::new();
        let mut pending = folders.to_vec();
        while let Some(folder) = pending.pop() {
            let Ok(entries) = list(&folder) else {
                usage.closed_folders += 1;
                continue;
            };
            for (path, kind) in entries {
                let Ok(found) = symlink_details(&path) else { continue };
                if kind.is_dir() || found.nlink() == 1 || linked.insert((found.dev(), found.ino())) {
                    usage.bytes += found.blocks() * 512;
                }
                if kind.is_dir() {
                    pending.push(path);
                }
            }
        }
        usage
    }

    /// What has been added since `earlier`. If more is closed than was then, all that the disks have lost counts.
    pub(super) fn growth_since(self, earlier: Self) -> u64 {
        let seen = self.bytes.saturating_sub(earlier.bytes);
        if self.closed_folders > earlier.closed_folders {
            seen.max(earlier.free.saturating_sub(self.free))
        } else {
            seen
        }
    }
}

/// One folder on each of the disks that `folders` are on, with that disk's space. This blocks.
pub(super) fn disks_of(folders: &[PathBuf]) -> Vec<(PathBuf, DiskSpace)> {
    let mut devices = HashSet::new();
    let mut disks = Vec::new();
    for folder in folders {
        if symlink_details(folder).is_ok_and(|found| devices.insert(found.dev()))
            && let Ok(space) = space_at(folder)
            && space.total > 0
        {
            disks.push((folder.clone(), space));
        }
    }
    disks
}
