//! What one git operation has changed, so that it can be put back if git has to be stopped halfway.
//!
//! The user and other sessions work in the same repository meanwhile. If they have changed anything that git changed,
//! only git's locks are taken back: files, refs and index make sense only together, so a part must not be undone.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use cofferdam_os::portable::set_mode_of;
use cofferdam_os::stamp::FileStamp;
use cofferdam_os::write::Entry;
use cofferdam_protocol::git::Change;

use super::host::{Host, Refusal, entry_at, is_held};

/// A removed file is kept by holding it open. Only one that is changed in place has to be copied.
const MAX_COPIED: u64 = 1 << 30;
const MAX_PATHS: usize = 2_000_000;
/// Descriptors that the helper needs for other things.
const SPARE: u64 = 64;

#[derive(Default)]
pub(super) struct Undo {
    steps: Vec<(PathBuf, Before)>,
    known: HashSet<PathBuf>,
    /// What git has left at each path that it has finished with.
    left: HashMap<PathBuf, Version>,
    /// The files that git is writing, by the process that opened them.
    writing: HashMap<u32, PathBuf>,
    /// The first path that someone else changed between two of git's changes.
    contested: Option<PathBuf>,
    copied: u64,
    /// The first path of which nothing could be kept.
    missed: Option<PathBuf>,
}

/// Enough of what is at a path to notice another's change.
#[derive(Clone, Debug)]
pub(super) enum Version {
    Absent,
    Folder,
    Link(PathBuf),
    File(FileStamp),
}

impl Version {
    pub(super) fn at(path: &Path) -> Self {
        match path.symlink_metadata() {
            Err(_) => Self::Absent,
            Ok(found) if found.is_dir() => Self::Folder,
            Ok(found) if found.is_symlink() => Self::Link(path.read_link().unwrap_or_default()),
            Ok(found) => Self::File(FileStamp::from(&found)),
        }
    }

    /// A rename makes no difference to this.
    fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Absent, Self::Absent) | (Self::Folder, Self::Folder) => true,
            (Self::Link(text), Self::Link(other)) => text == other,
            (Self::File(stamp), Self::File(other)) => stamp.shows_no_write_since(*other),
            _ => false,
        }
    }
}

enum Before {
    Nothing,
    Folder(u32),
    Link(PathBuf),
    File(Box<dyn Read>, Box<Metadata>),
    /// It was this long, and has been added to.
    Length(u64),
    /// The folder was there.
    Elsewhere(PathBuf),
}

/// What is about to happen to a file's content.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    /// It only loses its name.
    Unlinked,
    Overwritten,
    Appended,
}

impl Undo {
    /// Call this before the change. It does no harm if that then fails.
    pub(super) fn note(&mut self, path: &Path, fate: Fate) {
        if self.has_changed_since_git(path) && !is_scratch_file(path) {
            self.contested.get_or_insert_with(|| path.into());
        }
        self.left.remove(path);
        if self.known.contains(path) {
            return;
        }
        match self.read(path, fate) {
            Ok(Some(before)) => {
                if !matches!(before, Before::Length(_)) {
                    self.known.insert(path.into());
                }
                self.steps.push((path.into(), before));
            }
            Ok(None) => {}
            Err(_) => drop(self.missed.get_or_insert_with(|| path.into())),
        }
    }

    /// Says what the change that was just noted leaves at `path`.
    pub(super) fn expect(&mut self, path: &Path, version: Version) {
        self.left.insert(path.into(), version);
    }

    /// As [`Self::expect`], for a file that `process` is about to write.
    pub(super) fn expect_writing(&mut self, path: &Path, process: u32) {
        if !is_scratch_file(path) {
            self.writing.insert(process, path.into());
        }
    }

    /// Git writes and closes a file before it changes another, so the last one of `process` is now whole.
    pub(super) fn end_writing(&mut self, process: u32) {
        if let Some(path) = self.writing.remove(&process) {
            self.expect(&path, Version::at(&path));
        }
    }

    fn has_changed_since_git(&self, path: &Path) -> bool {
        let Some(left) = self.left.get(path) else { return false };
        // Where git has put a link in a folder's place, the folder's old paths lead to other files.
        let leads_elsewhere =
            || path.parent().is_some_and(|folder| folder.canonicalize().is_ok_and(|real| real != folder));
        !left.is_like(&Version::at(path)) && !leads_elsewhere()
    }

    pub(super) fn note_moved_folder(&mut self, from: &Path, to: &Path) {
        self.left.retain(|path, _| !path.starts_with(from));
        self.steps.push((to.into(), Before::Elsewhere(from.into())));
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.steps.iter().map(|(path, _)| path)
    }

