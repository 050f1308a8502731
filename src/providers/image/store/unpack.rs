//! Unpacking one layer into an empty folder, in the form that an overlay mounts.
//!
//! Every name is reached from that folder's descriptor, one step at a time, and no link is followed. So a layer can
//! write nothing outside. It gets no devices, no setuid programs and no extended attributes.

use std::cell::Cell;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;
use tar::{Entry, EntryType, Header};

use super::failure::damaged;
use super::room::Room;

const MAX_ENTRIES: usize = 2_000_000;
const MAX_PATH: usize = 4096;
const MAX_DEPTH: usize = 256;
/// Of one entry's headers, which `tar` reads into memory.
const MAX_HEADERS: u64 = 1 << 20;
/// Of all folders' paths, which are kept until the end.
const MAX_FOLDER_PATHS: usize = 128 << 20;
/// What an entry takes of the disk besides its content.
const ENTRY_BYTES: u64 = 4096;
const WHITEOUT: &[u8] = b".wh.";
/// After `WHITEOUT`: the folder hides all that lower layers have in it.
const OPAQUE: &str = ".wh..opq";
const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// Fails once `left` bytes have been read.
struct Metered<'a, R> {
    inner: R,
    left: &'a Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        self.left
            .set(self.left.get().checked_sub(length as u64).ok_or_else(|| damaged("an entry's header is too long"))?);
        Ok(length)
    }
}

#[derive(Clone, Copy)]
struct Attributes {
    mode: Mode,
    modified: i64,
    /// Only root can give a file away.
    owner: Option<(Uid, Gid)>,
}

struct Unpacker {
    top: OwnedFd,
    /// The folders on the way to the last entry, below the top.
    open: Vec<(OsString, OwnedFd)>,
    /// Their modes are set last, since one may forbid writing.
    folders: Vec<(PathBuf, Attributes)>,
    folder_path_bytes: usize,
    is_root: bool,
    buffer: Vec<u8>,
}

/// Makes the folder `into`.
pub(super) fn unpack(layer: impl Read, into: &Path, mut room: Room) -> io::Result<()> {
    std::fs::create_dir(into)?;
    let mut unpacker = Unpacker {
        top: fs::open(into, FOLDER, Mode::empty())?,
        open: Vec::new(),
        folders: Vec::new(),
        folder_path_bytes: 0,
        is_root: rustix::process::geteuid().is_root(),
        buffer: vec![0; 128 << 10],
    };
    let left = Cell::new(MAX_HEADERS);
    let mut archive = tar::Archive::new(Metered { inner: layer, left: &left });
    let mut count = 0;
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path = plain_path(&entry.path()?)?;
        // Folders that the layer only implies count too.
        let new_names = path.iter().count() - unpacker.shared_depth(&path);
        count += new_names.max(1);
        if count > MAX_ENTRIES {
            return Err(damaged(format_args!("it has over {MAX_ENTRIES} files")));
        }
        room.take(entry.size().saturating_add(ENTRY_BYTES * new_names as u64))?;
        left.set(u64::MAX);
        unpacker.add(&path, &mut entry).map_err(|error| io::Error::new(error.kind(), format!("{path:?}: {error}")))?;
        io::copy(&mut entry, &mut io::sink())?;
        left.set(MAX_HEADERS);
    }
    unpacker.close_folders()
}

/// `path` from the layer's top.
fn plain_path(path: &Path) -> io::Result<PathBuf> {
    if path.as_os_str().len() > MAX_PATH || path.components().count() > MAX_DEPTH {
        return Err(damaged(format_args!("a path is over {MAX_PATH} bytes or {MAX_DEPTH} folders")));
    }
    if path.components().any(|step| step == Component::ParentDir) {
        return Err(damaged(format_args!("the path {path:?} leads outside")));
    }
    Ok(path.components().filter(|step| matches!(step, Component::Normal(_))).collect())
}

