//! Who may do what with a file.

use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use rustix::io::Errno;

use super::portable::MetadataExt;

pub fn denies_reading(path: &Path) -> bool {
    access(path, Access::READ_OK) == Err(Errno::ACCESS)
}

pub fn denies_entering(folder: &Path) -> bool {
    access(folder, Access::EXEC_OK) == Err(Errno::ACCESS)
}

/// Whether reading or entering is denied.
pub fn denies_searching(folder: &Path) -> bool {
    access(folder, Access::READ_OK | Access::EXEC_OK) == Err(Errno::ACCESS)
}

/// The program of this name in `folder`, if there is one that we may run.
pub fn program_in(folder: &Path, name: &str) -> Option<PathBuf> {
    Some(folder.join(name)).filter(|file| file.is_file() && access(file, Access::EXEC_OK).is_ok())
}

/// Whether nobody but an administrator can change it.
pub fn is_administrators_alone(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.uid() == 0 && found.mode() & 0o022 == 0)
}

/// Whether the folder is this user's. Its mode already keeps other users out.
pub fn claim(folder: &Path, uid: u32) -> io::Result<bool> {
    Ok(folder.metadata()?.uid() == uid)
}

fn only_on_windows<T>() -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "only Windows has access lists"))
}

pub fn user() -> io::Result<String> {
    only_on_windows()
}

pub fn access_list(_: &Path) -> io::Result<String> {
    only_on_windows()
}

pub fn set_access_list(_: &Path, _: &str, _is_inherited: bool) -> io::Result<()> {
    only_on_windows()
}

pub fn label(_: &Path) -> io::Result<String> {
    only_on_windows()
}

pub fn set_label(_: &Path, _: &str) -> io::Result<()> {
    only_on_windows()
}
