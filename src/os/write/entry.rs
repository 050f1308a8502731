//! Changing one name in one folder.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::draft_name;
use super::error::WriteError;
use super::swap::{Checked, OpenFiles, stamp_in};
use crate::folder::{Kind, OpenFolder, Status};
use crate::identity::Ids;
use crate::portable::FileExt;
use crate::stamp::FileStamp;

const LOCK_ATTEMPTS: u32 = 20;
const LOCK_PAUSE: Duration = Duration::from_millis(10);
/// Of a tree that is discarded. Each folder on the way is held open.
const MAX_DEPTH: usize = 500;

/// A name in an open folder, whether or not anything has it.
#[derive(Clone)]
pub struct Entry {
    folder: Arc<OpenFolder>,
    name: OsString,
    open_files: OpenFiles,
    takes_gits_lock: bool,
    /// None for a new name each time.
    draft_name: Option<OsString>,
}

/// A new file or link for an [`Entry`], under another name. Dropping it removes it.
pub struct Draft {
    entry: Entry,
    /// None once nothing of ours is under it.
    name: Option<OsString>,
    file: Option<File>,
}

impl Entry {
    pub fn new(folder: Arc<OpenFolder>, name: &OsStr) -> Self {
        Self { folder, name: name.to_owned(), open_files: OpenFiles::Leave, takes_gits_lock: false, draft_name: None }
    }

    /// The entry at an absolute path. A link on the way is an error.
    pub fn at(path: &Path) -> io::Result<Self> {
        let (folder, name) = OpenFolder::holding(path)?;
        Ok(Self::new(Arc::new(folder), name))
    }

    /// As [`Self::at`], and makes the folders on the way that are missing.
    pub fn at_with_folders(path: &Path) -> io::Result<Self> {
        match Self::at(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            found => return found,
        }
        let parent = Self::at_with_folders(path.parent().ok_or(io::ErrorKind::NotFound)?)?;
        parent.make_folder(0o777)?;
        parent.give(parent.folder_status()?.owner)?;
        Self::at(path)
    }

    /// The caller's consent to replacing or removing a file that another program has open.
    pub fn even_if_open(mut self, has_consent: bool) -> Self {
        self.open_files = if has_consent { OpenFiles::Replace } else { OpenFiles::Leave };
        self
    }

    /// Whether to hold `NAME.lock` while the file changes, as git does.
    pub fn under_gits_lock(mut self, takes_gits_lock: bool) -> Self {
        self.takes_gits_lock = takes_gits_lock;
        self
    }

    /// For a caller that removes this draft after a kill.
    pub fn with_draft_name(mut self, name: OsString) -> Self {
        self.draft_name = Some(name);
        self
    }

    pub fn status(&self) -> io::Result<Option<Status>> {
        self.folder.status(&self.name)
    }

    /// None if nothing is there.
    pub fn stamp(&self) -> io::Result<Option<FileStamp>> {
        stamp_in(&self.folder, &self.name)
    }

    /// For reading. None if no regular file is there.
    pub(super) fn open_file(&self) -> io::Result<Option<(File, Status)>> {
        self.folder.file(&self.name)
    }

    /// The status of the folder that the entry is in.
    pub fn folder_status(&self) -> io::Result<Status> {
        Status::of(&*self.folder)
    }

    fn next_draft_name(&self) -> OsString {
        self.draft_name.clone().unwrap_or_else(draft_name::unique)
    }

    /// An empty file that only we can read until it gets its mode.
    pub fn draft_file(&self) -> io::Result<Draft> {
        let name = self.next_draft_name();
        let file = self.folder.create_file(&name)?;
        Ok(Draft { entry: self.clone(), name: Some(name), file: Some(file) })
    }

    /// An empty file under the entry's own name, which must be free. It costs half as much as a draft, and a kill leaves
    /// it half written, so it suits only a folder that would not outlast that kill.
    pub(super) fn new_file(&self) -> io::Result<Draft> {
        let file = self.folder.create_file(&self.name)?;
        Ok(Draft { entry: self.clone(), name: Some(self.name.clone()), file: Some(file) })
    }

    pub fn draft_link(&self, text: &OsStr) -> io::Result<Draft> {
        let name = self.next_draft_name();
        self.folder.create_link(&name, text)?;
        Ok(Draft { entry: self.clone(), name: Some(name), file: None })
    }

    /// A second name for the file `source`.
    pub fn draft_hard_link(&self, source: &Path) -> io::Result<Draft> {
        let name = self.next_draft_name();
        let file = File::open(source)?;
        self.folder.link_in(source, &name)?;
        Ok(Draft { entry: self.clone(), name: Some(name), file: Some(file) })
    }

    /// Removes what a killed caller left under the name that it gave to [`Self::with_draft_name`].
    pub fn remove_left_draft(&self) -> io::Result<()> {
        self.folder.remove_file(&self.next_draft_name())
    }

    /// Removes a file or a link.
    pub fn remove(&self, expected: FileStamp) -> Result<(), WriteError> {
        let _lock = self.lock()?;
        self.check(expected)?.remove_through(&self.next_draft_name())
    }

