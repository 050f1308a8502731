//! Reaching files without following links, which a running command could point at any file of the user's.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self as at, Mode, OFlags};
use rustix::io::Errno;

pub(crate) fn open_folder(parent: impl std::os::fd::AsFd, name: &OsStr) -> Result<OwnedFd, Errno> {
    at::openat(parent, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

/// The folder that holds the absolute `path`, and its name there.
pub(crate) fn open_parent(path: &Path) -> Result<(OwnedFd, &OsStr), Errno> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    let root = open_folder(at::CWD, OsStr::new("/"))?;
    Ok((parent.iter().skip(1).try_fold(root, open_folder)?, name))
}
