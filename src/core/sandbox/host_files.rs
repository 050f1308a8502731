//! The files on the host that one sandbox needs: its support folder, and its mount points.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::tasks::locked;
use cofferdam_os::folder::{Kind, OpenFolder, give_open};
use cofferdam_os::socket;
use cofferdam_policy::boundary::{Layout, Places, Scaffold};
use cofferdam_protocol::launch::{Mount, MountKind};

use crate::state;
use crate::state::folder::Owner;

/// A path inside one of our folders: that folder, and the rest.
type Point = (PathBuf, PathBuf);

/// The mount points that a session's sandboxes have made, and how many use each.
pub(super) type MountPoints = Arc<Mutex<BTreeMap<Point, usize>>>;

/// Removes its files when dropped, so that an ended grant leaves no empty stand-in behind.
pub(super) struct HostFiles {
    support: Option<PathBuf>,
    shared: MountPoints,
    used: Vec<Point>,
}

impl HostFiles {
    /// Makes mount points as the user: an engine would make missing ones as root.
    pub(super) fn prepare(layout: &Layout, places: &Places, owner: Owner, shared: &MountPoints) -> Result<Self> {
        let mut files = Self { support: Some(places.support.clone()), shared: shared.clone(), used: Vec::new() };
        state::private_folder(&places.support)?;
        state::set_mode(&places.support, 0o755)?;
        layout.scaffolds.iter().try_for_each(make_scaffold)?;
        let sources: BTreeMap<_, _> =
            layout.mounts.iter().map(|mount| (mount.target.as_path(), &mount.source)).collect();
        for mount in layout.mounts.iter().filter(|mount| mount.kind != MountKind::Link) {
            let Some((outer, &base)) = mount.target.ancestors().skip(1).find_map(|at| sources.get_key_value(at)) else {
                continue;
            };
            let is_ours = [&places.home, &places.tmp].contains(&base)
                || base.starts_with(&places.support)
                || base.starts_with(&places.cache);
            if let Some(rest) = mount.target.strip_prefix(outer).ok().filter(|_| is_ours) {
                files
                    .make_point((base, rest), mount, owner, !base.starts_with(&places.cache))
                    .on("make a mount point for", &mount.target)?;
            }
        }
        for scaffold in &layout.scaffolds {
            if let Scaffold::Folder { path, mode } = scaffold {
                state::set_mode(path, *mode)?;
            }
        }
        Ok(files)
    }

    /// For a session whose whole folder is about to go.
    pub(super) fn leave(mut self) {
        (self.support, self.used) = (None, Vec::new());
    }

    /// Commands can write where this works, so it follows no link. Only one that `is_ours_alone` is removed afterwards.
    fn make_point(
        &mut self,
        (base, rest): (&Path, &Path),
        mount: &Mount,
        owner: Owner,
        is_ours_alone: bool,
    ) -> io::Result<()> {
        let mut shared = locked(&self.shared);
        let mut folder = OpenFolder::at(base)?;
        let mut so_far = PathBuf::new();
        for name in rest {
            so_far.push(name);
            let is_folder = so_far != rest || mount.source.is_dir();
            let wanted = if is_folder { Kind::Folder } else { Kind::File };
            let found = folder.status(name)?.map(|status| status.kind);
            let point = (base.to_owned(), so_far.clone());
            if found != Some(wanted) {
                if found.is_some() {
                    folder.rename_over(name, format!("{}.{}", name.display(), state::random_id()).as_ref())?;
                }
                match create(&folder, name, wanted, owner) {
                    Ok(()) if is_ours_alone => drop(shared.entry(point.clone()).or_default()),
                    Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                    Ok(()) | Err(_) => {}
                }
            }
            if let Some(users) = shared.get_mut(&point) {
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

fn make_scaffold(scaffold: &Scaffold) -> Result<()> {
    match scaffold {
        Scaffold::File { path, content, mode } => {
            std::fs::write(path, content).on("write", path).and_then(|()| state::set_mode(path, *mode))
        }
        Scaffold::Socket(path) => socket::create_dead(path).on("create", path),
        Scaffold::Folder { path, .. } => state::private_folder(path),
    }
}

/// Brings a live sandbox's support folder from one layout to the next.
pub(super) fn renew_scaffolds(old: &Layout, new: &Layout) -> Result<()> {
    for scaffold in new.scaffolds.iter().filter(|scaffold| !old.scaffolds.contains(scaffold)) {
        make_scaffold(scaffold)?;
        if let Scaffold::Folder { path, mode } = scaffold {
            state::set_mode(path, *mode)?;
        }
    }
    Ok(())
}

/// The folder `rest` within `base`, made if need be. Commands can write there, so it follows no link.
pub(super) fn open_or_make(base: &OpenFolder, rest: &Path, owner: Owner) -> io::Result<OpenFolder> {
    rest.iter().try_fold(base.enter(".".as_ref())?, |folder, name| match folder.enter(name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => match create(&folder, name, Kind::Folder, owner) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            Ok(()) | Err(_) => folder.enter(name),
        },
        opened => opened,
    })
}

fn create(parent: &OpenFolder, name: &OsStr, kind: Kind, owner: Owner) -> io::Result<()> {
    if kind == Kind::Folder {
        parent.create_folder(name, 0o700)?;
        parent.set_folder_mode(name, owner.folder_mode() as u16)?;
        if let Owner::Other(ids) = owner { parent.enter(name)?.give(".".as_ref(), ids) } else { Ok(()) }
    } else {
        // Unreadable, so that to the session's other sandboxes it does not look like an empty file.
        let file = parent.create_file_with(name, 0)?;
        if let Owner::Other(ids) = owner { give_open(&file, ids) } else { Ok(()) }
    }
}

/// Removes a mount point, unless a command has put something there.
fn remove_point((base, rest): &Point) -> Option<()> {
    let parent = rest.parent()?.iter().try_fold(OpenFolder::at(base).ok()?, |folder, name| folder.enter(name).ok())?;
    let name = rest.file_name()?;
    match parent.status(name).ok()?? {
        found if found.kind == Kind::Folder => parent.remove_folder(name).ok(),
        found if found.size == 0 => parent.remove_file(name).ok(),
        _ => None,
    }
}

impl Drop for HostFiles {
    fn drop(&mut self) {
        let mut shared = locked(&self.shared);
        for point in self.used.iter().rev() {
            let users = shared.entry(point.clone()).or_insert(1);
            *users -= 1;
            if *users == 0 {
                shared.remove(point);
                remove_point(point);
            }
        }
        let _ = self.support.as_deref().map(state::remove_tree);
    }
}