    fn check(&self, expected: FileStamp) -> Result<Checked<'_>, WriteError> {
        Checked::new(&self.folder, &self.name, expected, self.open_files)
    }

    /// Takes git's lock if the entry needs it, until the result is dropped.
    fn lock(&self) -> Result<Option<Draft>, WriteError> {
        if !self.takes_gits_lock {
            return Ok(None);
        }
        let mut name = self.name.clone();
        name.push(".lock");
        for _ in 0..LOCK_ATTEMPTS {
            match self.folder.create_file(&name) {
                Ok(_) => return Ok(Some(Draft { entry: self.clone(), name: Some(name), file: None })),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => std::thread::sleep(LOCK_PAUSE),
                Err(error) => return Err(error.into()),
            }
        }
        Err(WriteError::Locked)
    }

    /// The file itself, for a change that must keep it, and so the mounts on it.
    fn open_in_place(&self, expected: FileStamp) -> Result<(File, Status), WriteError> {
        let (file, status) = self.folder.file_to_write(&self.name)?.ok_or(WriteError::Changed)?;
        if !status.stamp.shows_no_write_since(expected) {
            return Err(WriteError::Changed);
        }
        Ok((file, status))
    }

    /// Gives the file new content in place, and returns it.
    pub fn overwrite(&self, expected: FileStamp, content: &[u8]) -> Result<File, WriteError> {
        let (file, status) = self.open_in_place(expected)?;
        if status.stamp.has_other_names {
            return Err(io::Error::other("it has a second name").into());
        }
        // What is added goes first, so that a full disk leaves the old content whole.
        let (head, tail) = content.split_at(content.len().min(status.stamp.size as usize));
        if let Err(error) = file.write_all_at(tail, status.stamp.size) {
            let _ = file.set_len(status.stamp.size);
            return Err(error.into());
        }
        file.write_all_at(head, 0)?;
        file.set_len(content.len() as u64)?;
        Ok(file)
    }

    /// Cuts off what has been added to the file since it had this length.
    pub fn truncate(&self, expected: FileStamp, length: u64) -> Result<(), WriteError> {
        let (file, _) = self.open_in_place(expected)?;
        Ok(file.set_len(length)?)
    }

    /// The file, for setting its mode and times.
    pub fn open_to_adjust(&self, expected: FileStamp) -> Result<File, WriteError> {
        match self.folder.file_to_stamp(&self.name)? {
            Some((file, status)) if status.stamp.shows_no_write_since(expected) => Ok(file),
            Some(_) | None => Err(WriteError::Changed),
        }
    }

    /// Gives whatever is here the name of `destination`, which must be free. So nothing is lost.
    pub fn move_to(&self, destination: &Self) -> io::Result<()> {
        self.folder.rename(&self.name, &destination.folder, &destination.name)
    }

    /// The entry `name` in the same folder.
    pub fn sibling(&self, name: &OsStr) -> Self {
        Self::new(self.folder.clone(), name)
    }

    /// With what the caller's umask leaves of `mode`. The name must be free.
    pub fn make_folder(&self, mode: u16) -> io::Result<()> {
        self.folder.create_folder(&self.name, mode)
    }

    pub fn set_folder_mode(&self, mode: u16) -> io::Result<()> {
        self.folder.set_folder_mode(&self.name, mode)
    }

    /// Sets the mode of the folder that the entry is in.
    pub fn set_parents_mode(&self, mode: u16) -> io::Result<()> {
        self.folder.set_folder_mode(".".as_ref(), mode)
    }

    /// Removes an empty folder.
    pub fn remove_folder(&self) -> io::Result<()> {
        self.folder.remove_folder(&self.name)
    }

    /// Removes the entry `name` of this folder with all that is in it, unchecked. It is only for what nobody else has
    /// had: the ignored files of a sandbox's copy, and the objects of a repository that a stopped git began.
    pub fn discard_inner(&self, name: &OsStr) -> io::Result<()> {
        discard(&self.folder.enter(&self.name)?, name, MAX_DEPTH)
    }

    /// Changes the owner, as far as we may.
    pub fn give(&self, owner: Ids) -> io::Result<()> {
        give(&self.folder, &self.name, owner)
    }
}

fn discard(folder: &OpenFolder, name: &OsStr, depth_left: usize) -> io::Result<()> {
    if depth_left == 0 || folder.status(name)?.is_none_or(|status| status.kind != Kind::Folder) {
        return folder.remove_file(name);
    }
    folder.set_folder_mode(name, 0o700)?;
    if let Some(inner) = folder.folder(name)? {
        for name in inner.names()? {
            discard(&inner, &name, depth_left - 1)?;
        }
    }
    folder.remove_folder(name)
}

fn give(folder: &OpenFolder, name: &OsStr, owner: Ids) -> io::Result<()> {
    if owner == Ids::current() { Ok(()) } else { folder.try_chown(name, owner) }
}

impl Draft {
    /// The file to fill. An error for a link.
    pub fn file(&self) -> io::Result<&File> {
        self.file.as_ref().ok_or_else(|| io::ErrorKind::InvalidInput.into())
    }

    /// Changes the owner, as far as we may. That clears set-id bits, so it comes before the mode.
    pub fn give(&self, owner: Ids) -> io::Result<()> {
        match &self.name {
            Some(name) => give(&self.entry.folder, name, owner),
            None => Ok(()),
        }
    }

    /// Puts the draft in place of `expected`, or under the free name if that is None.
    pub fn put(mut self, expected: Option<FileStamp>) -> Result<(), WriteError> {
        if let Some(file) = self.file.take()
            && expected.is_some()
        {
            crate::disks::start_writeback(&file);
        }
        let entry = self.entry.clone();
        let Some(name) = self.name.clone().filter(|name| *name != entry.name) else {
            self.name = None;
            return Ok(());
        };
        let _lock = entry.lock()?;
        let Some(expected) = expected else {
            entry.folder.rename(&name, &entry.folder, &entry.name)?;
            self.name = None;
            return Ok(());
        };
        let replaced = entry.check(expected)?.replace_with(&name);
        if matches!(replaced, Err(WriteError::KeptBeside(_))) {
            self.name = None;
        }
        replaced
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        self.file = None;
        if let Some(name) = &self.name {
            let _ = self.entry.folder.remove_file(name);
        }
    }
}
