//! Making another sandbox's changes in this one.
//!
//! The changes are not trusted: no path outside the scope is touched, and no link is followed. What this sandbox has
//! changed too is never replaced: the other version gets a name beside it.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, Timespec, Timestamps, UTIME_OMIT, XattrFlags};
use rustix::process::geteuid;

use super::permissions::FinalModes;
use super::records::{self, Action, Change, Content, Entry, Kind, Time};
use super::scope::Scope;
use crate::step::Step;
use crate::sys;

const MAX_NAMED_CONFLICTS: usize = 20;

struct Unpacker<'a> {
    scope: &'a Scope,
    modes: FinalModes,
    /// The folder that was last made ready to write in.
    open_folder: Option<PathBuf>,
    /// Where each file went, for its other names.
    placed: HashMap<PathBuf, PathBuf>,
    /// The names that were given to one of two versions of a path.
    conflicts: Vec<PathBuf>,
}

pub(super) fn unpack(scope: &Scope, input: &mut impl Read, output: &mut impl Write) -> io::Result<()> {
    let mut unpacker = Unpacker {
        scope,
        modes: FinalModes::default(),
        open_folder: None,
        placed: HashMap::new(),
        conflicts: Vec::new(),
    };
    while let Some(change) = records::read::<Option<Change>>(input)? {
        unpacker.apply(&change, input).step(format_args!("write {}", change.path.display()))?;
    }
    unpacker.modes.apply()?;
    for path in unpacker.conflicts.iter().take(MAX_NAMED_CONFLICTS) {
        writeln!(output, "{}", path.display())?;
    }
    Ok(())
}

