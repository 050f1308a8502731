//! Moving a file or a tree to another disk: whole, with its modes, owners and times, or not at all.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::Path;

use cofferdam_os::folder::OpenFolder;
use cofferdam_os::identity::Ids;
use cofferdam_os::names::SYSTEM;
use cofferdam_os::portable::{OpenOptionsExt, copy_times, symlink};

use crate::state;

/// Nothing may be at `to`. On an error `from` is as it was, and nothing is at `to`.
pub(super) fn move_whole(from: &Path, to: &Path) -> io::Result<()> {
    // There a file that is renamed keeps the access list and the label that a sandbox gave it. Only links need that way.
    if SYSTEM.is_windows() {
        return move_by_copy(from, to).or_else(|_| fs::rename(from, to));
    }
    match fs::rename(from, to) {
        // A folder that is read-only cannot be given a new parent.
        Err(error) if matches!(error.kind(), io::ErrorKind::CrossesDevices | io::ErrorKind::PermissionDenied) => {
            move_by_copy(from, to)
        }
        moved => moved,
    }
}

fn move_by_copy(from: &Path, to: &Path) -> io::Result<()> {
    let draft = to.with_file_name(format!(".cofferdam-{}", state::random_id()));
    if let Err(error) = copy_tree(from, &draft).and_then(|()| fs::rename(&draft, to)) {
        return remove(&draft).and(Err(error));
    }
    // The copy is whole, so what cannot be removed of the original loses nothing.
    if let Err(error) = remove(from) {
        tracing::warn!(%error, from = %from.display(), "part of the original is left");
    }
    Ok(())
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    let (mut pending, mut copied) = (vec![(from.to_owned(), to.to_owned())], Vec::new());
    while let Some((from, to)) = pending.pop() {
        let found = from.symlink_metadata()?;
        if found.is_dir() {
            fs::create_dir(&to)?;
            for entry in fs::read_dir(from)? {
                let entry = entry?;
                pending.push((entry.path(), to.join(entry.file_name())));
            }
        } else if found.is_symlink() {
            symlink(from.read_link()?, &to)?;
        } else if found.is_file() {
            let (folder, name) = from.parent().zip(from.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
            let (mut source, _) = OpenFolder::at(folder)?.file(name)?.ok_or(io::ErrorKind::NotFound)?;
            let mut copy = File::options().write(true).create_new(true).mode(0o600).open(&to)?;
            io::copy(&mut source, &mut copy)?;
            copy.sync_all()?;
        } else {
            return Err(io::Error::other(format!("{} is no file, folder or link", from.display())));
        }
        copied.push((to, found));
    }
    // Children first, since making them changes their folder's time and needs its permission.
    copied.iter().rev().try_for_each(|(path, original)| take_on(path, original))
}

fn take_on(path: &Path, original: &Metadata) -> io::Result<()> {
    if Ids::current().uid == 0 {
        Ids::owning(original).give(path)?;
    }
    if !original.is_symlink() {
        fs::set_permissions(path, original.permissions())?;
    }
    copy_times(path, original)
}

fn remove(path: &Path) -> io::Result<()> {
    match cofferdam_base::files::unless_absent(path.symlink_metadata())? {
        Some(found) if found.is_dir() => state::remove_tree(path),
        Some(_) => fs::remove_file(path),
        None => Ok(()),
    }
}