    fn read(&mut self, path: &Path, fate: Fate) -> io::Result<Option<Before>> {
        if self.steps.len() >= MAX_PATHS {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let found = match path.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Some(Before::Nothing)),
            found => found?,
        };
        Ok(Some(match fate {
            _ if found.is_dir() => Before::Folder(found.mode()),
            _ if found.is_symlink() => Before::Link(path.read_link()?),
            _ if !found.is_file() => return Ok(None),
            Fate::Appended => Before::Length(found.len()),
            Fate::Unlinked | Fate::Overwritten => {
                let mut file =
                    File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
                if fate == Fate::Unlinked && has_room_for(&file) {
                    return Ok(Some(Before::File(Box::new(file), found.into())));
                }
                if self.copied + found.len() > MAX_COPIED {
                    return Err(io::ErrorKind::OutOfMemory.into());
                }
                let mut bytes = Vec::new();
                self.copied += file.read_to_end(&mut bytes)? as u64;
                Before::File(Box::new(io::Cursor::new(bytes)), found.into())
            }
        }))
    }

    /// Whether someone else has changed `path` since git did. A call of git's that failed has left it as it was.
    fn is_anothers(&self, path: &Path, before: &Before) -> bool {
        self.has_changed_since_git(path) && !is_as_before(path, before)
    }

    /// Goes on past a failure, and returns the first path that is not as it was.
    pub(super) fn put_back(mut self, host: &mut Host) -> Option<PathBuf> {
        let (locks, steps): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.steps).into_iter().partition(|(path, _)| is_lock(path));
        let mut contested = self.contested.take();
        for (path, before) in &steps {
            if self.is_anothers(path, before) && !is_scratch_file(path) {
                contested.get_or_insert_with(|| path.clone());
            }
        }
        let mut missed = self.missed.take();
        // Git's locks go first, since the other files are put back under locks of the same names.
        for (path, before) in locks.into_iter().rev() {
            if !self.is_anothers(&path, &before) && self.restore(&path, before, host).is_err() {
                missed.get_or_insert(path);
            }
        }
        if contested.is_some() {
            return contested;
        }
        for (path, before) in steps.into_iter().rev() {
            if self.restore(&path, before, host).is_err() {
                missed.get_or_insert(path);
            }
        }
        missed
    }

    fn restore(&mut self, path: &Path, before: Before, host: &mut Host) -> Result<(), Refusal> {
        // The stamp comes before the check, so that a later save fails the write.
        let present = path.symlink_metadata().ok();
        if self.is_anothers(path, &before) && !is_scratch_file(path) {
            return Err(Refusal::of(path, "it changed meanwhile"));
        }
        self.left.remove(path);
        restore(path, before, present, host)
    }
}

/// The names that lead from a git folder to `path`. None if it is in no git folder.
fn within_git_folder(path: &Path) -> Option<Vec<&OsStr>> {
    let mut names = path.iter().skip_while(|name| !name.as_encoded_bytes().ends_with(b".git"));
    names.next()?;
    Some(names.collect())
}

/// Whether `path` is a file that keeps other gits out while it exists.
fn is_lock(path: &Path) -> bool {
    let has_the_name = path.extension().is_some_and(|ending| ending == "lock") || path.ends_with("packed-refs.new");
    has_the_name && within_git_folder(path).is_some()
}

/// Whether `path` is one of git's working notes, which git or its editor may write at any time until git ends.
fn is_scratch_file(path: &Path) -> bool {
    const FOLDERS: [&str; 3] = ["rebase-apply", "rebase-merge", "sequencer"];
    let Some(names) = within_git_folder(path) else { return false };
    let is_note = |name: &&OsStr| {
        FOLDERS.iter().any(|folder| name == folder)
            || *name == "FETCH_HEAD"
            || name.as_encoded_bytes().ends_with(b"MSG")
    };
    let is_ref = names.iter().any(|name| *name == "refs");
    is_lock(path) || (!is_ref && names.iter().any(is_note))
}

fn is_as_before(path: &Path, before: &Before) -> bool {
    match (before, Version::at(path)) {
        (Before::Nothing, Version::Absent) | (Before::Folder(_), Version::Folder) => true,
        (Before::Link(text), Version::Link(now)) => *text == now,
        (Before::File(_, was), Version::File(now)) => now.shows_no_write_since(FileStamp::from(&**was)),
        _ => false,
    }
}