impl Unpacker {
    fn add(&mut self, path: &Path, entry: &mut Entry<'_, impl Read>) -> io::Result<()> {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
        let kind = entry.header().entry_type();
        if kind.is_pax_global_extensions() {
            return Ok(());
        }
        let attributes = self.attributes(entry.header())?;
        self.enter(folder)?;
        let parent = self.open.last().map_or(self.top.as_fd(), |(_, folder)| folder.as_fd());
        if let Some(hidden) = name.as_bytes().strip_prefix(WHITEOUT) {
            return white_out(parent, OsStr::from_bytes(hidden));
        }
        match kind {
            EntryType::Directory => {
                make_folder(parent, name)?;
                self.folder_path_bytes += path.as_os_str().len();
                if self.folder_path_bytes > MAX_FOLDER_PATHS {
                    return Err(damaged("the layer has too many folders"));
                }
                self.folders.push((path.to_owned(), attributes));
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut file = File::from(replacing(parent, name, || fs::openat(parent, name, flags, Mode::RUSR))?);
                copy(entry, &mut file, &mut self.buffer)?;
                attributes.apply(file.as_fd())?;
            }
            EntryType::Symlink => {
                let text = entry.link_name()?.unwrap_or_default();
                replacing(parent, name, || fs::symlinkat(&*text, parent, name))?;
                fs::utimensat(parent, name, &attributes.times(), AtFlags::SYMLINK_NOFOLLOW)?;
            }
            EntryType::Link => {
                let original = plain_path(&entry.link_name()?.unwrap_or_default())?;
                let missing = |_| damaged(format_args!("it is a hard link to {original:?}, which the layer lacks"));
                let its_folder = open_below(&self.top, original.parent().unwrap_or(&original)).map_err(missing)?;
                let its_name = original.file_name().unwrap_or_default();
                replacing(parent, name, || fs::linkat(&its_folder, its_name, parent, name, AtFlags::empty()))
                    .map_err(missing)?;
            }
            // Devices and pipes.
            _ => {}
        }
        Ok(())
    }

    fn attributes(&self, header: &Header) -> io::Result<Attributes> {
        let id = |found: io::Result<u64>| u32::try_from(found.ok()?).ok().filter(|&id| id != u32::MAX);
        let owner = id(header.uid()).zip(id(header.gid())).filter(|&ids| self.is_root && ids != (0, 0));
        Ok(Attributes {
            mode: Mode::from_raw_mode(header.mode()? & 0o1777),
            modified: header.mtime().unwrap_or(0).try_into().unwrap_or(0),
            owner: owner.map(|(uid, gid)| (Uid::from_raw(uid), Gid::from_raw(gid))),
        })
    }

    /// How many of the first folders of `path` are open.
    fn shared_depth(&self, path: &Path) -> usize {
        self.open.iter().zip(path).take_while(|((open, _), name)| open == name).count()
    }

    /// Makes `folder` the last of the open ones, and creates what is missing on the way.
    fn enter(&mut self, folder: &Path) -> io::Result<()> {
        let shared = self.shared_depth(folder);
        self.open.truncate(shared);
        for name in folder.iter().skip(shared) {
            let parent = self.open.last().map_or(self.top.as_fd(), |(_, folder)| folder.as_fd());
            let opened = match fs::openat(parent, name, FOLDER, Mode::empty()) {
                Err(Errno::NOENT) => make_implied_folder(parent, name)?,
                Err(Errno::LOOP | Errno::NOTDIR) => {
                    return Err(damaged(format_args!("it lies below {name:?}, which is a link or a file")));
                }
                opened => opened?,
            };
            self.open.push((name.to_owned(), opened));
        }
        Ok(())
    }

    fn close_folders(mut self) -> io::Result<()> {
        // Inner folders come first. Of two entries for one folder, the later holds.
        self.folders.reverse();
        self.folders.sort_by(|(one, _), (other, _)| other.cmp(one));
        self.folders.dedup_by(|(one, _), (other, _)| one == other);
        for (path, attributes) in &self.folders {
            match open_below(&self.top, path) {
                // A later entry has replaced it.
                Err(Errno::LOOP | Errno::NOTDIR | Errno::NOENT) => {}
                opened => attributes.apply(opened?.as_fd())?,
            }
        }
        Ok(())
    }
}

