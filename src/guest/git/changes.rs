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
use super::listener::{Answer, Listener, Notification, OnExec, STAND_INS};
use super::undo::{Fate, Undo, Version};

#[derive(Default)]
pub(super) struct Operation {
    /// None for an operation that removes files one by one and goes on past a failure, as `git clean` does.
    pub(super) undo: Option<Undo>,
    /// The protected files that git takes for removed, each with the process that did it.
    removed: BTreeMap<PathBuf, u32>,
    stand_ins: BTreeMap<Descriptor, StandIn>,
}

/// A file descriptor in one of git's processes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Descriptor {
    process: u32,
    number: i32,
}

/// A file in memory that git writes instead of the protected file at `path`.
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
    pub(super) notification: &'a Notification,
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
        if let Some(undo) = &mut self.undo {
            undo.end_writing(process);
        }
        self.carry_out_removals(context.host, |_, remover| remover != process && !is_alive(remover))?;
        match call {
            Call::Open { path, flags, mode } => self.open(path, flags, mode, context),
            Call::Stat(number) => self.stat(Descriptor { process, number }, context),
            Call::Close(number) => {
                self.deliver(Descriptor { process, number }, context.host)?;
                PROCEED
            }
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

    /// Git is done with a checked-out file when it calls `stat`, and must then see the real file, not the stand-in.
    fn stat(&mut self, descriptor: Descriptor, context: Context<'_>) -> Result<Answer, Refusal> {
        let is_checked_out = self.stand_ins.get(&descriptor).is_some_and(|stand_in| stand_in.is_checked_out);
        if is_checked_out && let Some(path) = self.deliver(descriptor, context.host)? {
            let failed = |error: io::Error| Refusal::of(&path, error);
            let real = File::open(&path).map_err(failed)?;
            context
                .listener
                .add_descriptor(context.notification, real, descriptor.number, OnExec::Close)
                .map_err(failed)?;
        }
        PROCEED
    }

    /// Completes the operation once git has ended.
    pub(super) fn finish(&mut self, host: &mut Host, protected: &[PathBuf]) -> Result<(), Refusal> {
        self.carry_out_removals(host, |_, _| true)?;
        // The host must approve protected files that have no mount. Otherwise the check after the command would take
        // them away, and leave git's work half done.
        let is_unmounted = |path: &&PathBuf| protected.iter().any(|top| path.starts_with(top)) && !is_held(path);
        let written: Vec<_> = self.undo.iter().flat_map(Undo::paths).filter(is_unmounted).cloned().collect();
        host.judge(written)
    }

    fn note(&mut self, path: &Path, fate: Fate) {
        if let Some(undo) = &mut self.undo {
            undo.note(path, fate);
        }
    }

    /// Notes a call that git is about to make itself, and that will leave `result` at `path`.
    fn note_replacement(&mut self, path: &Path, result: Version) {
        if let Some(undo) = &mut self.undo {
            undo.note(path, Fate::Unlinked);
            undo.expect(path, result);
        }
    }

    fn change(&mut self, path: &Path, change: Change, host: &mut Host) -> Result<(), Refusal> {
        self.note(path, Fate::Overwritten);
        self.removed.remove(path);
        host.change(path, change)?;
        if let Some(undo) = &mut self.undo {
            undo.expect(path, Version::at(path));
        }
        Ok(())
    }

    fn carry_out_removals(&mut self, host: &mut Host, is_due: impl Fn(&Path, u32) -> bool) -> Result<(), Refusal> {
        let due: Vec<_> =
            self.removed.iter().filter(|(path, by)| is_due(path, **by)).map(|(path, _)| path.clone()).collect();
        for path in due {
            self.change(&path, Change::Remove, host)?;
        }
        Ok(())
    }

    fn exists(&self, path: &Path) -> bool {
        !self.removed.contains_key(path) && path.symlink_metadata().is_ok()
    }

    fn open(&mut self, path: PathBuf, flags: i32, mode: u32, context: Context<'_>) -> Result<Answer, Refusal> {
        let has = |flag| flags & flag != 0;
        let exists = self.exists(&path);
        if (exists && has(libc::O_EXCL)) || (!exists && !has(libc::O_CREAT)) {
            return PROCEED;
        }
        if (exists && !has(libc::O_TRUNC)) || !context.host.is_in_charge_of(&path)? {
            if !is_held(&path) {
                let appends = has(libc::O_APPEND) && !has(libc::O_TRUNC);
                self.note(&path, if appends { Fate::Appended } else { Fate::Overwritten });
                if let Some(undo) = &mut self.undo {
                    undo.expect_writing(&path, context.caller.process);
                }
            }
            return PROCEED;
        }
        let (descriptor, file) = open_stand_in(&context).map_err(|error| Refusal::of(&path, error))?;
        let mode = match path.metadata() {
            Ok(found) if exists => found.mode(),
            _ => mode & !context.caller.umask,
        };
        self.removed.remove(&path);
        self.stand_ins.insert(descriptor, StandIn { file, path, mode, is_checked_out: has(libc::O_EXCL) });
        Ok(Answer::Return(descriptor.number))
    }

    /// If `descriptor` is a stand-in, writes its content to the real file and returns that file's path.
    fn deliver(&mut self, descriptor: Descriptor, host: &mut Host) -> Result<Option<PathBuf>, Refusal> {
        let Some(StandIn { file, path, mode, .. }) = self.stand_ins.remove(&descriptor) else { return Ok(None) };
        let content = read_stand_in(&file).map_err(|error| Refusal::of(&path, error))?;
        self.change(&path, Change::Write { content, mode }, host)?;
        Ok(Some(path))
    }

    fn unlink(&mut self, path: PathBuf, context: Context<'_>) -> Result<Answer, Refusal> {
        // On a read-only mount the kernel would not say what is wrong, and git goes by that.
        match path.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Answer::Fail(Errno::NOENT)),
            Ok(found) if found.is_dir() => return Ok(Answer::Fail(Errno::ISDIR)),
            Ok(_) | Err(_) => {}
        }
        if !context.host.is_in_charge_of(&path)? {
            self.note_replacement(&path, Version::Absent);
            return PROCEED;
        }
        if self.undo.is_some() {
            self.removed.insert(path, context.caller.process);
        } else {
            context.host.change(&path, Change::Remove)?;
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
            Ok(false) if host.is_in_charge_of(path)? => {
                self.carry_out_removals(host, |removed, _| removed.starts_with(path))?;
                self.change(path, Change::RemoveFolder, host)?;
                DONE
            }
            Ok(false) => PROCEED,
            Err(error) => Ok(Answer::Fail(Errno::from_io_error(&error).unwrap_or(Errno::IO))),
        }
    }

    fn make(&mut self, path: &Path, change: Change, host: &mut Host) -> Result<Answer, Refusal> {
        if self.exists(path) {
            return PROCEED;
        }
        if host.is_in_charge_of(path)? {
            self.change(path, change, host)?;
            return DONE;
        }
        let result = match change {
            Change::Link(text) => Version::Link(text),
            _ => Version::Folder,
        };
        self.note_replacement(path, result);
        PROCEED
    }

    fn rename(&mut self, from: &Path, to: &Path, host: &mut Host) -> Result<Answer, Refusal> {
        let Ok(found) = from.symlink_metadata() else { return PROCEED };
        let mount =
            |path: &Path| Some(statx(CWD, path.parent()?, AtFlags::empty(), StatxFlags::MNT_ID).ok()?.stx_mnt_id);
        // The folders above a protected path are mounts of their own, and nothing is renamed from one to another.
        if host.is_in_charge_of(to)?
            || host.is_in_charge_of(from)?
            || (mount(from) != mount(to) && !is_held(from) && !is_held(to))
        {
            self.move_by_copy(from, to, host)?;
            return DONE;
        }
        if !found.is_dir() {
            self.note_replacement(to, Version::at(from));
            self.note_replacement(from, Version::Absent);
        } else if let Some(undo) = &mut self.undo {
            undo.note_moved_folder(from, to);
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

/// Makes a file in memory, and opens it in the calling git under a free number from [`STAND_INS`].
fn open_stand_in(context: &Context<'_>) -> io::Result<(Descriptor, File)> {
    let process = context.caller.process;
    let is_free = |number: &i32| fs::symlink_metadata(format!("/proc/{process}/fd/{number}")).is_err();
    let number = STAND_INS.clone().find(is_free).ok_or(Errno::MFILE)?;
    let file = File::from(memfd_create("git", MemfdFlags::CLOEXEC)?);
    context.listener.add_descriptor(context.notification, &file, number, OnExec::Close)?;
    Ok((Descriptor { process, number }, file))
}

/// Reads at most one byte over the limit, which is enough for the content to be refused.
fn read_stand_in(file: &File) -> io::Result<Vec<u8>> {
    let mut content = vec![0; file.metadata()?.len().min(MAX_CONTENT as u64 + 1) as usize];
    file.read_exact_at(&mut content, 0)?;
    Ok(content)
}

pub(super) fn is_alive(process: u32) -> bool {
    fs::read_link(format!("/proc/{process}/cwd")).is_ok()
}
