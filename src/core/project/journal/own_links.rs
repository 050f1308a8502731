//! Recognising the hard links that journals keep to git's objects and to large files.

use std::path::{Path, PathBuf};

use cofferdam_base::error::Result;
use cofferdam_os::folder::Status;
use cofferdam_os::portable::{DetailsExt, symlink_details};

use super::place::Place;
use super::{held, objects};
use crate::state::State;

/// Every journal counts, since worktrees and nested checkouts each have one that links to the same files.
pub(in crate::project) struct OwnLinks<'a> {
    state: &'a State,
    /// None until they are needed.
    folders: Option<LinkFolders>,
}

struct LinkFolders {
    of_objects: Vec<PathBuf>,
    of_held_files: Vec<PathBuf>,
}

impl<'a> OwnLinks<'a> {
    pub(in crate::project) fn new(state: &'a State) -> Self {
        Self { state, folders: None }
    }

    /// How many of the names of the file at `path` are journals'.
    pub(in crate::project) fn count(&mut self, path: &Path, file: &Status) -> Result<u64> {
        let folders = match &mut self.folders {
            Some(folders) => folders,
            empty => {
                let places = Place::all(self.state)?;
                let of_held_files = places.iter().map(held::folder).filter(|folder| folder.exists()).collect();
                empty.insert(LinkFolders { of_objects: places.iter().map(objects::folder).collect(), of_held_files })
            }
        };
        Ok(match objects::name_of(path) {
            Some(name) => count_in(&mut folders.of_objects, &name, file),
            None if folders.of_held_files.is_empty() => 0,
            None => {
                let name = held::link_name(held::identity_of(path, file.stamp.inode));
                count_in(&mut folders.of_held_files, name.as_ref(), file)
            }
        })
    }
}

/// How many of `folders` have `file` under `name`.
fn count_in(folders: &mut [PathBuf], name: &Path, file: &Status) -> u64 {
    let mut count = 0;
    for index in 0..folders.len() {
        let kept = symlink_details(&folders[index].join(name));
        if kept.is_ok_and(|kept| kept.dev() == file.device && kept.ino() == file.stamp.inode) {
            // The next file is likely to be in the same journal.
            folders.swap(count, index);
            count += 1;
        }
        if count as u64 + 1 >= file.link_count {
            break;
        }
    }
    count as u64
}
