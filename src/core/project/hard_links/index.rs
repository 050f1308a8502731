//! Each folder of a project as it was last listed, with its files that have several names.
//!
//! The stored index is only a cache. Each record holds for as long as its folder has the same stamp.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::read_limited;
use cofferdam_base::state::Subfolder;
use cofferdam_os::stamp::FileStamp;
use serde::{Deserialize, Serialize};

use crate::state;

const NAME: &str = "hard-links-1";
/// A longer file is not read, so that every session walks the project. That takes about two million folders.
const MAX_FILE: u64 = 256 << 20;
/// Listing fewer entries than this again is cheaper than storing the index.
const WORTH_SAVING: usize = 500;

#[derive(Default)]
pub(super) struct Index {
    /// By real path.
    folders: BTreeMap<PathBuf, Record>,
    /// How many entries are in the folders whose records are newer than the stored ones.
    unsaved_entries: usize,
}

/// The default is for a folder that has not been listed. Its stamp is no folder's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) stamp: FileStamp,
    pub(super) entries: usize,
    pub(super) links: Vec<Link>,
}

/// One name of a file that has several.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Link {
    pub(super) name: OsString,
    pub(super) device: u64,
    pub(super) inode: u64,
    /// How many names the file has, apart from Cofferdam's own.
    pub(super) names: u64,
    pub(super) size: u64,
    pub(super) owner: u32,
    pub(super) mode: u16,
}

#[derive(Debug, PartialEq)]
pub(super) struct LinkedFile {
    pub(super) path: PathBuf,
    pub(super) size: u64,
}

impl Index {
    /// Empty if there is none that can be read.
    pub(super) fn load(project: &Subfolder) -> Self {
        let bytes = read_limited(&project.path().join(NAME), MAX_FILE).unwrap_or_default();
        let records: Vec<(OsString, Record)> = postcard::from_bytes(&bytes).unwrap_or_default();
        let folders = records.into_iter().map(|(folder, record)| (folder.into(), record)).collect();
        Self { folders, unsaved_entries: 0 }
    }

    pub(super) fn save_if_worthwhile(&mut self, project: &Subfolder) {
        if self.unsaved_entries < WORTH_SAVING {
            return;
        }
        self.unsaved_entries = 0;
        if let Err(error) = self.save(project) {
            tracing::debug!(%error, "the next session searches for hard links again");
        }
    }

    fn save(&self, project: &Subfolder) -> Result<()> {
        let file = project.path().join(NAME);
        let records: Vec<_> = self.folders.iter().map(|(folder, record)| (folder.as_os_str(), record)).collect();
        let bytes = postcard::to_stdvec(&records).map_err(std::io::Error::other).on("write", &file)?;
        project.create()?;
        state::write_atomically(&file, &bytes, 0o600)
    }

    pub(super) fn get(&self, folder: &Path) -> Option<&Record> {
        self.folders.get(folder)
    }

    /// Parents first.
    pub(super) fn all(&self) -> impl Iterator<Item = (&PathBuf, &Record)> {
        self.folders.iter()
    }

    /// The records of `folder` and of all folders in it, parents first.
    pub(super) fn within<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a Record)> {
        let from_there = self.folders.range::<Path, _>((Bound::Included(folder), Bound::Unbounded));
        from_there.take_while(move |(path, _)| path.starts_with(folder))
    }

    pub(super) fn set(&mut self, folder: &Path, record: Record) {
        if self.get(folder) != Some(&record) {
            self.unsaved_entries += record.entries;
            self.folders.insert(folder.to_owned(), record);
        }
    }

    /// Also removes the records of all folders in it.
    pub(super) fn remove(&mut self, folder: &Path) {
        let gone: Vec<_> = self.within(folder).map(|(path, _)| path.clone()).collect();
        for path in gone {
            self.folders.remove(&path);
            self.unsaved_entries += 1;
        }
    }

    /// Takes out `files`, which have got their own copies.
    pub(super) fn forget(&mut self, files: &[LinkedFile]) {
        // From the end, so that little has to move.
        for file in files.iter().rev() {
            if let Some(record) = file.path.parent().and_then(|folder| self.folders.get_mut(folder)) {
                // A folder's links are sorted by name.
                let name = file.path.file_name().unwrap_or_default();
                if let Ok(place) = record.links.binary_search_by(|link| link.name.as_os_str().cmp(name)) {
                    record.links.remove(place);
                }
            }
        }
    }

    /// The files that have more names than those which commands `can_change`, under each of the latter.
    pub(super) fn linked_from_outside(&self, can_change: impl Fn(&Path, &Link) -> bool) -> Vec<LinkedFile> {
        let mut inside = Vec::new();
        let mut names_inside = HashMap::<_, u64>::new();
        for (folder, record) in &self.folders {
            for link in &record.links {
                let path = folder.join(&link.name);
                if can_change(&path, link) {
                    *names_inside.entry((link.device, link.inode)).or_default() += 1;
                    inside.push((path, link));
                }
            }
        }
        inside.retain(|(_, link)| names_inside[&(link.device, link.inode)] < link.names);
        inside.into_iter().map(|(path, link)| LinkedFile { path, size: link.size }).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn link(name: &str, inode: u64, names: u64) -> Link {
        Link { name: name.into(), device: 1, inode, names, size: 0, owner: 0, mode: 0 }
    }

    #[test]
    fn a_file_is_linked_from_outside_unless_commands_can_change_all_its_names() {
        let mut index = Index::default();
        let top = vec![link("inside", 1, 2), link("mixed", 2, 3), link("outside", 3, 2), link("twin", 4, 2)];
        let inner = vec![link("inside", 1, 2), link("mixed", 2, 3), link("protected", 4, 2)];
        index.set(Path::new("/p"), Record { links: top, ..Record::default() });
        index.set(Path::new("/p/a"), Record { links: inner, ..Record::default() });

        let found = index.linked_from_outside(|path, _| !path.ends_with("protected"));
        let paths: Vec<_> = found.iter().map(|file| file.path.as_path()).collect();
        assert_eq!(paths, ["/p/mixed", "/p/outside", "/p/twin", "/p/a/mixed"].map(Path::new));

        index.forget(&found);
        assert_eq!(index.linked_from_outside(|path, _| !path.ends_with("protected")), []);
    }
}
