//! Moving a file or a tree, also to another disk: whole, with its modes, owners and times, or not at all.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::Path;

use super::draft_name;
use super::entry::Entry;
use crate::absence::unless_absent;
use crate::erasing::remove_tree;
use crate::folder::OpenFolder;
use crate::identity::Ids;
use crate::names::SYSTEM;
use crate::portable::{OpenOptionsExt, copy_times, symlink};

/// Both paths are absolute. It replaces nothing at `to`, and makes the folders above that. On an error `from` is as it was.
pub fn move_tree(from: &Path, to: &Path) -> io::Result<()> {
    let destination = Entry::at_with_folders(to)?;
    let rename = || Entry::at(from)?.move_to(&destination);
    // There a file that is renamed keeps the access list and the label that a sandbox gave it. Only links need that way.
    if SYSTEM.is_windows() {
        return move_by_copy(from, to, &destination).or_else(|_| rename());
    }
    match rename() {
        // A folder that is read-only cannot be given a new parent.
        Err(error) if matches!(error.kind(), io::ErrorKind::CrossesDevices | io::ErrorKind::PermissionDenied) => {
            move_by_copy(from, to, &destination)
        }
        moved => moved,
    }
}

/// `destination` is the entry at `to`.
fn move_by_copy(from: &Path, to: &Path, destination: &Entry) -> io::Result<()> {
    let name = draft_name::unique();
    let draft = to.with_file_name(&name);
    if let Err(error) = copy_tree(from, &draft).and_then(|()| destination.sibling(&name).move_to(destination)) {
        remove(&draft)?;
        return Err(error);
    }
    // The copy is whole, so what cannot be removed of the original loses nothing.
    if let Err(error) = remove(from) {
        tracing::warn!(%error, from = %from.display(), "part of the original is left");
    }
    Ok(())
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    let mut pending = vec![(from.to_owned(), to.to_owned())];
    let mut copied = Vec::new();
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
            copy_file(&from, &to)?;
        } else {
            return Err(io::Error::other(format!("{} is no file, folder or link", from.display())));
        }
        copied.push((to, found));
    }
    // Children first, since making them changes their folder's time and needs its permission.
    for (path, original) in copied.iter().rev() {
        copy_metadata(path, original)?;
    }
    Ok(())
}

fn copy_file(from: &Path, to: &Path) -> io::Result<()> {
    let (folder, name) = from.parent().zip(from.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let (mut source, _) = OpenFolder::at(folder)?.file(name)?.ok_or(io::ErrorKind::NotFound)?;
    let mut copy = File::options().write(true).create_new(true).mode(0o600).open(to)?;
    io::copy(&mut source, &mut copy)?;
    copy.sync_all()
}

fn copy_metadata(path: &Path, original: &Metadata) -> io::Result<()> {
    if Ids::current().uid == 0 {
        Ids::owning(original).give(path)?;
    }
    if !original.is_symlink() {
        fs::set_permissions(path, original.permissions())?;
    }
    copy_times(path, original)
}

fn remove(path: &Path) -> io::Result<()> {
    match unless_absent(path.symlink_metadata())? {
        Some(found) if found.is_dir() => remove_tree(path),
        Some(_) => fs::remove_file(path),
        None => Ok(()),
    }
}
