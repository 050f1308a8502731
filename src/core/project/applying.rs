//! Making on the host the change to a protected path that git, or a copy, has asked for.

use std::io::{self, Write};
use std::path::Path;

use cofferdam_os::folder::Status;
use cofferdam_os::portable::{error_for, set_mode_of};
use cofferdam_os::stamp::FileStamp;
use cofferdam_os::write::Entry;
use cofferdam_protocol::git::Change;

/// Keeps the file itself, and so the mounts on it. `judged` is the file as it was when the change was allowed.
pub(super) fn write_in_place(path: &Path, judged: FileStamp, content: &[u8], mode: u32) -> io::Result<()> {
    let file = Entry::at(path)?.overwrite(judged, content)?;
    let present = u32::from(Status::of(&file)?.mode);
    if (mode ^ present) & 0o100 != 0 {
        let executable = if mode & 0o100 == 0 { 0 } else { (present & 0o444) >> 2 };
        set_mode_of(&file, present & 0o666 | executable)?;
    }
    Ok(())
}

/// `judged` is what was at `path` when the change was allowed, and None if nothing was.
pub(super) fn apply(path: &Path, judged: Option<FileStamp>, change: &Change) -> io::Result<()> {
    let entry = Entry::at(path)?;
    let folder = entry.folder_status()?;
    // Nobody gets a right to it that they lack for its folder.
    let bounded = |mode: u32| mode as u16 & (folder.mode | 0o700) & 0o777;
    match change {
        Change::Intend => {}
        Change::Write { content, mode } => {
            let draft = entry.draft_file()?;
            draft.file()?.write_all(content)?;
            set_mode_of(draft.file()?, bounded(*mode).into())?;
            draft.give(folder.owner)?;
            draft.put(judged)?;
        }
        Change::Link(text) => {
            let draft = entry.draft_link(text.as_ref())?;
            draft.give(folder.owner)?;
            draft.put(judged)?;
        }
        Change::Remove => entry.remove(judged.ok_or_else(|| error_for(libc::ENOENT))?)?,
        Change::MakeFolder { mode } => {
            entry.make_folder(bounded(*mode) | 0o700)?;
            entry.give(folder.owner)?;
        }
        Change::RemoveFolder => entry.remove_folder()?,
    }
    Ok(())
}
