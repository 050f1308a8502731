//! Every place that a sandbox has been allowed to write, so that nothing from there runs outside one.
//!
//! A place has a file under `writable/` in the state folder, by its path and by its identity, which
//! outlasts a rename. The file's time is when a sandbox was first allowed to write there.

use std::io;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use cofferdam_base::files::{digest, unless_absent, unless_out_of_reach};
use cofferdam_os::identity::Ids;
use cofferdam_os::names::{RealPath, SYSTEM};
use cofferdam_os::portable::{Details, MetadataExt, OsStrExt, details, error_for, symlink_details};
use cofferdam_os::stamp::{FileId, FileStamp};

pub const FOLDER: &str = "writable";
const MAX_LINKS: usize = 40;

pub struct WritablePlaces {
    folder: PathBuf,
    caller_uid: u32,
}

/// A place that a sandbox has been allowed to write, and the record that says so.
#[derive(Debug)]
pub struct WritablePlace {
    pub path: PathBuf,
    pub record: PathBuf,
}

/// A writable place at or above the current step of a path.
struct EnclosingPlace {
    place: WritablePlace,
    writable_since: SystemTime,
    /// Whether only root can write each step from the place down to the current one.
    is_root_only: bool,
}

impl WritablePlaces {
    pub fn new(state_folder: &Path, caller_uid: u32) -> Self {
        Self { folder: state_folder.join(FOLDER), caller_uid }
    }

    /// The names of the records for the real path `place`.
    pub fn records_of(&self, place: &Path, found: &Details) -> [PathBuf; 2] {
        [digest([place.as_os_str().as_bytes()])[..32].to_owned(), FileId::from(found).name()]
            .map(|name| self.folder.join(name))
    }

    /// The place through which a sandbox could have changed what `path` leads to, if there is one.
    pub fn could_have_changed(&self, path: &Path) -> io::Result<Option<WritablePlace>> {
        let mut above: Vec<EnclosingPlace> = Vec::new();
        let mut real = PathBuf::new();
        let mut rest = path.to_owned();
        let mut links = 0;
        while let Some(name) = rest.components().next() {
            let after = rest.components().skip(1).collect::<PathBuf>();
            // A drive is no folder without the root that follows it.
            let is_drive = matches!(name, Component::Prefix(_));
            if name == Component::ParentDir {
                real.pop();
            } else {
                real.push(name);
            }
            rest = after;
            if is_drive {
                continue;
            }
            above.retain(|enclosing| real.starts_with(&enclosing.place.path));
            let Some(found) = unless_absent(symlink_details(&real))? else { return Ok(None) };
            let is_root_only = self.caller_uid != 0
                && Ids::owning(&found).uid == 0
                && (found.is_symlink() || found.mode() & 0o022 == 0);
            for record in self.records_of(&real, &found) {
                if let Some(metadata) = unless_out_of_reach(record.metadata())? {
                    let place = WritablePlace { path: real.clone(), record };
                    above.push(EnclosingPlace { place, writable_since: metadata.modified()?, is_root_only: true });
                }
            }
            // What root alone can write stays root's, whatever was granted.
            for enclosing in &mut above {
                enclosing.is_root_only &= is_root_only;
            }
            let is_changed = |enclosing: &EnclosingPlace| {
                // A place's own folder changes with every file that is made in it, which says nothing of the others.
                let is_own_folder = enclosing.place.path == real && found.is_dir();
                // On Windows a command can set a file's change time back.
                let is_newer = SYSTEM.is_windows() || FileStamp::from(&found).changed() >= enclosing.writable_since;
                !enclosing.is_root_only && !is_own_folder && is_newer
            };
            if let Some(index) = above.iter().position(is_changed) {
                return Ok(Some(above.swap_remove(index).place));
            }
            if found.is_symlink() {
                links += 1;
                if links > MAX_LINKS {
                    return Err(error_for(libc::ELOOP));
                }
                rest = real.read_link()?.join(rest);
                real.pop();
            }
        }
        Ok(None)
    }

    /// When a sandbox was first allowed to write the real path `place` itself.
    pub fn since(&self, place: &Path) -> io::Result<Option<SystemTime>> {
        let [_, by_identity] = self.records_of(place, &details(place)?);
        unless_out_of_reach(by_identity.metadata())?.map(|record| record.modified()).transpose()
    }

    /// Whether the real path `path` is in a place that a sandbox could write, changed or not.
    pub fn hold(&self, path: &Path) -> io::Result<bool> {
        for folder in path.ancestors() {
            let Some(found) = unless_absent(symlink_details(folder))? else { continue };
            for record in self.records_of(folder, &found) {
                if unless_out_of_reach(record.metadata())?.is_some() {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// As [`Self::could_have_changed`], for a folder on `PATH` and every program in it.
    pub(super) fn could_have_changed_in(&self, folder: &Path) -> io::Result<bool> {
        if self.could_have_changed(folder)?.is_some() {
            return Ok(true);
        }
        let Some(real) = unless_absent(folder.real())? else { return self.hold(folder) };
        if self.hold(&real)? {
            for entry in real.read_dir()? {
                if self.could_have_changed(&entry?.path())?.is_some() {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