impl Attributes {
    fn times(self) -> Timestamps {
        let time = Timespec { tv_sec: self.modified, tv_nsec: 0 };
        Timestamps { last_access: time, last_modification: time }
    }

    fn apply(self, file: BorrowedFd<'_>) -> io::Result<()> {
        if let Some((uid, gid)) = self.owner {
            match fs::fchown(file, Some(uid), Some(gid)) {
                // Root in a container may have no such id.
                Ok(()) | Err(Errno::INVAL) => {}
                Err(error) => return Err(error.into()),
            }
        }
        fs::fchmod(file, self.mode)?;
        Ok(fs::futimens(file, &self.times())?)
    }
}

fn copy(entry: &mut Entry<'_, impl Read>, file: &mut File, buffer: &mut [u8]) -> io::Result<()> {
    let mut left = entry.size();
    while left > 0 {
        let length = left.min(buffer.len() as u64) as usize;
        entry.read_exact(&mut buffer[..length])?;
        io::Write::write_all(file, &buffer[..length])?;
        left -= length as u64;
    }
    Ok(())
}

fn open_below(top: &OwnedFd, folder: &Path) -> Result<OwnedFd, Errno> {
    let within = fs::ResolveFlags::BENEATH | fs::ResolveFlags::NO_SYMLINKS;
    fs::openat2(top, Path::new(".").join(folder), FOLDER, Mode::empty(), within)
}

/// Runs `make`, and again without any earlier entry of that name.
fn replacing<T>(parent: BorrowedFd<'_>, name: &OsStr, make: impl Fn() -> Result<T, Errno>) -> Result<T, Errno> {
    match make() {
        Err(Errno::EXIST) => {}
        made => return made,
    }
    match fs::unlinkat(parent, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?,
        removed => removed?,
    }
    make()
}

fn make_implied_folder(parent: BorrowedFd<'_>, name: &OsStr) -> Result<OwnedFd, Errno> {
    fs::mkdirat(parent, name, Mode::RWXU)?;
    let folder = fs::openat(parent, name, FOLDER, Mode::empty())?;
    fs::fchmod(&folder, Mode::from_raw_mode(0o755))?;
    Ok(folder)
}

fn make_folder(parent: BorrowedFd<'_>, name: &OsStr) -> Result<(), Errno> {
    match fs::mkdirat(parent, name, Mode::RWXU) {
        Err(Errno::EXIST) => {}
        made => return made,
    }
    match fs::unlinkat(parent, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => Ok(()),
        // What it replaces has hidden the lower layers.
        removed => make_opaque(removed.and_then(|()| make_implied_folder(parent, name))?.as_fd()),
    }
}

fn make_opaque(folder: BorrowedFd<'_>) -> Result<(), Errno> {
    fs::fsetxattr(folder, "user.overlay.opaque", b"y", XattrFlags::empty())
}

/// Hides what lower layers have at `name`. It hides nothing of this layer.
fn white_out(parent: BorrowedFd<'_>, name: &OsStr) -> io::Result<()> {
    if name == OPAQUE {
        return Ok(make_opaque(parent)?);
    }
    if matches!(name.as_bytes(), b"" | b"." | b"..") {
        return Err(damaged("it is a whiteout without a name"));
    }
    match fs::mknodat(parent, name, FileType::CharacterDevice, Mode::empty(), 0) {
        Err(Errno::EXIST) => match fs::openat(parent, name, FOLDER, Mode::empty()) {
            Ok(folder) => Ok(make_opaque(folder.as_fd())?),
            Err(Errno::LOOP | Errno::NOTDIR) => Ok(()),
            Err(error) => Err(error.into()),
        },
        made => Ok(made?),
    }
}
