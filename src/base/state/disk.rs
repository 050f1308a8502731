//! Writing and measuring Cofferdam's own files.

use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::path::Path;

use cofferdam_os::portable::{self, DetailsExt, DirBuilderExt, MetadataExt, OpenOptionsExt};

use crate::error::{IoContext, Result};
use crate::files::list;

pub fn private_folder(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).on("create", path)
}

/// Sets the mode outright: the caller's umask must not decide what a sandbox's user can read.
pub fn set_mode(path: &Path, mode: u32) -> Result<()> {
    portable::set_mode(path, mode).on("set the mode of", path)
}

/// Makes an empty file and its folder, unless it is there.
pub fn touch(path: &Path) -> Result<()> {
    if path.exists() {
        return Ok(());
    }
    if let Some(folder) = path.parent() {
        private_folder(folder)?;
    }
    File::create(path).on("create", path)?;
    Ok(())
}

/// Replaces `path` in one step, so that no reader sees half of it.
pub fn write_atomically(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let draft = path.with_added_extension(format!("{}.draft", random_id()));
    let write = || {
        let mut file = File::options().write(true).create_new(true).mode(mode).open(&draft)?;
        portable::set_mode_of(&file, mode)?;
        file.write_all(bytes)?;
        drop(file);
        fs::rename(&draft, path)
    };
    let written = write();
    if written.is_err() {
        let _ = fs::remove_file(&draft);
    }
    written.on("write", path)
}

/// The bytes of disk that a tree uses. A folder that cannot be listed could hold anything, so it gives `u64::MAX`.
pub fn size_of_tree(top: &Path) -> u64 {
    let mut pending = vec![top.to_owned()];
    let mut size = 0_u64;
    while let Some(folder) = pending.pop() {
        let Ok(entries) = list(&folder) else { return u64::MAX };
        for (path, kind) in entries {
            size += portable::symlink_details(&path).map_or(0, |found| found.blocks() * 512 / found.nlink().max(1));
            if kind.is_dir() {
                pending.push(path);
            }
        }
    }
    size
}

/// Twelve hex digits that no other process will choose.
pub fn random_id() -> String {
    use std::hash::{BuildHasher, RandomState};
    // The standard library keys each of these from the system's random source.
    format!("{:012x}", RandomState::new().hash_one(std::process::id()) >> 16)
}
