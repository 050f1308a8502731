//! Listing the files in a scope.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::Access;

use super::permissions::FinalModes;
use super::records::{self, Entry, Listed};
use super::scope::Scope;
use crate::step::Step;

const MAX_PATHS: usize = 2_000_000;

/// A path as this sandbox has it.
pub(super) struct Found {
    pub(super) entry: Entry,
    pub(super) changed: SystemTime,
    /// The device and inode of a file that has other names.
    pub(super) shared_inode: Option<[u64; 2]>,
}

pub(super) fn print(scope: &Scope, output: &mut impl Write) -> io::Result<()> {
    for (path, found) in walk(scope, &mut FinalModes::default())? {
        records::write(output, &Some(Listed { path, entry: found.entry }))?;
    }
    records::write(output, &None::<Listed>)
}

/// Reads what [`print`] wrote, and keeps what is in `scope`.
pub(super) fn read(scope: &Scope, input: &mut impl Read) -> io::Result<BTreeMap<PathBuf, Entry>> {
    let mut entries = BTreeMap::new();
    while let Some(Listed { path, entry }) = records::read(input)? {
        if scope.contains(&path) {
            entries.insert(path, entry);
        }
        check_count(entries.len())?;
    }
    Ok(entries)
}

/// Everything in `scope`. The folders that had to be opened up stay so until `modes` is applied.
pub(super) fn walk(scope: &Scope, modes: &mut FinalModes) -> io::Result<BTreeMap<PathBuf, Found>> {
    let mut all = BTreeMap::new();
    let mut pending: Vec<_> = scope.roots().filter(|root| !leads_through_link(root)).map(Path::to_owned).collect();
    while let Some(path) = pending.pop() {
        let Some(found) = look_at(&path).step(format_args!("look at {}", path.display()))? else { continue };
        if found.entry.is_folder() {
            let children = list(&path, modes).step(format_args!("list {}", path.display()))?;
            pending.extend(children.into_iter().filter(|child| !scope.is_marked(child)));
        }
        all.insert(path, found);
        check_count(all.len())?;
    }
    Ok(all)
}

fn check_count(paths: usize) -> io::Result<()> {
    if paths > MAX_PATHS {
        return Err(io::Error::other(format!("the sandbox has over {MAX_PATHS} files of its own")));
    }
    Ok(())
}

/// Behind a link, a root could be a mount of the host's under another name.
fn leads_through_link(root: &Path) -> bool {
    root.ancestors().skip(1).any(Path::is_symlink)
}

fn look_at(path: &Path) -> io::Result<Option<Found>> {
    let described = fs::symlink_metadata(path).and_then(|found| describe(path, &found));
    match described {
        Err(error) if is_out_of_reach(&error) => Ok(None),
        described => described,
    }
}

fn describe(path: &Path, found: &Metadata) -> io::Result<Option<Found>> {
    let Some(entry) = Entry::of(path, found)? else { return Ok(None) };
    let changed = SystemTime::UNIX_EPOCH + Duration::new(found.ctime().max(0) as u64, found.ctime_nsec() as u32);
    let shared_inode = if found.is_file() && found.nlink() > 1 { Some([found.dev(), found.ino()]) } else { None };
    Ok(Some(Found { entry, changed, shared_inode }))
}

fn list(folder: &Path, modes: &mut FinalModes) -> io::Result<Vec<PathBuf>> {
    match modes.open_up(folder, Access::READ_OK | Access::EXEC_OK).and_then(|()| fs::read_dir(folder)) {
        Ok(entries) => entries.map(|entry| Ok(entry?.path())).collect(),
        Err(error) if is_out_of_reach(&error) => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

/// Whether a path has just gone, or is closed to commands too, so that none can have put its work there.
pub(super) fn is_out_of_reach(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem
    )
}
