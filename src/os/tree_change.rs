//! Changing one side of a synchronised project, one whole file at a time. The guest compiles this module too.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use super::folder::{Kind, OpenFolder, Status};
use super::identity::Ids;
use super::portable::set_mode_of;
use super::tree::{DRAFT, LastFolder, Tree, is_settled_time, stat_in};
use crate::tree_model::{Action, Change, Done, Stat, Trouble};

const LOCK_ATTEMPTS: u32 = 20;
const LOCK_PAUSE: Duration = Duration::from_millis(10);
/// Each folder on the way is held open.
const MAX_DEPTH: usize = 500;

/// A path that is being changed. Dropping it takes away what was not put in place.
pub struct Edit {
    folder: Arc<OpenFolder>,
    /// The folder's mode, if we have had to make it writable.
    mode_to_restore: Option<u16>,
    name: OsString,
    change: Change,
    owner: Option<Ids>,
    draft: Option<OsString>,
    file: Option<File>,
}

impl Tree {
    /// Starts `change`. New files and folders are given to `owner`. After [`Action::Write`] the content comes next.
    pub fn begin(&self, change: Change, owner: Option<Ids>) -> Result<Edit, Trouble> {
        let (folder, name) = self.holding(&change.path, &mut LastFolder::default())?;
        let mode = Status::of(&*folder)?.mode;
        let made_writable = mode & 0o200 == 0 && folder.set_folder_mode(".".as_ref(), mode | 0o200).is_ok();
        let name = name.to_owned();
        let mode_to_restore = made_writable.then_some(mode);
        let mut edit = Edit { folder, mode_to_restore, name, change, owner, draft: None, file: None };
        if let Action::Write { .. } = edit.change.action {
            let draft = draft_name();
            edit.file = Some(edit.folder.create_file(&draft)?);
            edit.draft = Some(draft);
        }
        Ok(edit)
    }

    /// Like [`Self::begin`], for the guest's copy, which is lost anyway if the sandbox is cut off. So a new file is
    /// written under its own name, at half the cost. Git's own files must still appear whole.
    #[allow(dead_code, reason = "only the guest has a copy")]
    pub fn begin_in_copy(&self, change: Change, last: &mut LastFolder) -> Result<Edit, Trouble> {
        let is_gits = change.takes_gits_lock || change.path.iter().any(|step| step == "objects");
        if !matches!(change.action, Action::Write { .. }) || change.was.is_some() || is_gits {
            *last = LastFolder::default();
            return self.begin(change, None);
        }
        let (folder, name) = self.holding(&change.path, last)?;
        let Ok(file) = folder.create_file(name) else { return self.begin(change, None) };
        let name = name.to_owned();
        Ok(Edit {
            folder,
            mode_to_restore: None,
            draft: Some(name.clone()),
            name,
            change,
            owner: None,
            file: Some(file),
        })
    }
}

fn draft_name() -> OsString {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    format!("{DRAFT}{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed)).into()
}

fn set_mode_and_time(file: &File, mode: u16, modified: i64) -> io::Result<()> {
    set_mode_of(file, mode.into())?;
    file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_nanos(modified.max(0) as u64))
}

impl Edit {
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Trouble> {
        Ok(self.file.as_mut().ok_or(Trouble::Changed)?.write_all(bytes)?)
    }

