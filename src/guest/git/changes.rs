//! Answering the calls of one git operation.
//!
//! Git changes a file by removing it and making a new one. So the removal of a protected file waits until it is clear
//! that no new one follows, and git writes that into a stand-in, whose content the host gets when it is whole.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use cofferdam_protocol::git::{Change, MAX_CONTENT};
use rustix::fs::{AtFlags, CWD, MemfdFlags, StatxFlags, memfd_create, statx};
use rustix::io::Errno;

use super::calls::{Call, Caller};
use super::host::{Host, Refusal, is_held};
use super::listener::{Answer, Heard, Listener, STAND_INS};
use super::undo::{Fate, Undo};

#[derive(Default)]
pub(super) struct Operation {
    /// None for one that removes files one by one and goes on past a failure, as `git clean` does.
    pub(super) undo: Option<Undo>,
    /// The protected files that git takes for removed, each with the process that did it.
    removed: BTreeMap<PathBuf, u32>,
    /// By process and descriptor.
    stand_ins: BTreeMap<(u32, i32), StandIn>,
}

struct StandIn {
    file: File,
    path: PathBuf,
    mode: u32,
    /// Git looks at such a file when it has written all of it, and notes what it sees in the index.
    is_checked_out: bool,
}

pub(super) struct Context<'a> {
    pub(super) host: &'a mut Host,
    pub(super) listener: &'a Listener,
    pub(super) heard: &'a Heard,
    pub(super) caller: &'a Caller,
}

const DONE: Result<Answer, Refusal> = Ok(Answer::Return(0));
const PROCEED: Result<Answer, Refusal> = Ok(Answer::Proceed);

impl Operation {
    pub(super) fn new(undo: Option<Undo>) -> Self {
        Self { undo, ..Self::default() }
    }

    pub(super) fn answer(&mut self, call: Call, context: Context<'_>) -> Result<Answer, Refusal> {
        let process = context.caller.process;
        self.carry_out_removals(context.host, |_, remover| remover != process && !is_alive(remover))?;
        match call {
            Call::Open { path, flags, mode } => self.open(path, flags, mode, context),
            Call::Stat(number) if self.stand_ins.get(&(process, number)).is_some_and(|it| it.is_checked_out) => {
                if let Some(path) = self.deliver((process, number), context.host)? {
                    let real = File::open(&path).and_then(|file| context.listener.give(context.heard, file, number));
                    real.map_err(|error| Refusal::of(&path, error))?;
                }
                PROCEED
            }
            Call::Stat(_) => PROCEED,
            Call::Close(number) => self.deliver((process, number), context.host).and(PROCEED),
            Call::Unlink(path) => self.unlink(path, context),
            Call::RemoveFolder(path) => self.remove_folder(&path, context.host),
            Call::MakeFolder(path, mode) => {
                self.carry_out_removals(context.host, |removed, _| removed == path)?;
                self.make(&path, Change::MakeFolder { mode: mode & !context.caller.umask }, context.host)
            }
            Call::Link { path, text } => self.make(&path, Change::Link(text), context.host),
            Call::Rename(from, to) => {
                // This is how git puts its index in place, when the files are as it wants them.
                self.carry_out_removals(context.host, |_, remover| remover == process)?;
                self.rename(&from, &to, context.host)
            }
        }
    }

    /// Once git has ended.
    pub(super) fn finish(&mut self, host: &mut Host, protected: &[PathBuf]) -> Result<(), Refusal> {
        self.carry_out_removals(host, |_, _| true)?;
        // The check after the command would take them away, and leave git's work half done.
        let is_unmounted = |path: &&PathBuf| protected.iter().any(|top| path.starts_with(top)) && !is_held(path);
        let written: Vec<_> = self.undo.iter().flat_map(Undo::paths).filter(is_unmounted).cloned().collect();
        host.judge(written)
    }

    fn note(&mut self, path: &Path, fate: Fate) {
        if let Some(undo) = &mut self.undo {
            undo.note(path, fate);
        }
    }

    fn change(&mut self, path: &Path, change: Change, host: &mut Host) -> Result<(), Refusal> {
        self.note(path, Fate::Overwritten);
        self.removed.remove(path);
        host.change(path, change)
    }

    fn carry_out_removals(&mut self, host: &mut Host, is_due: impl Fn(&Path, u32) -> bool) -> Result<(), Refusal> {
        let due: Vec<_> =
            self.removed.iter().filter(|(path, by)| is_due(path, **by)).map(|(path, _)| path.clone()).collect();
        due.iter().try_for_each(|path| self.change(path, Change::Remove, host))
    }

    fn exists(&self, path: &Path) -> bool {
        !self.removed.contains_key(path) && path.symlink_metadata().is_ok()
    }

    fn open(&mut self, path: PathBuf, flags: i32, mode: u32, context: Context<'_>) -> Result<Answer, Refusal> {
        let (has, exists) = (|flag| flags & flag != 0, self.exists(&path));
        if (exists && has(libc::O_EXCL)) || (!exists && !has(libc::O_CREAT)) {
            return PROCEED;
        }
        if (exists && !has(libc::O_TRUNC)) || !context.host.stands_in_for(&path)? {
            if !is_held(&path) {
                self.note(
                    &path,
                    if has(libc::O_APPEND) && !has(libc::O_TRUNC) { Fate::Appended } else { Fate::Overwritten },
                );
            }
            return PROCEED;
        }
        let process = context.caller.process;
        let lend = || {
            let is_free = |number: &i32| fs::symlink_metadata(format!("/proc/{process}/fd/{number}")).is_err();
            let (number, file) = (
                STAND_INS.clone().find(is_free).ok_or(Errno::MFILE)?,
                File::from(memfd_create("git", MemfdFlags::CLOEXEC)?),
            );
            context.listener.give(context.heard, &file, number).map(|()| (number, file))
        };
        let (number, file) = lend().map_err(|error| Refusal::of(&path, error))?;
        let mode = path.metadata().ok().filter(|_| exists).map_or(mode & !context.caller.umask, |found| found.mode());
        self.removed.remove(&path);
        self.stand_ins.insert((process, number), StandIn { file, path, mode, is_checked_out: has(libc::O_EXCL) });
        Ok(Answer::Return(number))
    }

