//! What one git operation has changed, so that it can be put back if git has to be stopped halfway.

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use cofferdam_protocol::git::Change;

use super::host::{Host, Refusal, create, is_held};

/// A removed file is kept by holding it open. Only one that is changed in place has to be copied.
const MAX_COPIED: u64 = 1 << 30;
const MAX_PATHS: usize = 2_000_000;
/// Descriptors that the helper needs for other things.
const SPARE: u64 = 64;

#[derive(Default)]
pub(super) struct Undo {
    steps: Vec<(PathBuf, Before)>,
    known: HashSet<PathBuf>,
    copied: u64,
    /// The first path of which nothing could be kept.
    missed: Option<PathBuf>,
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

    pub(super) fn note_moved_folder(&mut self, from: &Path, to: &Path) {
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

    /// Goes on past a failure, and returns the first path that is not as it was.
    pub(super) fn put_back(self, host: &mut Host) -> Option<PathBuf> {
        let mut missed = self.missed;
        for (path, before) in self.steps.into_iter().rev() {
            if restore(&path, before, host).is_err() {
                missed.get_or_insert(path);
            }
        }
        missed
    }
}

fn has_room_for(file: &File) -> bool {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    limit.is_none_or(|limit| std::os::fd::AsRawFd::as_raw_fd(file) as u64 + SPARE < limit)
}

fn restore(path: &Path, before: Before, host: &mut Host) -> Result<(), Refusal> {
    let (now, failed) = (path.symlink_metadata().ok(), |error: io::Error| Refusal::of(path, error));
    let is_folder = now.as_ref().is_some_and(Metadata::is_dir);
    let version = |it: &Metadata| (it.ino(), it.len(), it.ctime(), it.ctime_nsec());
    match &before {
        Before::Folder(_) if is_folder => return Ok(()),
        Before::Link(text) if path.read_link().is_ok_and(|now| now == *text) => return Ok(()),
        // The host changes a file in place, which may not show in so short a time.
        Before::File(_, was) if !is_held(path) && now.as_ref().map(version) == Some(version(was)) => return Ok(()),
        Before::Length(_) | Before::Elsewhere(_) => {}
        // Objects are not noted one by one.
        _ if is_folder && path.iter().any(|name| name == ".git") && !is_held(path) => {
            fs::remove_dir_all(path).map_err(failed)?
        }
        _ if is_folder => host.change(path, Change::RemoveFolder)?,
        Before::Nothing | Before::Folder(_) if now.is_some() => host.change(path, Change::Remove)?,
        _ => {}
    }
    if matches!(before, Before::Folder(_) | Before::Link(_) | Before::File(..)) {
        let missing: Vec<_> = path.ancestors().skip(1).take_while(|folder| !folder.exists()).collect();
        missing.into_iter().rev().try_for_each(|folder| host.change(folder, Change::MakeFolder { mode: 0o755 }))?;
    }
    match before {
        Before::Nothing => Ok(()),
        Before::Folder(mode) => host.change(path, Change::MakeFolder { mode }),
        Before::Link(text) => host.change(path, Change::Link(text)),
        Before::File(mut source, was) if is_held(path) => {
            let mut content = Vec::new();
            source.read_to_end(&mut content).map_err(failed)?;
            host.change(path, Change::Write { content, mode: was.mode() })
        }
        Before::File(mut source, was) => {
            // What is there stays until the copy is whole.
            let draft = path.with_file_name(format!(".cofferdam-{}", std::process::id()));
            let copied = create(&draft, was.mode() & 0o777).and_then(|mut file| {
                io::copy(&mut source, &mut file)?;
                file.set_modified(was.modified()?)?;
                fs::rename(&draft, path)
            });
            copied.inspect_err(|_| drop(fs::remove_file(&draft))).map_err(failed)
        }
        Before::Length(length) => {
            File::options().write(true).open(path).and_then(|file| file.set_len(length)).map_err(failed)
        }
        Before::Elsewhere(from) if is_folder && !from.exists() => fs::rename(path, from).map_err(failed),
        Before::Elsewhere(_) => Ok(()),
    }
}
