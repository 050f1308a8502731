//! Removing all that a sandbox has left in a folder.

use std::path::Path;
use std::{fs, io};

use super::portable::set_mode;

/// Removes a tree in which a command may have left folders that it made read-only.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            let mut folders = vec![path.to_owned()];
            while let Some(folder) = folders.pop() {
                let _ = set_mode(&folder, 0o700);
                let entries = fs::read_dir(folder).into_iter().flatten().flatten();
                for entry in entries {
                    if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                        folders.push(entry.path());
                    }
                }
            }
            fs::remove_dir_all(path)
        }
        _ => Ok(()),
    }
}
