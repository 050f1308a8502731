//! Checks that the sandbox's mounts are the ones that the host ordered, and still stand.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cofferdam_os::mountinfo::{self, Entry};
use cofferdam_protocol::{CANARY, Flaw, MountCheck, Probe, SUPPORT, ToHost};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::step::Step;
use crate::strays;

/// The first mount that shows another file than the host saw: the engine sees other files than
/// the host does, or the source was swapped for a link while the sandbox started.
pub(crate) fn mismatch(probes: &[Probe]) -> Option<&Path> {
    let differs = |probe: &&Probe| match std::fs::metadata(&probe.path) {
        Ok(found) => found.ino() != probe.inode && probe.changed != Some((found.ctime(), found.ctime_nsec())),
        // Out of this user's reach, and so out of every command's.
        Err(error) => error.kind() != io::ErrorKind::PermissionDenied,
    };
    probes.iter().find(differs).map(|probe| probe.path.as_path())
}

/// Mount points that the boundary depends on.
#[derive(Default)]
pub(crate) struct Covers {
    paths: Vec<PathBuf>,
    /// The covers that hide a socket. These need no mount while nothing is in their place.
    sockets: Vec<PathBuf>,
    /// The covers' marks from just before the mount table last showed them all in place.
    confirmed: Option<Vec<Mark>>,
    /// Where there are no marks, the device that each cover had at the start. gVisor goes on listing a mount that has
    /// fallen off.
    devices: Vec<Option<u64>>,
    /// Present only where the host's later mounts cannot be kept out.
    arrivals: Option<Arrivals>,
}

/// Notices mounts that arrive after the set-up. One may be writable below a read-only folder, or hide a cover.
struct Arrivals {
    /// The kernel marks an open mount table when it changes.
    table: File,
    known: HashSet<MountIdentity>,
    first: Option<PathBuf>,
}

/// A mount's id alone does not identify it, since the kernel reuses ids.
#[derive(PartialEq, Eq, Hash)]
struct MountIdentity {
    id: u64,
    device: Vec<u8>,
    root: PathBuf,
}

impl MountIdentity {
    fn of(entry: &Entry<'_>) -> Self {
        Self { id: entry.id, device: entry.device.to_owned(), root: entry.root.clone() }
    }
}

impl Arrivals {
    fn first(&mut self) -> io::Result<Option<PathBuf>> {
        let now = Timespec { tv_sec: 0, tv_nsec: 0 };
        if self.first.is_none() && poll(&mut [PollFd::new(&self.table, PollFlags::PRI)], Some(&now)) != Ok(0) {
            self.first = self.find_unknown()?;
        }
        Ok(self.first.clone())
    }

    fn find_unknown(&self) -> io::Result<Option<PathBuf>> {
        let (_, table) = read_table()?;
        let new = mountinfo::parse(&table).find(|entry| !self.known.contains(&MountIdentity::of(entry)));
        Ok(new.map(|entry| entry.point))
    }
}

fn read_table() -> io::Result<(File, Vec<u8>)> {
    let mut table = Vec::with_capacity(16 << 10);
    let mut file = File::open(mountinfo::TABLE).step("open the mount table")?;
    file.read_to_end(&mut table).step("read the mount table")?;
    Ok((file, table))
}

/// The mount table has resolved names, and an image may have links such as /home.
fn resolve(path: PathBuf) -> PathBuf {
    std::fs::canonicalize(&path).unwrap_or(path)
}

fn device(path: &Path) -> Option<u64> {
    path.symlink_metadata().ok().map(|found| found.dev())
}

/// Whether a file can be emptied through a read-only mount, as it can where gVisor opens the host's files itself.
pub(crate) fn can_truncate_read_only() -> bool {
    let canary = Path::new(SUPPORT).join(CANARY);
    canary.exists() && (File::create(&canary).is_ok() || canary.metadata().is_ok_and(|found| found.len() == 0))
}

/// Changes when another mount shows at a path, or when the mounted file is deleted or replaced.
#[derive(PartialEq)]
struct Mark {
    mount: u64,
    links: u32,
    /// The change time. None for a folder, where it would change with every file that a command makes in it.
    changed: Option<(i64, u32)>,
}

impl Mark {
    #[cfg(target_os = "linux")]
    fn of(path: &Path) -> Option<Self> {
        use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, statx};
        let wanted = StatxFlags::MNT_ID | StatxFlags::NLINK | StatxFlags::CTIME | StatxFlags::TYPE;
        let found = statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, wanted).ok()?;
        let is_folder = FileType::from_raw_mode(found.stx_mode.into()) == FileType::Directory;
        let changed = (!is_folder).then_some((found.stx_ctime.tv_sec, found.stx_ctime.tv_nsec));
        let mark = Self { mount: found.stx_mnt_id, links: found.stx_nlink, changed };
        StatxFlags::from_bits_retain(found.stx_mask).contains(wanted).then_some(mark)
    }

    #[cfg(not(target_os = "linux"))]
    fn of(_: &Path) -> Option<Self> {
        None
    }
}

impl Covers {
    pub(crate) fn new(paths: Vec<PathBuf>, sockets: Vec<PathBuf>) -> Self {
        let paths = paths.into_iter().map(resolve).collect();
        let sockets = sockets.into_iter().map(resolve).collect();
        Self { paths, sockets, ..Self::default() }
    }

