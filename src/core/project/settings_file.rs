//! Editing a settings file of the user's, as `init` does.

use std::io::{self, Write};
use std::path::Path;

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::read_limited;
use cofferdam_os::portable::set_mode_of;
use cofferdam_os::stamp::FileStamp;
use cofferdam_os::write::{Entry, WriteError};
use cofferdam_policy::boundary::path::resolve;

/// Replaces the text `old`, which is None for a new file. The file keeps its mode and owner: root must not take a user's
/// file from them, nor leave its own in their project. A link is followed.
pub fn write(file: &Path, old: Option<&str>, new: &str) -> Result<()> {
    let real = resolve(file)?.real;
    let write = || {
        let entry = Entry::at_with_folders(&real)?;
        let expected = old.map(|old| stamp_of_text(&entry, &real, old)).transpose()?;
        let present = entry.status()?;
        let draft = entry.draft_file()?;
        draft.file()?.write_all(new.as_bytes())?;
        set_mode_of(draft.file()?, present.map_or(0o644, |it| it.mode & 0o777).into())?;
        draft.give(present.unwrap_or(entry.folder_status()?).owner)?;
        draft.put(expected)
    };
    write().map_err(io::Error::from).on("write", file)
}

/// Removes the file if it still has the text `old`.
pub fn remove(file: &Path, old: &str) -> Result<()> {
    let real = resolve(file)?.real;
    let remove = || {
        let entry = Entry::at(&real)?;
        entry.remove(stamp_of_text(&entry, &real, old)?)
    };
    remove().map_err(io::Error::from).on("remove", file)
}

/// The stamp of `entry`, which is at `path`, if it has this text.
fn stamp_of_text(entry: &Entry, path: &Path, text: &str) -> Result<FileStamp, WriteError> {
    let stamp = entry.stamp()?.ok_or(WriteError::Changed)?;
    match read_limited(path, text.len() as u64) {
        Ok(content) if content == text.as_bytes() => Ok(stamp),
        Err(error) if error.kind() != io::ErrorKind::FileTooLarge => Err(error.into()),
        Ok(_) | Err(_) => Err(WriteError::Changed),
    }
}
