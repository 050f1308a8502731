//! Recognising the hard links that journals keep to git's objects.

use std::path::{Path, PathBuf};

use cofferdam_base::error::Result;
use cofferdam_os::folder::Status;
use cofferdam_os::portable::{DetailsExt, symlink_details};

use super::objects;
use super::place::Place;
use crate::state::State;

/// Every journal counts, since worktrees and nested checkouts each have one that links to the same objects.
pub(in crate::project) struct ObjectLinks<'a> {
    state: &'a State,
    /// Each journal's folder of objects, once one has been needed.
    folders: Option<Vec<PathBuf>>,
}

impl<'a> ObjectLinks<'a> {
    pub(in crate::project) fn new(state: &'a State) -> Self {
        Self { state, folders: None }
    }

    /// How many of the names of the file at `path` are journals'.
    pub(in crate::project) fn count(&mut self, path: &Path, file: &Status) -> Result<u64> {
        let Some(name) = objects::name_of(path) else { return Ok(0) };
        let folders = match &mut self.folders {
            Some(folders) => folders,
            empty => empty.insert(Place::all(self.state)?.iter().map(objects::folder).collect()),
        };
        let mut count = 0;
        for index in 0..folders.len() {
            let kept = symlink_details(&folders[index].join(&name));
            if kept.is_ok_and(|kept| kept.dev() == file.device && kept.ino() == file.stamp.inode) {
                // The next object is likely to be in the same journal.
                folders.swap(count, index);
                count += 1;
            }
            if count as u64 + 1 >= file.link_count {
                break;
            }
        }
        Ok(count as u64)
    }
}
