//! Removing all that a sandbox has left in a folder.

use std::io;
use std::path::Path;

#[cfg(unix)]
pub use unix::remove_tree;

/// Removes a tree in which a command may have left folders that it made read-only.
#[cfg(windows)]
pub fn remove_tree(path: &Path) -> io::Result<()> {
    // The standard library's removal does not recurse here, and ignores the read-only attribute.
    match std::fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        // Another program may have had a file open for a moment.
        Err(_) => std::fs::remove_dir_all(path),
        Ok(()) => Ok(()),
    }
}

#[cfg(unix)]
mod unix {
    use std::ffi::{OsStr, OsString};

    use super::{Path, io};
    use crate::absence::unless_absent;
    use crate::folder::{Kind, OpenFolder};

    /// The most folders that are open at once. A deeper one is moved to the top, and removed from there.
    const MAX_DEPTH: usize = 32;

    /// Removes a tree of any depth, whatever modes a command gave its folders. It follows no link in the tree.
    pub fn remove_tree(path: &Path) -> io::Result<()> {
        let Some(found) = unless_absent(path.symlink_metadata())? else { return Ok(()) };
        if !found.is_dir() {
            return std::fs::remove_file(path);
        }
        let top = match OpenFolder::at(path) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                crate::portable::set_mode(path, 0o700)?;
                OpenFolder::at(path)?
            }
            opened => opened?,
        };
        let _ = top.set_folder_mode(".".as_ref(), 0o700);
        let mut removal = Removal { top: &top, pending: top.names()?, moved: 0 };
        while let Some(name) = removal.pending.pop() {
            removal.remove(&top, &name, MAX_DEPTH)?;
        }
        unless_absent(std::fs::remove_dir(path))?;
        Ok(())
    }

    struct Removal<'a> {
        top: &'a OpenFolder,
        /// The entries of `top` that are still to be removed.
        pending: Vec<OsString>,
        moved: u64,
    }

    impl Removal<'_> {
        fn remove(&mut self, parent: &OpenFolder, name: &OsStr, depth_left: usize) -> io::Result<()> {
            // Most entries are files, so that is tried first.
            let Err(error) = parent.remove_file(name) else { return Ok(()) };
            let Some(status) = parent.status(name)? else { return Ok(()) };
            if status.kind != Kind::Folder {
                return Err(error);
            }
            if status.mode & 0o700 != 0o700 {
                // If the folder is another user's, the next step says so.
                let _ = parent.set_folder_mode(name, 0o700);
            }
            if depth_left == 0 {
                return self.move_to_top(parent, name);
            }
            let Some(folder) = parent.folder(name)? else { return Ok(()) };
            for entry in folder.names()? {
                self.remove(&folder, &entry, depth_left - 1)?;
            }
            unless_absent(parent.remove_folder(name))?;
            Ok(())
        }

        fn move_to_top(&mut self, parent: &OpenFolder, name: &OsStr) -> io::Result<()> {
            loop {
                self.moved += 1;
                let new_name = OsString::from(format!("deep-{}", self.moved));
                match parent.rename(name, self.top, &new_name) {
                    Ok(()) => {
                        self.pending.push(new_name);
                        return Ok(());
                    }
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                    Err(error) => return Err(error),
                }
            }
        }
    }
}
