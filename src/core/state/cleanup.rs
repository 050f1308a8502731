//! Removing the records of projects that are gone.
//!
//! A deleted project cannot be told from a moved one, or from one on a disk that is away. So nothing goes whose loss
//! would take work or protection with it: saved hosts, journals and the repositories' lists of commits stay.

use std::fs;
use std::path::Path;
use std::time::Duration;

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::{list, unless_absent};
use cofferdam_base::lock::FolderLock;
use cofferdam_base::state::{PATH_FILE, State, Subfolder, remove_tree};
use cofferdam_policy::settings::allowed;

use super::networked::{self, MARKER_PREFIX};

/// What has not been used for this long is removed, also from a project that still exists.
pub(crate) const MAX_UNUSED_AGE: Duration = Duration::from_secs(30 * 24 * 3600);

/// How long ago `path` was last written. None if that cannot be told.
pub(super) fn age(path: &Path) -> Option<Duration> {
    path.metadata().ok()?.modified().ok()?.elapsed().ok()
}

/// If the project is gone, removes its records, and also its folder unless a journal, a cache or saved hosts are left.
/// Returns whether it removed the folder.
pub(crate) fn remove_if_gone(state: &State, project: &Subfolder) -> Result<bool> {
    if !is_gone(project)? {
        return Ok(false);
    }
    let folder = project.path();
    let Some(_no_writer) = FolderLock::try_acquire(folder).on("lock", folder)? else { return Ok(false) };
    let mut is_needed = false;
    for (path, kind) in list(folder)? {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if kind.is_dir() {
            is_needed |= !is_empty(&path)?;
        } else if path == allowed::saved_file(project) {
            is_needed = true;
        } else if name != PATH_FILE && !is_lock_file(&path) {
            if let Some(identity) = name.strip_prefix(MARKER_PREFIX) {
                networked::shared_log(state).append(&[identity.to_owned()])?;
            }
            unless_absent(fs::remove_file(&path)).on("remove", &path)?;
        }
    }
    if !is_needed {
        remove_tree(folder).on("remove", folder)?;
    }
    Ok(!is_needed)
}

fn is_gone(project: &Subfolder) -> Result<bool> {
    match project.recorded_path()? {
        // Only absence counts: a folder above it may merely be closed to us.
        Some(path) => Ok(matches!(unless_absent(path.symlink_metadata()), Ok(None))),
        None => Ok(age(project.path()).is_some_and(|age| age > MAX_UNUSED_AGE)),
    }
}

fn is_empty(folder: &Path) -> Result<bool> {
    Ok(list(folder)?.iter().all(|(path, _)| is_lock_file(path)))
}

/// On Windows, this file holds the locks on the folders beside it.
fn is_lock_file(path: &Path) -> bool {
    path.ends_with(".locks")
}
