//! A build's context, packed as it is sent.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use futures::Stream;
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};
use tar::{EntryType, Header};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::ignore::Ignore;
use crate::boundary::{Abilities, Accounts, Boundary, PathRules, Provenance, RootPowers, Surroundings, Tools};
use crate::error::{Error, IoContext, Result};
use crate::files;
use crate::provider::abilities_of;
use crate::settings::{ProviderKind, Settings};

/// The approved text's name in the archive.
pub(super) const DOCKERFILE: &str = ".cofferdam.Dockerfile";
const IGNORE_FILE: &str = ".dockerignore";
const MAX_IGNORE_FILE: u64 = 256 << 10;
const MAX_DEPTH: usize = 128;
const CHUNK: usize = 128 << 10;

/// What a build may see of a project.
pub(super) struct Project {
    root: PathBuf,
    ignore: Ignore,
    rules: PathRules,
}

impl Project {
    /// This blocks.
    pub(super) fn survey(settings: &Settings, provider: ProviderKind, dockerfile: &Path) -> Result<Self> {
        let tools = Tools::Image(Accounts::default());
        let abilities = Abilities { tools, root: RootPowers::Real, ..abilities_of(provider) };
        let provenance = Provenance::new();
        let surroundings = Surroundings::preview(&abilities, &provenance);
        let rules = Boundary::new(settings, &settings.values.policy, surroundings)?.0.rules;
        let root = settings.workspace.clone();
        Ok(Self { ignore: ignored(dockerfile, &root)?, root, rules })
    }

    /// Goes by descriptors, so that a running command cannot lead the walk out through a new link.
    fn add_folder(&self, archive: &mut Archive, folder: BorrowedFd<'_>, at: &Path) -> Result<()> {
        let full = self.root.join(at);
        if at.components().count() > MAX_DEPTH {
            let message = format!("{} is more than {MAX_DEPTH} folders deep", full.display());
            return Err(Error::invalid(message, "list it in .dockerignore"));
        }
        let entries = Dir::read_from(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>).on("list", &full)?;
        let mut names: Vec<_> = entries.iter().map(|entry| OsStr::from_bytes(entry.file_name().to_bytes())).collect();
        names.retain(|&name| name != "." && name != "..");
        names.sort();
        names.into_iter().try_for_each(|name| self.add(archive, folder, name, &at.join(name)))
    }

    fn add(&self, archive: &mut Archive, folder: BorrowedFd<'_>, name: &OsStr, path: &Path) -> Result<()> {
        let (full, text) = (self.root.join(path), path.to_string_lossy());
        let is_excluded = self.ignore.excludes(&text);
        if [DOCKERFILE, IGNORE_FILE].contains(&&*text)
            || (is_excluded && !self.ignore.may_restore_in(&text))
            || !self.rules.exposure(&full).shows_host()
        {
            return Ok(());
        }
        let found = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).on("read", &full)?;
        let open = |flags| {
            let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let opened = rustix::fs::openat(folder, name, flags, Mode::empty()).on("read", &full);
            opened.map_err(|error| error.with_remedy("make it readable, or list it in .dockerignore"))
        };
        let header = |kind, size| {
            let mut header = header(kind, size);
            header.set_mode((u64::from(found.st_mode) & 0o777) as u32);
            header.set_mtime(found.st_mtime.max(0) as u64);
            header
        };
        match FileType::from_raw_mode(found.st_mode) {
            FileType::Directory => {
                if !is_excluded {
                    archive.append_data(&mut header(EntryType::Directory, 0), path, io::empty()).on("send", &full)?;
                }
                self.add_folder(archive, open(OFlags::DIRECTORY)?.as_fd(), path)
            }
            FileType::RegularFile if !is_excluded => {
                let size = found.st_size as u64;
                let mut content = File::from(open(OFlags::RDONLY)?).take(size);
                archive.append_data(&mut header(EntryType::Regular, size), path, &mut content).on("send", &full)?;
                if content.limit() == 0 {
                    Ok(())
                } else {
                    Err(io::Error::other("it shrank meanwhile")).on("send", &full)
                }
            }
            FileType::Symlink if !is_excluded => {
                let to = rustix::fs::readlinkat(folder, name, Vec::new()).on("read", &full)?;
                let to = OsStr::from_bytes(to.as_bytes());
                archive.append_link(&mut header(EntryType::Symlink, 0), path, to).on("send", &full)
            }
            _ => Ok(()),
        }
    }
}

