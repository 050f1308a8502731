//! Taking a file from its name only if it is the expected one, with no gap in which a save could be lost.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;

use super::error::WriteError;
use super::open_files::{has_writer, open_to_ask};
use crate::folder::OpenFolder;
use crate::stamp::FileStamp;

/// What becomes of a file that another program has open for writing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OpenFiles {
    Leave,
    Replace,
}

/// A file or link that has been found to be the expected one.
pub(super) struct Checked<'a> {
    folder: &'a OpenFolder,
    name: &'a OsStr,
    expected: FileStamp,
    /// For asking whether it has a writer. None if that does not matter, or cannot be asked.
    file: Option<File>,
}

/// None if nothing has this name.
pub(super) fn stamp_in(folder: &OpenFolder, name: &OsStr) -> io::Result<Option<FileStamp>> {
    Ok(folder.status(name)?.map(|status| status.stamp))
}

fn holds(folder: &OpenFolder, name: &OsStr, expected: FileStamp) -> io::Result<bool> {
    Ok(stamp_in(folder, name)?.is_some_and(|now| now.shows_no_write_since(expected)))
}

impl<'a> Checked<'a> {
    pub(super) fn new(
        folder: &'a OpenFolder,
        name: &'a OsStr,
        expected: FileStamp,
        open_files: OpenFiles,
    ) -> Result<Self, WriteError> {
        let file = match open_files {
            // Windows could not delete a file that we hold open.
            OpenFiles::Leave if cfg!(unix) => open_to_ask(folder, name)?,
            OpenFiles::Leave | OpenFiles::Replace => None,
        };
        let checked = Self { folder, name, expected, file };
        checked.check_at(name)?;
        Ok(checked)
    }

    /// Writers are asked for first, since one that has gone by then shows in the stamp.
    fn check_at(&self, name: &OsStr) -> Result<(), WriteError> {
        let is_in_use = self.file.as_ref().is_some_and(has_writer);
        if !holds(self.folder, name, self.expected)? {
            Err(WriteError::Changed)
        } else if is_in_use {
            Err(WriteError::InUse)
        } else {
            Ok(())
        }
    }

    /// Puts `draft` in the file's place. Afterwards the name `draft` is free, or holds what may be deleted.
    pub(super) fn replace_with(self, draft: &OsStr) -> Result<(), WriteError> {
        let ours = stamp_in(self.folder, draft)?.ok_or(WriteError::Changed)?;
        match self.folder.exchange(draft, self.name) {
            Ok(()) => {}
            // On a disk that cannot swap, the first check is all that there is.
            Err(error) if error.kind() == io::ErrorKind::Unsupported => {
                return Ok(self.folder.rename_over(draft, self.name)?);
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(WriteError::Changed),
            Err(error) => return Err(error.into()),
        }
        let Err(objection) = self.check_at(draft) else { return Ok(()) };
        let is_ours = |name| holds(self.folder, name, ours).unwrap_or(false);
        if is_ours(self.name) && self.folder.exchange(draft, self.name).is_ok() && is_ours(draft) {
            return Err(objection);
        }
        Err(self.keep_beside(draft))
    }

    /// Removes the file by way of the free name `aside`.
    pub(super) fn remove_through(self, aside: &OsStr) -> Result<(), WriteError> {
        match self.folder.rename(self.name, self.folder, aside) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(WriteError::Changed),
            // A new name can take room, and removing must work on a full disk.
            Err(error) if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
                return Ok(self.folder.remove_file(self.name)?);
            }
            Err(error) => return Err(error.into()),
        }
        let removed = self.check_at(aside).and_then(|()| Ok(self.folder.remove_file(aside)?));
        if removed.is_err() && self.folder.rename(aside, self.folder, self.name).is_err() {
            return Err(self.keep_beside(aside));
        }
        removed
    }

    /// Gives someone's version, which has lost its place, a name that they will see and that nothing cleans up.
    fn keep_beside(&self, name: &OsStr) -> WriteError {
        let mut kept = OsString::from("kept");
        kept.push(super::draft_name::unique());
        match self.folder.rename(name, self.folder, &kept) {
            Ok(()) => WriteError::KeptBeside(kept),
            Err(_) => WriteError::KeptBeside(name.to_owned()),
        }
    }
}
