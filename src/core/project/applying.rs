//! Changing a protected path on the host. Commands are running, so no link is followed.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::Path;

use cofferdam_os::folder::{OpenFolder, Status};
use cofferdam_os::identity::Ids;
use cofferdam_os::portable::{FileExt, set_mode_of};
use cofferdam_protocol::git::Change;

use crate::state;

/// Keeps the file itself, and so the mounts on it.
pub(super) fn write_in_place(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let (parent, name) = OpenFolder::holding(path)?;
    let Some((file, found)) = parent.file_to_write(name)?.filter(|(_, found)| !found.stamp.has_other_names) else {
        return Err(io::Error::other("it is no file, or has a second name"));
    };
    // What is added goes first, so that a full disk leaves the old content whole.
    let (head, tail) = content.split_at(content.len().min(found.stamp.size as usize));
    file.write_all_at(tail, found.stamp.size).inspect_err(|_| drop(file.set_len(found.stamp.size)))?;
    file.write_all_at(head, 0)?;
    file.set_len(content.len() as u64)?;
    let present = u32::from(found.mode);
    if (mode ^ present) & 0o100 != 0 {
        let executable = if mode & 0o100 == 0 { 0 } else { (present & 0o444) >> 2 };
        set_mode_of(&file, present & 0o666 | executable)?;
    }
    Ok(())
}

pub(super) fn apply(path: &Path, change: &Change) -> io::Result<()> {
    let (parent, name) = OpenFolder::holding(path)?;
    let folder = Status::of(&parent)?;
    // Nobody gets a right to it that they lack for its folder.
    let bounded = |mode: u32| mode as u16 & (folder.mode | 0o700) & 0o777;
    let hand_over = |name: &OsStr| if Ids::current().uid == 0 { parent.give(name, folder.owner) } else { Ok(()) };
    match change {
        Change::Intend => Ok(()),
        Change::Write { content, mode } => replace(&parent, name, |draft| {
            let mut file = parent.create_file(draft)?;
            file.write_all(content)?;
            set_mode_of(&file, bounded(*mode).into()).and_then(|()| hand_over(draft))
        }),
        Change::Link(text) => {
            replace(&parent, name, |draft| parent.create_link(draft, text.as_ref()).and_then(|()| hand_over(draft)))
        }
        Change::Remove if parent.status(name)?.is_none() => Err(cofferdam_os::portable::error_for(libc::ENOENT)),
        Change::Remove => parent.remove_file(name),
        Change::MakeFolder { mode } => {
            parent.create_folder(name, bounded(*mode) | 0o700).and_then(|()| hand_over(name))
        }
        Change::RemoveFolder => parent.remove_folder(name),
    }
}

fn replace(parent: &OpenFolder, name: &OsStr, make: impl FnOnce(&OsStr) -> io::Result<()>) -> io::Result<()> {
    let draft = format!(".cofferdam-{}", state::random_id());
    let made = make(draft.as_ref()).and_then(|()| parent.rename_over(draft.as_ref(), name));
    made.inspect_err(|_| _ = parent.remove_file(draft.as_ref()))
}
