//! Carrying out one [`Change`] on one side of a synchronised project.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::entry::{Draft, Entry};
use super::error::WriteError;
use crate::folder::{OpenFolder, Status};
use crate::identity::Ids;
use crate::portable::set_mode_of;
use crate::stamp::FileStamp;
use crate::tree::{LastFolder, Tree, is_settled_time, stat_in};
use crate::tree_model::{Action, Change, Done, Stat, Trouble};

/// A path that is being changed. Dropping it takes away what was not put in place.
pub struct Edit {
    folder: Arc<OpenFolder>,
    name: OsString,
    entry: Entry,
    change: Change,
    /// Who gets what is new, if that is not to be ours.
    owner: Option<Ids>,
    draft: Option<Draft>,
    /// The folder's mode, if we have had to make it writable.
    mode_to_restore: Option<u16>,
}

impl From<WriteError> for Trouble {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::Changed => Self::Changed,
            WriteError::InUse => Self::InUse,
            WriteError::Locked => Self::Locked,
            WriteError::KeptBeside(_) => Self::Failed(error.to_string()),
            WriteError::Io(error) => error.into(),
        }
    }
}

impl Tree {
    /// Starts `change`. New files and folders are given to `owner`. After [`Action::Write`] the content comes next.
    pub fn begin(&self, change: Change, owner: Option<Ids>) -> Result<Edit, Trouble> {
        let mut edit = self.edit(change, &mut LastFolder::default())?;
        edit.owner = owner;
        edit.prepare()?;
        Ok(edit)
    }

    /// Like [`Self::begin`], for the guest's copy. That is lost anyway if the sandbox is cut off, so a new file is
    /// written under its own name. Git's own files must still appear whole.
    pub fn begin_in_copy(&self, change: Change, last: &mut LastFolder) -> Result<Edit, Trouble> {
        let is_gits = change.takes_gits_lock || change.path.iter().any(|step| step == "objects");
        let is_new_file = matches!(change.action, Action::Write { .. }) && change.was.is_none();
        let mut edit = self.edit(change, last)?;
        // The host's version is the user's word, whatever a job has open.
        edit.entry = edit.entry.clone().even_if_open(true);
        if is_new_file
            && !is_gits
            && let Ok(file) = edit.entry.new_file()
        {
            edit.draft = Some(file);
        } else {
            *last = LastFolder::default();
            edit.prepare()?;
        }
        Ok(edit)
    }

    fn edit(&self, change: Change, last: &mut LastFolder) -> Result<Edit, Trouble> {
        let (folder, name) = self.holding(&change.path, last)?;
        let entry = Entry::new(folder.clone(), name).under_gits_lock(change.takes_gits_lock);
        Ok(Edit { folder, name: name.to_owned(), entry, change, owner: None, draft: None, mode_to_restore: None })
    }
}

fn set_mode_and_time(file: &File, mode: u16, modified: i64) -> io::Result<()> {
    set_mode_of(file, mode.into())?;
    file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_nanos(modified.max(0) as u64))
}

impl Edit {
    fn prepare(&mut self) -> io::Result<()> {
        let mode = self.entry.folder_status()?.mode;
        if mode & 0o200 == 0 && self.entry.set_parents_mode(mode | 0o200).is_ok() {
            self.mode_to_restore = Some(mode);
        }
        if let Action::Write { .. } = self.change.action {
            self.draft = Some(self.entry.draft_file()?);
        }
        Ok(())
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Trouble> {
        let draft = self.draft.as_ref().ok_or(Trouble::Changed)?;
        Ok(draft.file()?.write_all(bytes)?)
    }

    pub fn finish(mut self) -> Done {
        let mut written = None;
        match self.change.action.clone() {
            Action::Write { mode, modified } => {
                let draft = self.draft.take().ok_or(Trouble::Changed)?;
                set_mode_and_time(draft.file()?, mode, modified)?;
                written = Some(Status::of(draft.file()?)?);
                self.put(draft)?;
            }
            Action::Link(text) => self.put(self.entry.draft_link(&text)?)?,
            Action::Adjust { mode, modified } => {
                let expected = self.expected()?.ok_or(Trouble::Changed)?;
                set_mode_and_time(&self.entry.open_to_adjust(expected)?, mode, modified)?;
            }
            Action::Folder { mode } => self.make_folder(mode)?,
            Action::Remove { along } => {
                self.remove(&along)?;
                return Ok(None);
            }
        }
        let mut stat = stat_in(&self.folder, &self.name)?.ok_or(Trouble::Changed)?;
        if let Some(ours) = written {
            // Any later write would replace the time that we have set.
            let is_ours = ours.stamp.shows_no_write_since(stat.stamp);
            stat.is_settled = is_ours && is_settled_time(stat.stamp.modified);
        }
        Ok(Some(stat))
    }

    /// The stamp of what the change is to replace. Fails unless that is still there.
    fn expected(&self) -> Result<Option<FileStamp>, Trouble> {
        let Some(was) = &self.change.was else { return Ok(None) };
        match stat_in(&self.folder, &self.name)? {
            Some(found) if found.looks_like(was) => Ok(Some(found.stamp)),
            Some(_) | None => Err(Trouble::Changed),
        }
    }

    fn put(&self, draft: Draft) -> Result<(), Trouble> {
        if let Some(owner) = self.owner {
            draft.give(self.entry.status()?.map_or(owner, |earlier| earlier.owner))?;
        }
        Ok(draft.put(self.expected()?)?)
    }

    fn make_folder(&self, mode: u16) -> Result<(), Trouble> {
        if self.expected()?.is_none() {
            self.entry.make_folder(0o777)?;
            if let Some(owner) = self.owner {
                self.entry.give(owner)?;
            }
        }
        // What it inherits, such as a shared group, stays.
        let special = self.entry.status()?.map_or(0, |status| status.mode & 0o7000);
        Ok(self.entry.set_folder_mode(mode | special)?)
    }

    /// A folder goes after the entries `along` in it.
    fn remove(&self, along: &[OsString]) -> Result<(), Trouble> {
        let Some(expected) = self.expected()? else {
            return if self.entry.status()?.is_none() { Ok(()) } else { Err(Trouble::Changed) };
        };
        if !self.change.was.as_ref().is_some_and(Stat::is_folder) {
            return Ok(self.entry.remove(expected)?);
        }
        for name in along {
            self.entry.discard_inner(name)?;
        }
        Ok(self.entry.remove_folder()?)
    }
}

impl Drop for Edit {
    fn drop(&mut self) {
        // Removing the draft needs the folder to be writable.
        self.draft = None;
        if let Some(mode) = self.mode_to_restore {
            let _ = self.entry.set_parents_mode(mode);
        }
    }
}