    pub fn finish(mut self) -> Done {
        let name = self.name.clone();
        let was = self.change.was.clone();
        let mut written = None;
        match self.change.action.clone() {
            Action::Write { mode, modified } => {
                let file = self.file.take().ok_or(Trouble::Changed)?;
                set_mode_and_time(&file, mode, modified)?;
                written = Some(Status::of(&file)?);
                if self.change.takes_gits_lock {
                    self.take_lock()?;
                }
                self.put_in_place()?;
            }
            Action::Link(text) => {
                let draft = draft_name();
                self.folder.create_link(&draft, &text)?;
                self.draft = Some(draft);
                self.put_in_place()?;
            }
            Action::Adjust { mode, modified } => {
                self.check_unchanged()?;
                let (file, _) = self.folder.file_to_stamp(&name)?.ok_or(Trouble::Changed)?;
                set_mode_and_time(&file, mode, modified)?;
            }
            Action::Folder { mode } => {
                self.check_unchanged()?;
                if was.is_none() {
                    self.folder.create_folder(&name, 0o777)?;
                    if let Some(owner) = self.owner {
                        self.folder.try_chown(&name, owner)?;
                    }
                }
                // What it inherits, such as a shared group, stays.
                let special = self.folder.status(&name)?.map_or(0, |status| status.mode & 0o7000);
                self.folder.set_folder_mode(&name, mode | special)?;
            }
            Action::Remove { along } => {
                self.check_unchanged()?;
                if was.as_ref().is_some_and(Stat::is_folder) {
                    self.remove_folder(&along)?;
                } else {
                    self.folder.remove_file(&name)?;
                }
                return Ok(None);
            }
        }
        let mut stat = stat_in(&self.folder, &name)?.ok_or(Trouble::Changed)?;
        if let Some(ours) = written {
            // Any later write would replace the time that we have set.
            let is_ours = (ours.stamp.size, ours.stamp.modified) == (stat.stamp.size, stat.stamp.modified);
            stat.is_settled = is_ours && is_settled_time(stat.stamp.modified);
        }
        Ok(Some(stat))
    }

    /// Fails unless the path still holds what the change expects.
    fn check_unchanged(&self) -> Result<(), Trouble> {
        match (stat_in(&self.folder, &self.name)?, &self.change.was) {
            (None, None) => Ok(()),
            (Some(found), Some(was)) if found.looks_like(was) => Ok(()),
            _ => Err(Trouble::Changed),
        }
    }

    fn take_lock(&mut self) -> Result<(), Trouble> {
        let draft = self.draft.clone().ok_or(Trouble::Changed)?;
        let mut lock = self.name.clone();
        lock.push(".lock");
        for _ in 0..LOCK_ATTEMPTS {
            match self.folder.rename(&draft, &self.folder, &lock) {
                Ok(()) => {
                    self.draft = Some(lock);
                    return Ok(());
                }
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => std::thread::sleep(LOCK_PAUSE),
                Err(error) => return Err(error.into()),
            }
        }
        Err(Trouble::Locked)
    }

    fn put_in_place(&mut self) -> Result<(), Trouble> {
        if self.draft.take_if(|draft| *draft == self.name).is_some() {
            return Ok(());
        }
        let draft = self.draft.clone().ok_or(Trouble::Changed)?;
        let earlier = self.folder.status(&self.name)?;
        if let Some(owner) = self.owner {
            self.folder.try_chown(&draft, earlier.map_or(owner, |earlier| earlier.owner))?;
        }
        self.check_unchanged()?;
        match self.change.was {
            Some(_) => self.folder.rename_over(&draft, &self.name)?,
            None => self.folder.rename(&draft, &self.folder, &self.name)?,
        }
        self.draft = None;
        Ok(())
    }

    /// Removes the folder, after the entries `along` in it.
    fn remove_folder(&self, along: &[OsString]) -> Result<(), Trouble> {
        if !along.is_empty() {
            let inner = self.folder.folder(&self.name)?.ok_or(Trouble::Changed)?;
            for name in along {
                remove_recursively(&inner, name, MAX_DEPTH)?;
            }
        }
        Ok(self.folder.remove_folder(&self.name)?)
    }
}

fn remove_recursively(folder: &OpenFolder, name: &OsStr, depth_left: usize) -> io::Result<()> {
    if depth_left == 0 || folder.status(name)?.is_none_or(|status| status.kind != Kind::Folder) {
        return folder.remove_file(name);
    }
    folder.set_folder_mode(name, 0o700)?;
    if let Some(inner) = folder.folder(name)? {
        for name in inner.names()? {
            remove_recursively(&inner, &name, depth_left - 1)?;
        }
    }
    folder.remove_folder(name)
}

impl Drop for Edit {
    fn drop(&mut self) {
        if let Some(draft) = &self.draft {
            let _ = self.folder.remove_file(draft);
        }
        if let Some(mode) = self.mode_to_restore {
            let _ = self.folder.set_folder_mode(".".as_ref(), mode);
        }
    }
}
