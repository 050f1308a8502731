//! Looking at one side of a synchronised project, and never through a link. The guest compiles this module too.

use std::collections::{BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::feed::ChangeFeed;
use super::folder::{Kind, OpenFolder, Status};
use super::names::SYSTEM;
use super::portable::OsStrExt;
use crate::stamp::{TICK, is_too_recent};
use crate::tree_model::{BATCH, Stat, Trouble, What};
use crate::walk::Unlisted;
use crate::write::DRAFT_PREFIX;

pub struct Tree {
    top: OpenFolder,
    feed: ChangeFeed,
    listed: HashSet<PathBuf>,
}

/// The folder of the last file, for a run of files that are handled with no pause and no change to their folders.
#[derive(Default)]
pub struct LastFolder(Option<(PathBuf, Arc<OpenFolder>)>);

/// A file that is being read, up to the length that it had when it was opened.
pub struct Reading {
    content: io::Take<File>,
    pub stat: Stat,
}

/// Whether `time` is so far from now that a new write would give the file a different time.
pub(super) fn is_settled_time(time: i64) -> bool {
    !is_too_recent(time, SystemTime::now())
}

fn stat_of(what: What, status: &Status) -> Stat {
    // Set-id bits never cross, and a folder that its owner cannot list would hide what is in it.
    let mode = match what {
        // Windows does not say which files are programs, so all are, as where Docker Desktop mounts them.
        What::File if SYSTEM.is_windows() => status.mode & 0o777 | 0o111,
        What::File => status.mode & 0o777,
        What::Folder => status.mode & 0o777 | 0o500,
        What::Link(_) => 0,
    };
    let is_settled = what != What::File || is_settled_time(status.stamp.changed);
    Stat { what, mode, stamp: status.stamp, is_settled }
}

pub(super) fn stat_in(folder: &OpenFolder, name: &OsStr) -> io::Result<Option<Stat>> {
    let Some(status) = folder.status(name)? else { return Ok(None) };
    stat_from(folder, name, &status)
}

/// Sockets, pipes and devices stay on their side, and so count as nothing.
fn stat_from(folder: &OpenFolder, name: &OsStr, status: &Status) -> io::Result<Option<Stat>> {
    let what = match status.kind {
        Kind::File => Some(What::File),
        Kind::Folder => Some(What::Folder),
        Kind::Link => folder.link_text(name)?.map(What::Link),
        Kind::Other => None,
    };
    Ok(what.map(|what| stat_of(what, status)))
}

impl Tree {
    /// `feed` tells [`Self::changes`] of the folders that have been listed.
    pub fn open(top: &Path, feed: ChangeFeed) -> io::Result<Self> {
        Ok(Self { top: OpenFolder::at(top)?, feed, listed: HashSet::new() })
    }

    fn folder(&self, path: &Path) -> Result<OpenFolder, Trouble> {
        let mut folder = self.top.folder(".".as_ref())?;
        for step in path.components() {
            let (Some(outer), Component::Normal(name)) = (&folder, step) else { return Err(Trouble::Changed) };
            folder = outer.folder(name)?;
        }
        folder.ok_or(Trouble::Changed)
    }

    /// The folder that holds `path`, and its name there.
    pub(super) fn holding<'a>(
        &self,
        path: &'a Path,
        last: &mut LastFolder,
    ) -> Result<(Arc<OpenFolder>, &'a OsStr), Trouble> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Trouble::Changed)?;
        if let Some((known, folder)) = &last.0
            && known.as_os_str() == parent.as_os_str()
        {
            return Ok((folder.clone(), name));
        }
        let folder = Arc::new(self.folder(parent)?);
        last.0 = Some((parent.to_owned(), folder.clone()));
        Ok((folder, name))
    }

    /// The listed folders whose entries may have changed since the last call. None if any may have.
    pub fn changes(&mut self) -> Option<BTreeSet<PathBuf>> {
        let mut folders = BTreeSet::new();
        for path in self.feed.take()? {
            if let Some(parent) = path.parent() {
                folders.insert(parent.to_owned());
            }
            if self.listed.contains(&path) {
                folders.insert(path);
            }
        }
        Some(folders)
    }

    /// All that is in a folder, by name. From now on the folder is watched for changes.
    pub fn list(&mut self, path: &Path) -> Result<Vec<(OsString, Stat)>, Trouble> {
        let folder = Unlisted::of(self.folder(path)?)?;
        self.feed.watch(&folder, path);
        self.listed.insert(path.to_owned());
        let (folder, found) = folder.list()?.into_complete()?;
        let mut entries = Vec::new();
        for (name, status) in found {
            if !name.as_bytes().starts_with(DRAFT_PREFIX.as_bytes())
                && let Some(stat) = stat_from(&folder, &name, &status)?
            {
                entries.push((name, stat));
            }
        }
        Ok(entries)
    }

    pub fn stat(&self, path: &Path) -> Result<Option<Stat>, Trouble> {
        let (folder, name) = self.holding(path, &mut LastFolder::default())?;
        Ok(stat_in(&folder, name)?)
    }

    /// Whether `path` still holds what is `expected`. A missing folder holds nothing.
    pub fn has(&self, path: &Path, expected: Option<&Stat>) -> Result<bool, Trouble> {
        let found = match self.stat(path) {
            Err(Trouble::Changed) => None,
            found => found?,
        };
        Ok(match (&found, expected) {
            (Some(found), Some(expected)) => found.looks_like(expected),
            _ => found.is_none() && expected.is_none(),
        })
    }

    pub fn read(&self, path: &Path) -> Result<Reading, Trouble> {
        self.read_next(path, &mut LastFolder::default())
    }

    pub fn read_next(&self, path: &Path, last: &mut LastFolder) -> Result<Reading, Trouble> {
        let (folder, name) = self.holding(path, last)?;
        let (file, mut status) = folder.file(name)?.ok_or(Trouble::Changed)?;
        // For a large file that has just changed, waiting until its time settles costs less than reading it again.
        if status.stamp.size > BATCH as u64 && !is_settled_time(status.stamp.changed) {
            std::thread::sleep(TICK);
            status = Status::of(&file)?;
        }
        Ok(Reading { content: file.take(status.stamp.size), stat: stat_of(What::File, &status) })
    }
}

impl Reading {
    /// The next piece of the content. Empty at the end.
    pub fn piece(&mut self) -> Result<Vec<u8>, Trouble> {
        let mut piece = Vec::with_capacity(self.content.limit().min(BATCH as u64) as usize);
        (&mut self.content).take(BATCH as u64).read_to_end(&mut piece)?;
        Ok(piece)
    }

    /// The metadata of what was read, unless the file was written meanwhile. A file that has grown passes, or a log
    /// would never be copied.
    pub fn finish(self) -> Result<Stat, Trouble> {
        let now = Status::of(self.content.get_ref())?.stamp;
        let is_sound = now.size > self.stat.stamp.size || now.shows_no_write_since(self.stat.stamp);
        if is_sound && self.content.limit() == 0 { Ok(self.stat) } else { Err(Trouble::Changed) }
    }
}