    /// Returns the path that has been written, if that descriptor is a stand-in.
    fn deliver(&mut self, key: (u32, i32), host: &mut Host) -> Result<Option<PathBuf>, Refusal> {
        let Some(StandIn { file, path, mode, .. }) = self.stand_ins.remove(&key) else { return Ok(None) };
        let read = || {
            let mut content = vec![0; file.metadata()?.len().min(MAX_CONTENT as u64 + 1) as usize];
            file.read_exact_at(&mut content, 0).map(|()| content)
        };
        let content = read().map_err(|error| Refusal::of(&path, error))?;
        self.change(&path, Change::Write { content, mode }, host).map(|()| Some(path))
    }

    fn unlink(&mut self, path: PathBuf, context: Context<'_>) -> Result<Answer, Refusal> {
        // On a read-only mount the kernel would not say what is wrong, and git goes by that.
        match path.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Answer::Fail(Errno::NOENT)),
            Ok(found) if found.is_dir() => return Ok(Answer::Fail(Errno::ISDIR)),
            Ok(_) | Err(_) => {}
        }
        if !context.host.stands_in_for(&path)? {
            self.note(&path, Fate::Unlinked);
            return PROCEED;
        }
        match self.undo {
            Some(_) => drop(self.removed.insert(path, context.caller.process)),
            None => context.host.change(&path, Change::Remove)?,
        }
        DONE
    }

    fn remove_folder(&mut self, path: &Path, host: &mut Host) -> Result<Answer, Refusal> {
        if !is_held(path) {
            if path.is_dir() {
                self.note(path, Fate::Unlinked);
            }
            return PROCEED;
        }
        let is_left =
            |entry: io::Result<fs::DirEntry>| !entry.is_ok_and(|entry| self.removed.contains_key(&entry.path()));
        match path.read_dir().map(|mut entries| entries.any(is_left)) {
            Ok(true) => Ok(Answer::Fail(Errno::NOTEMPTY)),
            Ok(false) if host.stands_in_for(path)? => {
                self.carry_out_removals(host, |removed, _| removed.starts_with(path))?;
                self.change(path, Change::RemoveFolder, host).and(DONE)
            }
            Ok(false) => PROCEED,
            Err(error) => Ok(Answer::Fail(Errno::from_io_error(&error).unwrap_or(Errno::IO))),
        }
    }

    fn make(&mut self, path: &Path, change: Change, host: &mut Host) -> Result<Answer, Refusal> {
        if self.exists(path) {
            return PROCEED;
        }
        if host.stands_in_for(path)? {
            return self.change(path, change, host).and(DONE);
        }
        self.note(path, Fate::Unlinked);
        PROCEED
    }

    fn rename(&mut self, from: &Path, to: &Path, host: &mut Host) -> Result<Answer, Refusal> {
        let Ok(found) = from.symlink_metadata() else { return PROCEED };
        let mount =
            |path: &Path| Some(statx(CWD, path.parent()?, AtFlags::empty(), StatxFlags::MNT_ID).ok()?.stx_mnt_id);
        // The folders above a protected path are mounts of their own, and nothing is renamed from one to another.
        if host.stands_in_for(to)?
            || host.stands_in_for(from)?
            || (mount(from) != mount(to) && !is_held(from) && !is_held(to))
        {
            return self.move_by_copy(from, to, host).and(DONE);
        }
        match &mut self.undo {
            Some(undo) if found.is_dir() => undo.note_moved_folder(from, to),
            Some(undo) => [from, to].into_iter().for_each(|path| undo.note(path, Fate::Unlinked)),
            None => {}
        }
        PROCEED
    }

    fn move_by_copy(&mut self, from: &Path, to: &Path, host: &mut Host) -> Result<(), Refusal> {
        let failed = |error: io::Error| Refusal::of(from, error);
        let found = from.symlink_metadata().map_err(failed)?;
        if found.is_dir() {
            self.change(to, Change::MakeFolder { mode: found.mode() }, host)?;
            for entry in from.read_dir().and_then(Iterator::collect::<io::Result<Vec<_>>>).map_err(failed)? {
                self.move_by_copy(&entry.path(), &to.join(entry.file_name()), host)?;
            }
            return self.change(from, Change::RemoveFolder, host);
        }
        let copy = if found.is_symlink() {
            Change::Link(from.read_link().map_err(failed)?)
        } else if found.is_file() {
            let mut content = Vec::new();
            File::open(from).and_then(|mut file| file.read_to_end(&mut content)).map_err(failed)?;
            Change::Write { content, mode: found.mode() & 0o777 }
        } else {
            return Err(Refusal::of(from, "it is no file, folder or link"));
        };
        self.change(to, copy, host)?;
        self.change(from, Change::Remove, host)
    }
}

pub(super) fn is_alive(process: u32) -> bool {
    fs::read_link(format!("/proc/{process}/cwd")).is_ok()
}
