//! Changing a file: by ourselves, or through the host where a mount keeps us from it.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use cofferdam_os::folder::OpenFolder;
use cofferdam_os::portable::set_mode_of;
use cofferdam_os::write::Entry;
use cofferdam_protocol::frame;
use cofferdam_protocol::git::{self, Change, MAX_CONTENT, Reply, Request, SOCKET};
use rustix::fs::{AtFlags, CWD, StatVfsMountFlags, StatxAttributes, StatxFlags, statvfs, statx};

/// Why git cannot go on.
pub(super) struct Refusal {
    pub(super) why: String,
    pub(super) remedy: String,
}

impl Refusal {
    pub(super) fn of(path: &Path, cause: impl std::fmt::Display) -> Self {
        Self {
            why: format!("it cannot change {}: {cause}", path.display()),
            remedy: "run it outside the sandbox".into(),
        }
    }
}

/// Whether a mount keeps us from changing, removing or making `path`.
pub(super) fn is_held(path: &Path) -> bool {
    let found = statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty());
    if found.is_ok_and(|found| found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)) {
        return true;
    }
    let Some(folder) = path.parent() else { return false };
    statvfs(folder).is_ok_and(|disk| disk.f_flag.contains(StatVfsMountFlags::RDONLY))
}

/// The connection to the host, made when first needed.
#[derive(Default)]
pub(super) struct Host(Option<UnixStream>);

impl Host {
    pub(super) fn ask(&mut self, request: &Request) -> io::Result<Reply> {
        let stream = match &mut self.0 {
            Some(stream) => stream,
            None => self.0.insert(UnixStream::connect(SOCKET)?),
        };
        stream.write_all(&git::encode(request)?)?;
        let mut start = [0; 4];
        stream.read_exact(&mut start)?;
        let mut body = vec![0; git::length(start)?];
        stream.read_exact(&mut body)?;
        frame::decode_message(&body)
    }

    /// Asks the host to make `change`. False if the host does not change this path for git.
    fn request(&mut self, path: &Path, change: Change) -> Result<bool, Refusal> {
        if matches!(&change, Change::Write { content, .. } if content.len() > MAX_CONTENT) {
            return Err(Refusal::of(path, "it is protected, and over the limit of 16 MiB"));
        }
        self.ask_about(path, &Request::Change(path.into(), change))
    }

    /// Asks the host whether these protected files, which git has written itself, may stay.
    pub(super) fn judge(&mut self, written: Vec<PathBuf>) -> Result<(), Refusal> {
        let Some(first) = written.first().cloned() else { return Ok(()) };
        self.ask_about(&first, &Request::Judge(written))?;
        Ok(())
    }

    fn ask_about(&mut self, path: &Path, request: &Request) -> Result<bool, Refusal> {
        match self.ask(request) {
            Ok(Reply::Done) => Ok(true),
            Ok(Reply::NotOurs) => Ok(false),
            Ok(Reply::Refused { why, remedy }) => Err(Refusal { why, remedy }),
            Err(error) => Err(Refusal::of(path, format_args!("the host did not answer ({error})"))),
        }
    }

    /// Whether changes to `path` are for the host to make.
    pub(super) fn is_in_charge_of(&mut self, path: &Path) -> Result<bool, Refusal> {
        if is_held(path) { self.request(path, Change::Intend) } else { Ok(false) }
    }

    /// Makes `change`, through the host if need be. A new file or link replaces what is at `path`.
    pub(super) fn change(&mut self, path: &Path, change: Change) -> Result<(), Refusal> {
        if !is_held(path) {
            return change_directly(path, change).map_err(|error| Refusal::of(path, error));
        }
        if self.request(path, change)? { Ok(()) } else { Err(Refusal::of(path, "it is read-only in the sandbox")) }
    }
}

fn change_directly(path: &Path, change: Change) -> io::Result<()> {
    let entry = entry_at(path)?;
    // Git has asked for this very change, so whatever is there is expected.
    let present = entry.stamp()?;
    match change {
        Change::Write { content, mode } => {
            let draft = entry.draft_file()?;
            draft.file()?.write_all(&content)?;
            set_mode_of(draft.file()?, mode)?;
            draft.put(present)?;
        }
        Change::Link(text) => entry.draft_link(text.as_os_str())?.put(present)?,
        Change::MakeFolder { mode } => entry.make_folder(mode as u16 & 0o7777)?,
        Change::RemoveFolder => entry.remove_folder()?,
        Change::Remove => {
            if let Some(present) = present {
                entry.remove(present)?;
            }
        }
        Change::Intend => {}
    }
    Ok(())
}

/// The entry that git means by `path`. Like git, it follows links on the way, and replaces a file that is open.
pub(super) fn entry_at(path: &Path) -> io::Result<Entry> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    Ok(Entry::new(OpenFolder::at(&folder.join("."))?.into(), name).even_if_open(true))
}