/// A file that is there but cannot be read, as behind a broken link, must not let everything into the build.
pub(super) fn ignored(dockerfile: &Path, root: &Path) -> Result<Ignore> {
    for file in &[dockerfile.with_added_extension("dockerignore"), root.join(IGNORE_FILE)] {
        match file.symlink_metadata() {
            Ok(_) => return read_ignore(file),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error).on("look for", file),
        }
    }
    Ok(Ignore::default())
}

fn read_ignore(file: &Path) -> Result<Ignore> {
    let text = files::read_limited(file, MAX_IGNORE_FILE).and_then(|bytes| files::decode_text(&bytes));
    Ignore::parse(&text.on("read", file)?).map_err(|line| {
        Error::invalid("this is not a valid pattern", "close each [, and put a backslash before a literal one")
            .at(format_args!("{}:{line}", file.display()))
    })
}

fn header(kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header
}

type Archive = tar::Builder<BufWriter<Pipe>>;

/// Blocks while the engine is behind, and fails once the build is over or cancelled.
struct Pipe(Option<mpsc::Sender<io::Result<Bytes>>>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.as_ref().and_then(|sender| sender.blocking_send(Ok(Bytes::copy_from_slice(bytes))).ok());
        if sent.is_none() {
            self.0 = None;
        }
        sent.map(|()| bytes.len()).ok_or_else(|| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The archive, and a task that ends with what kept it from being packed, if anything did.
pub(super) fn stream(
    dockerfile: String,
    project: Option<Project>,
) -> (impl Stream<Item = io::Result<Bytes>>, JoinHandle<Option<Error>>) {
    let (sender, mut receiver) = mpsc::channel(8);
    let packer = tokio::task::spawn_blocking(move || {
        let mut archive = tar::Builder::new(BufWriter::with_capacity(CHUNK, Pipe(Some(sender))));
        let error = pack(&mut archive, &dockerfile, project.as_ref()).err()?;
        // The engine must not take half a context for a whole one.
        let sender = archive.get_mut().get_mut().0.take()?;
        let _ = sender.blocking_send(Err(io::Error::other(error.clone())));
        Some(error)
    });
    (futures::stream::poll_fn(move |context| receiver.poll_recv(context)), packer)
}

fn pack(archive: &mut Archive, dockerfile: &str, project: Option<&Project>) -> Result<()> {
    // The project's patterns are applied here. An engine that applied them again might choose the wrong file.
    let ours = format!("{DOCKERFILE}\n{IGNORE_FILE}\n");
    for (name, text) in [(DOCKERFILE, dockerfile), (IGNORE_FILE, &ours)] {
        let mut header = header(EntryType::Regular, text.len() as u64);
        archive.append_data(&mut header, name, text.as_bytes()).on("send", Path::new(name))?;
    }
    if let Some(project) = project {
        project.add_folder(archive, File::open(&project.root).on("open", &project.root)?.as_fd(), Path::new(""))?;
    }
    archive.finish().and_then(|()| archive.get_mut().flush()).on("send", Path::new("the build's context"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_missing_ignore_file_is_passed_over() {
        let folder = tempfile::tempdir().unwrap();
        let files = ["Dockerfile.dockerignore", IGNORE_FILE].map(|name| folder.path().join(name));
        let dockerfile = folder.path().join("Dockerfile");
        std::fs::write(&files[1], "secret").unwrap();
        assert!(ignored(&dockerfile, folder.path()).unwrap().excludes("secret"));
        std::os::unix::fs::symlink("Dockerfile.dockerignore", &files[0]).unwrap();
        assert!(ignored(&dockerfile, folder.path()).unwrap_err().to_string().contains("Dockerfile.dockerignore"));
    }
}