    /// The first look at the mount table. Returns the host's answer if it has a mount that was not ordered.
    pub(crate) fn survey(&mut self, check: MountCheck) -> io::Result<Option<ToHost>> {
        if self.paths.is_empty() {
            return Ok(None);
        }
        let marks = self.marks();
        let (file, table) = read_table()?;
        let entries: Vec<_> = mountinfo::parse(&table).collect();
        if marks.is_none() {
            self.devices = self.paths.iter().map(|path| device(path)).collect();
        }
        let missing = self.confirm(marks, &entries);
        if entries.iter().any(|entry| entry.receives) {
            let known = entries.iter().map(MountIdentity::of).collect();
            self.arrivals = Some(Arrivals { table: file, known, first: None });
        }
        Ok(match check {
            MountCheck::None => None,
            MountCheck::Missing => missing.map(|path| ToHost::Flawed(Flaw::MissingMount(path))),
            // The next attempt finds it there from the start.
            MountCheck::Arrivals => first_in_view(strays::arrived(&entries, &self.paths)).map(ToHost::Mismatch),
            MountCheck::Only(expected) => {
                let expected: Vec<_> = expected.into_iter().map(resolve).collect();
                first_in_view(strays::added(&entries, &expected)).map(|path| ToHost::Flawed(Flaw::StrayMount(path)))
            }
        })
    }

    /// Takes the list of a sandbox that has been given more mounts.
    pub(crate) fn renew(&mut self, paths: Vec<PathBuf>) -> io::Result<Option<PathBuf>> {
        *self = Self { arrivals: self.arrivals.take(), ..Self::new(paths, std::mem::take(&mut self.sockets)) };
        self.expect(&self.paths.clone())?;
        self.first_broken()
    }

    /// The first of `paths` that lacks the mount which the host has just added.
    pub(crate) fn first_missing(&mut self, paths: Vec<PathBuf>) -> io::Result<Option<PathBuf>> {
        let mut added = Self::new(paths, Vec::new());
        self.expect(&added.paths)?;
        added.first_broken()
    }

    /// Keeps the mounts that are now at `paths` from counting as arrivals.
    fn expect(&mut self, paths: &[PathBuf]) -> io::Result<()> {
        let Some(arrivals) = &mut self.arrivals else { return Ok(()) };
        let (_, table) = read_table()?;
        let ours = mountinfo::parse(&table).filter(|entry| paths.contains(&entry.point));
        arrivals.known.extend(ours.map(|entry| MountIdentity::of(&entry)));
        arrivals.first = arrivals.find_unknown()?;
        Ok(())
    }

    /// A path whose mount has fallen off, as happens when the host replaces or renames the file, or has just arrived.
    pub(crate) fn first_broken(&mut self) -> io::Result<Option<PathBuf>> {
        if let Some(arrivals) = &mut self.arrivals
            && let Some(path) = arrivals.first()?
        {
            return Ok(Some(path));
        }
        for (path, first_device) in self.paths.iter().zip(&self.devices) {
            if device(path) != *first_device && !self.is_needless(path) {
                return Ok(Some(path.clone()));
            }
        }
        // Marks are tried first, since the mount table takes the kernel several times as long to write out.
        let marks = self.marks();
        if self.paths.is_empty() || (marks.is_some() && marks == self.confirmed) {
            return Ok(None);
        }
        let (_, table) = read_table()?;
        Ok(self.confirm(marks, &mountinfo::parse(&table).collect::<Vec<_>>()))
    }

    /// Whether `cover` hid a socket that has since gone, so that no mount is needed.
    fn is_needless(&self, cover: &PathBuf) -> bool {
        self.sockets.contains(cover)
            && cover.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    }

    fn marks(&self) -> Option<Vec<Mark>> {
        self.paths.iter().map(|path| Mark::of(path)).collect()
    }

    /// Returns a cover that `entries` lack. If there is none, keeps `marks`, which were taken before them.
    fn confirm(&mut self, marks: Option<Vec<Mark>>, entries: &[Entry<'_>]) -> Option<PathBuf> {
        let standing = entries.iter().filter(|entry| !entry.root.as_os_str().as_bytes().ends_with(b"//deleted"));
        let standing: HashSet<_> = standing.map(|entry| &entry.point).collect();
        let fallen = self.paths.iter().find(|path| !standing.contains(path) && !self.is_needless(path)).cloned();
        self.confirmed = if fallen.is_none() { marks } else { None };
        fallen
    }
}

/// The first of `entries` that commands can reach. The table also lists mounts that a later one hides.
fn first_in_view(entries: Vec<&Entry<'_>>) -> Option<PathBuf> {
    let is_in_view = |entry: &&Entry<'_>| match Mark::of(&entry.point) {
        Some(mark) => mark.mount == entry.id,
        None => !entry.point.symlink_metadata().is_err_and(|error| is_out_of_reach(&error)),
    };
    entries.into_iter().find(is_in_view).map(|entry| entry.point.clone())
}

/// Whether a look-up that failed like this fails for every command too.
pub(crate) fn is_out_of_reach(error: &io::Error) -> bool {
    use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    matches!(error.kind(), NotFound | NotADirectory | PermissionDenied)
}