impl Unpacker<'_> {
    fn apply(&mut self, change: &Change, input: &mut impl Read) -> io::Result<()> {
        let Change { path, before, action } = change;
        if !self.scope.contains(path) {
            // A mount hides the path in this sandbox.
            if let Action::Put(Entry { kind: Kind::File { .. }, .. }) = action {
                skip_content(input)?;
            }
            return Ok(());
        }
        match action {
            Action::Remove => self.remove(path, before.as_ref()),
            Action::Put(entry) if entry.is_folder() => self.put_folder(path, entry),
            Action::Put(entry) => {
                let place = self.replace(change, Some(entry), |draft| create(draft, entry, input))?;
                self.placed.insert(path.clone(), place);
                Ok(())
            }
            Action::HardLink(first_name) => {
                let Some(file) = self.placed.get(first_name).cloned() else {
                    return Err(io::Error::other("it is another name of a file that has not come"));
                };
                self.replace(change, None, |draft| fs::hard_link(file, draft))?;
                Ok(())
            }
        }
    }

    /// What is at `path`, whose folders are known to be no links.
    fn current(&self, path: &Path) -> io::Result<Option<Entry>> {
        let mut entry = match fs::symlink_metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            found => Entry::of(path, &found?)?,
        };
        if let Some(entry) = &mut entry
            && let Some(mode) = self.modes.get(path)
        {
            entry.mode = mode;
        }
        Ok(entry)
    }

    fn remove(&mut self, path: &Path, before: Option<&Entry>) -> io::Result<()> {
        let is_real_folder = |folder: &Path| fs::symlink_metadata(folder).is_ok_and(|found| found.is_dir());
        if self.scope.has_mark_below(path) || !path.ancestors().skip(1).all(is_real_folder) {
            return Ok(());
        }
        let Some(current) = self.current(path)? else { return Ok(()) };
        if Some(&current) != before {
            return Ok(());
        }
        self.open_parent(path)?;
        if !current.is_folder() {
            return fs::remove_file(path);
        }
        match fs::remove_dir(path) {
            Ok(()) => self.modes.forget(path),
            // This sandbox has put something there.
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn put_folder(&mut self, path: &Path, entry: &Entry) -> io::Result<()> {
        self.open_parent(path)?;
        self.make_folder(path)?;
        set_owner(path, entry)?;
        if self.current(path)?.is_none_or(|current| current.mode != entry.mode) {
            self.modes.set(path, entry.mode);
        }
        Ok(())
    }

    /// Has `make` create a draft, and renames that into place. Returns the name that it got.
    fn replace(
        &mut self,
        change: &Change,
        wanted: Option<&Entry>,
        make: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<PathBuf> {
        let path = &change.path;
        self.open_parent(path)?;
        let draft = path.with_file_name(format!(".cofferdam-carry-{}", std::process::id()));
        let result = make(&draft).and_then(|()| {
            let place = match self.current(path)? {
                None => path.clone(),
                Some(current) if current.is_folder() => self.name_for_conflict(path),
                Some(current) if change.before.as_ref() == Some(&current) || wanted == Some(&current) => path.clone(),
                Some(_) => self.name_for_conflict(path),
            };
            fs::rename(&draft, &place)?;
            Ok(place)
        });
        if result.is_err() {
            let _ = fs::remove_file(&draft);
        }
        result
    }

    /// Makes the folders that lead to `path`, and lets us write in the last.
    fn open_parent(&mut self, path: &Path) -> io::Result<()> {
        let Some(parent) = path.parent() else { return Ok(()) };
        if self.open_folder.as_deref() == Some(parent) {
            return Ok(());
        }
        let folders: Vec<_> = parent.ancestors().collect();
        for folder in folders.into_iter().rev() {
            self.make_folder(folder)?;
            self.modes.open_up(folder, Access::EXEC_OK)?;
        }
        match self.modes.open_up(parent, Access::WRITE_OK) {
            // A root's parent may be read-only, and is not written in.
            Err(error) if error.kind() == ErrorKind::ReadOnlyFilesystem => {}
            opened => opened?,
        }
        self.open_folder = Some(parent.to_owned());
        Ok(())
    }

    fn make_folder(&mut self, path: &Path) -> io::Result<()> {
        match fs::symlink_metadata(path) {
            Ok(found) if found.is_dir() => return Ok(()),
            Ok(_) if self.scope.contains(path) => fs::rename(path, self.name_for_conflict(path))?,
            Ok(_) => return Err(ErrorKind::NotADirectory.into()),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        DirBuilder::new().mode(0o755).create(path)
    }

    fn name_for_conflict(&mut self, path: &Path) -> PathBuf {
        let mut number = 1;
        loop {
            let mut name = path.as_os_str().to_owned();
            name.push(format!(".conflict-{number}"));
            if fs::symlink_metadata(&name).is_err() {
                self.conflicts.push(name.clone().into());
                return name.into();
            }
            number += 1;
        }
    }
}

fn create(draft: &Path, entry: &Entry, input: &mut impl Read) -> io::Result<()> {
    match &entry.kind {
        Kind::File { size, modified } => {
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(draft)?;
            receive_content(&mut file, input)?;
            file.set_len(*size)?;
            // Before the mode, since a new owner takes the setuid bit away.
            set_owner(draft, entry)?;
            file.set_permissions(Permissions::from_mode(entry.mode))?;
            set_modified(&file, *modified)
        }
        Kind::Link(text) => {
            symlink(text, draft)?;
            set_owner(draft, entry)
        }
        Kind::Fifo => {
            sys::make_fifo(draft)?;
            set_owner(draft, entry)?;
            fs::set_permissions(draft, Permissions::from_mode(entry.mode))
        }
        Kind::Folder => Err(ErrorKind::IsADirectory.into()),
    }
}

fn receive_content(file: &mut File, input: &mut impl Read) -> io::Result<()> {
    while let Some(content) = records::read(input)? {
        match content {
            Content::Data { offset, length } => {
                file.seek(io::SeekFrom::Start(offset))?;
                copy_exactly(input, length, file)?;
            }
            Content::Attribute { name, value } => {
                rustix::fs::fsetxattr(&*file, name.as_slice(), &value, XattrFlags::empty())?;
            }
        }
    }
    Ok(())
}

fn skip_content(input: &mut impl Read) -> io::Result<()> {
    while let Some(content) = records::read(input)? {
        if let Content::Data { length, .. } = content {
            copy_exactly(input, length, &mut io::sink())?;
        }
    }
    Ok(())
}

fn copy_exactly(input: &mut impl Read, length: u64, output: &mut impl Write) -> io::Result<()> {
    let mut bytes = vec![0; length.min(cofferdam_protocol::CHUNK as u64) as usize];
    if bytes.len() as u64 != length {
        return Err(io::Error::other("a piece of the file is too large"));
    }
    input.read_exact(&mut bytes)?;
    output.write_all(&bytes)
}

fn set_owner(path: &Path, entry: &Entry) -> io::Result<()> {
    let found = fs::symlink_metadata(path)?;
    if found.uid() == entry.uid && found.gid() == entry.gid {
        return Ok(());
    }
    match lchown(path, Some(entry.uid), Some(entry.gid)) {
        // Only root can give a file away. To anyone else, a file that they could write is as good as their own.
        Err(error) if error.kind() == ErrorKind::PermissionDenied && !geteuid().is_root() => Ok(()),
        changed => changed,
    }
}

fn set_modified(file: &File, time: Time) -> io::Result<()> {
    let times = Timestamps {
        last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
        last_modification: Timespec { tv_sec: time.seconds, tv_nsec: time.nanoseconds as _ },
    };
    Ok(rustix::fs::futimens(file, &times)?)
}
