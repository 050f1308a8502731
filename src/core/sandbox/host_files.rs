//! The files on the host that one sandbox needs: its support folder, and its mount points.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::tasks::locked;
use cofferdam_os::folder::{Kind, OpenFolder, fchown};
use cofferdam_os::socket;
use cofferdam_policy::boundary::{Layout, SessionFolders, SupportEntry};
use cofferdam_protocol::launch::{Mount, MountKind};

use crate::state;
use crate::state::folder::Owner;

/// A mount point inside one of our folders.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Point {
    base: PathBuf,
    /// The path from `base`.
    rest: PathBuf,
}

/// What becomes of a mount point once no sandbox uses it.
#[derive(Clone, Copy, PartialEq)]
enum Cleanup {
    Remove,
    /// For the package cache, which other sessions may be using.
    Keep,
}

/// The mount points that a session's sandboxes have made, and how many use each.
pub(super) type MountPoints = Arc<Mutex<BTreeMap<Point, usize>>>;

/// Removes its files when dropped, so that an ended grant leaves no empty stand-in behind.
pub(super) struct HostFiles {
    /// The support folder, and that of the changes to an image.
    folders: Vec<PathBuf>,
    mount_points: MountPoints,
    used: Vec<Point>,
}

impl HostFiles {
    /// Makes mount points as the user: an engine would make missing ones as root.
    pub(super) fn prepare(
        layout: &Layout,
        places: &SessionFolders,
        owner: Owner,
        mount_points: &MountPoints,
    ) -> Result<Self> {
        let folders = vec![places.support.clone(), places.changes.clone()];
        let mut files = Self { folders, mount_points: mount_points.clone(), used: Vec::new() };
        state::private_folder(&places.support)?;
        state::set_mode(&places.support, 0o755)?;
        for scaffold in &layout.scaffolds {
            make_scaffold(scaffold)?;
        }
        let sources: BTreeMap<_, _> =
            layout.mounts.iter().map(|mount| (mount.target.as_path(), &mount.source)).collect();
        for mount in layout.mounts.iter().filter(|mount| mount.kind != MountKind::Link) {
            let Some((outer, &base)) = mount.target.ancestors().skip(1).find_map(|at| sources.get_key_value(at)) else {
                continue;
            };
            let is_ours = [&places.home, &places.tmp, &places.var_tmp].contains(&base)
                || base.starts_with(&places.support)
                || base.starts_with(&places.cache);
            if is_ours && let Ok(rest) = mount.target.strip_prefix(outer) {
                let cleanup = if base.starts_with(&places.cache) { Cleanup::Keep } else { Cleanup::Remove };
                files.make_point(base, rest, mount, owner, cleanup).on("make a mount point for", &mount.target)?;
            }
        }
        for scaffold in &layout.scaffolds {
            if let SupportEntry::Folder { path, mode } = scaffold {
                state::set_mode(path, *mode)?;
            }
        }
        Ok(files)
    }

    /// Leaves the files in place, for a session whose whole folder is about to go.
    pub(super) fn skip_removal(mut self) {
        self.folders.clear();
        self.used.clear();
    }

    /// Makes `rest` within `base`. Commands can write there, so this follows no link.
    fn make_point(
        &mut self,
        base: &Path,
        rest: &Path,
        mount: &Mount,
        owner: Owner,
        cleanup: Cleanup,
    ) -> io::Result<()> {
        let mut mount_points = locked(&self.mount_points);
        let mut folder = OpenFolder::at(base)?;
        let mut so_far = PathBuf::new();
        for name in rest {
            so_far.push(name);
            let is_folder = so_far != rest || mount.source.is_dir();
            let wanted = if is_folder { Kind::Folder } else { Kind::File };
            let found = folder.status(name)?.map(|status| status.kind);
            let point = Point { base: base.to_owned(), rest: so_far.clone() };
            if found != Some(wanted) {
                if found.is_some() {
                    folder.rename_over(name, format!("{}.{}", name.display(), state::random_id()).as_ref())?;
                }
                match create(&folder, name, wanted, owner) {
                    Ok(()) if cleanup == Cleanup::Remove => {
                        mount_points.entry(point.clone()).or_default();
                    }
                    Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                    Ok(()) | Err(_) => {}
                }
            }
            if let Some(users) = mount_points.get_mut(&point) {
                *users += 1;
                self.used.push(point);
            }
            if is_folder {
                folder = folder.enter(name)?;
            }
        }
        Ok(())
    }
}

fn make_scaffold(scaffold: &SupportEntry) -> Result<()> {
    match scaffold {
        SupportEntry::File { path, content, mode } => {
            std::fs::write(path, content).on("write", path)?;
            state::set_mode(path, *mode)
        }
        SupportEntry::Socket(path) => socket::create_dead(path).on("create", path),
        SupportEntry::Folder { path, .. } => state::private_folder(path),
    }
}

/// Brings a live sandbox's support folder from one layout to the next.
pub(super) fn renew_scaffolds(old: &Layout, new: &Layout) -> Result<()> {
    for scaffold in new.scaffolds.iter().filter(|scaffold| !old.scaffolds.contains(scaffold)) {
        make_scaffold(scaffold)?;
        if let SupportEntry::Folder { path, mode } = scaffold {
            state::set_mode(path, *mode)?;
        }
    }
    Ok(())
}

/// The folder `rest` within `base`, made if need be. Commands can write there, so it follows no link.
pub(super) fn open_or_make(base: &OpenFolder, rest: &Path, owner: Owner) -> io::Result<OpenFolder> {
    let mut folder = base.enter(".".as_ref())?;
    for name in rest {
        folder = match folder.enter(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => match create(&folder, name, Kind::Folder, owner) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                Ok(()) | Err(_) => folder.enter(name)?,
            },
            opened => opened?,
        };
    }
    Ok(folder)
}

fn create(parent: &OpenFolder, name: &OsStr, kind: Kind, owner: Owner) -> io::Result<()> {
    if kind == Kind::Folder {
        parent.create_folder(name, 0o700)?;
        parent.set_folder_mode(name, owner.folder_mode() as u16)?;
        if let Owner::Other(ids) = owner { parent.enter(name)?.give(".".as_ref(), ids) } else { Ok(()) }
    } else {
        // Unreadable, so that to the session's other sandboxes it does not look like an empty file.
        let file = parent.create_file_with(name, 0)?;
        if let Owner::Other(ids) = owner { fchown(&file, ids) } else { Ok(()) }
    }
}

/// Removes a mount point, unless a command has put something there.
fn remove_point(point: &Point) -> Option<()> {
    let Point { base, rest } = point;
    let folders = rest.parent()?;
    let mut parent = OpenFolder::at(base).ok()?;
    for name in folders {
        parent = parent.enter(name).ok()?;
    }
    let name = rest.file_name()?;
    match parent.status(name).ok()?? {
        found if found.kind == Kind::Folder => parent.remove_folder(name).ok(),
        found if found.stamp.size == 0 => parent.remove_file(name).ok(),
        _ => None,
    }
}

impl Drop for HostFiles {
    fn drop(&mut self) {
        let mut mount_points = locked(&self.mount_points);
        for point in self.used.iter().rev() {
            let users = mount_points.entry(point.clone()).or_insert(1);
            *users -= 1;
            if *users == 0 {
                mount_points.remove(point);
                remove_point(point);
            }
        }
        for folder in &self.folders {
            let _ = state::remove_tree(folder);
        }
    }
}