/// Removes a folder that git made in a git folder. Only objects may be left in it, since those are not noted.
fn remove_gits_folder(folder: &Path) -> io::Result<()> {
    let mut stores = Vec::new();
    for inner in folder.read_dir()? {
        let name = inner?.file_name();
        if name != "objects" && name != "lfs" {
            return Err(io::ErrorKind::DirectoryNotEmpty.into());
        }
        stores.push(name);
    }
    let entry = entry_at(folder)?;
    for store in stores {
        entry.discard_inner(&store)?;
    }
    entry.remove_folder()
}

fn has_room_for(file: &File) -> bool {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    limit.is_none_or(|limit| std::os::fd::AsRawFd::as_raw_fd(file) as u64 + SPARE < limit)
}

/// The entry at `path`. One of git's own files changes under git's lock.
fn locking_entry_at(path: &Path) -> io::Result<Entry> {
    Ok(entry_at(path)?.under_gits_lock(within_git_folder(path).is_some() && !is_scratch_file(path)))
}

/// `present` is what is at `path` now.
fn restore(path: &Path, before: Before, present: Option<Metadata>, host: &mut Host) -> Result<(), Refusal> {
    let failed = |error: io::Error| Refusal::of(path, error);
    let is_folder = present.as_ref().is_some_and(Metadata::is_dir);
    let mut expected = present.as_ref().map(FileStamp::from);
    match &before {
        Before::Folder(_) if is_folder => return Ok(()),
        Before::Link(text) if path.read_link().is_ok_and(|now| now == *text) => return Ok(()),
        // The host changes a file in place, which may not show in so short a time.
        Before::File(_, was) if !is_held(path) && expected == Some(FileStamp::from(&**was)) => return Ok(()),
        Before::Length(_) | Before::Elsewhere(_) => {}
        Before::File(..) | Before::Link(_) if !is_folder => {}
        Before::Nothing | Before::Folder(_) | Before::File(..) | Before::Link(_) => {
            if let Some(present) = &present {
                remove(path, present, host)?;
                expected = None;
            }
        }
    }
    if matches!(before, Before::Folder(_) | Before::Link(_) | Before::File(..)) {
        let missing: Vec<_> = path.ancestors().skip(1).take_while(|folder| !folder.exists()).collect();
        for folder in missing.into_iter().rev() {
            host.change(folder, Change::MakeFolder { mode: 0o755 })?;
        }
    }
    match before {
        Before::Nothing => Ok(()),
        Before::Folder(mode) => host.change(path, Change::MakeFolder { mode }),
        Before::Link(text) if is_held(path) => host.change(path, Change::Link(text)),
        Before::Link(text) => restore_link(path, &text, expected).map_err(failed),
        Before::File(mut source, was) if is_held(path) => {
            let mut content = Vec::new();
            source.read_to_end(&mut content).map_err(failed)?;
            host.change(path, Change::Write { content, mode: was.mode() })
        }
        Before::File(source, was) => restore_file(path, source, &was, expected).map_err(failed),
        Before::Length(length) => truncate(path, length, expected).map_err(failed),
        Before::Elsewhere(from) if is_folder && !from.exists() => move_back(path, &from).map_err(failed),
        Before::Elsewhere(_) => Ok(()),
    }
}

fn remove(path: &Path, present: &Metadata, host: &mut Host) -> Result<(), Refusal> {
    if is_held(path) {
        return host.change(path, if present.is_dir() { Change::RemoveFolder } else { Change::Remove });
    }
    let remove_here = || {
        if !present.is_dir() {
            Ok(locking_entry_at(path)?.remove(FileStamp::from(present))?)
        } else if path.iter().any(|name| name == ".git") {
            remove_gits_folder(path)
        } else {
            entry_at(path)?.remove_folder()
        }
    };
    remove_here().map_err(|error| Refusal::of(path, error))
}

fn restore_link(path: &Path, text: &Path, expected: Option<FileStamp>) -> io::Result<()> {
    Ok(entry_at(path)?.draft_link(text.as_os_str())?.put(expected)?)
}

fn restore_file(path: &Path, mut source: impl Read, was: &Metadata, expected: Option<FileStamp>) -> io::Result<()> {
    let draft = locking_entry_at(path)?.draft_file()?;
    let mut file = draft.file()?;
    io::copy(&mut source, &mut file)?;
    set_mode_of(file, was.mode() & 0o777)?;
    file.set_modified(was.modified()?)?;
    Ok(draft.put(expected)?)
}

fn truncate(path: &Path, length: u64, expected: Option<FileStamp>) -> io::Result<()> {
    Ok(entry_at(path)?.truncate(expected.ok_or(io::ErrorKind::NotFound)?, length)?)
}

fn move_back(folder: &Path, origin: &Path) -> io::Result<()> {
    entry_at(folder)?.move_to(&entry_at(origin)?)
}
