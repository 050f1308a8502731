//! Changing a protected path on the host. Commands are running, so no link is followed.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use rustix::fs::{self as at, AtFlags, Gid, Mode, OFlags, Uid};

use crate::os::identity::Ids;
use crate::os::no_follow::open_parent;
use crate::protocol::git::Change;
use crate::state;

/// Keeps the file itself, and so the mounts on it.
pub(super) fn write_in_place(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let (parent, name) = open_parent(path)?;
    let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(at::openat(&parent, name, flags, Mode::empty())?);
    let found = file.metadata()?;
    if !found.is_file() || found.nlink() > 1 {
        return Err(io::Error::other("it is no file, or has a second name"));
    }
    // What is added goes first, so that a full disk leaves the old content whole.
    let (head, tail) = content.split_at(content.len().min(found.len() as usize));
    file.write_all_at(tail, found.len()).inspect_err(|_| drop(file.set_len(found.len())))?;
    file.write_all_at(head, 0)?;
    file.set_len(content.len() as u64)?;
    if (mode ^ found.mode()) & 0o100 != 0 {
        let executable = if mode & 0o100 == 0 { 0 } else { (found.mode() & 0o444) >> 2 };
        at::fchmod(&file, Mode::from_raw_mode((found.mode() & 0o666 | executable) as _))?;
    }
    Ok(())
}

pub(super) fn apply(path: &Path, change: &Change) -> io::Result<()> {
    let (parent, name) = open_parent(path)?;
    let folder = at::fstat(&parent)?;
    // Nobody gets a right to it that they lack for its folder.
    let bounded = |mode: u32| {
        Mode::from_raw_mode(mode as _)
            & (Mode::from_raw_mode(folder.st_mode) | Mode::RWXU)
            & (Mode::RWXU | Mode::RWXG | Mode::RWXO)
    };
    let hand_over = |name: &OsStr| match Ids::current().uid {
        0 => at::chownat(
            &parent,
            name,
            Some(Uid::from_raw(folder.st_uid)),
            Some(Gid::from_raw(folder.st_gid)),
            AtFlags::SYMLINK_NOFOLLOW,
        ),
        _ => Ok(()),
    };
    match change {
        Change::Intend => Ok(()),
        Change::Write { content, mode } => replace(&parent, name, |draft| {
            let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
            let mut file = File::from(at::openat(&parent, draft, flags, Mode::RUSR)?);
            file.write_all(content)?;
            Ok(at::fchmod(&file, bounded(*mode)).and_then(|()| hand_over(draft))?)
        }),
        Change::Link(text) => {
            replace(&parent, name, |draft| Ok(at::symlinkat(text, &parent, draft).and_then(|()| hand_over(draft))?))
        }
        Change::Remove => Ok(at::unlinkat(&parent, name, AtFlags::empty())?),
        Change::MakeFolder { mode } => {
            Ok(at::mkdirat(&parent, name, bounded(*mode) | Mode::RWXU).and_then(|()| hand_over(name))?)
        }
        Change::RemoveFolder => Ok(at::unlinkat(&parent, name, AtFlags::REMOVEDIR)?),
    }
}

fn replace(parent: &OwnedFd, name: &OsStr, make: impl FnOnce(&OsStr) -> io::Result<()>) -> io::Result<()> {
    let draft = format!(".cofferdam-{}", state::random_id());
    let made = make(draft.as_ref()).and_then(|()| Ok(at::renameat(parent, &draft, parent, name)?));
    made.inspect_err(|_| _ = at::unlinkat(parent, &draft, AtFlags::empty()))
}
