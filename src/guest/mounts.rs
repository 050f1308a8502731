//! Checks that the sandbox's mounts are the ones that the host ordered, and still stand.

use std::collections::HashSet;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::Step;
use crate::protocol::{Probe, mountinfo};

/// The first mount that shows another file than the host saw: the engine sees other files than
/// the host does, or the source was swapped for a link while the sandbox started.
pub(crate) fn mismatch(probes: &[Probe]) -> Option<&Path> {
    let differs = |probe: &&Probe| match std::fs::metadata(&probe.path) {
        Ok(found) => found.ino() != probe.inode,
        // Out of this user's reach, and so out of every command's.
        Err(error) => error.kind() != io::ErrorKind::PermissionDenied,
    };
    probes.iter().find(differs).map(|probe| probe.path.as_path())
}

/// Mount points that the boundary depends on.
#[derive(Default)]
pub(crate) struct Covers {
    paths: Vec<PathBuf>,
    /// How they looked just before the mount table last showed them all standing.
    confirmed: Option<Vec<Mark>>,
}

/// Changes when another mount shows at a path, or when the mounted file is deleted or replaced.
#[derive(PartialEq)]
struct Mark {
    mount: u64,
    links: u32,
    /// A folder's would change with every file that a command makes in it.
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
    pub(crate) fn new(paths: Vec<PathBuf>) -> Self {
        // The mount table has resolved names, and an image may have links such as /home.
        let resolve = |path: PathBuf| std::fs::canonicalize(&path).unwrap_or(path);
        Self { paths: paths.into_iter().map(resolve).collect(), confirmed: None }
    }

    /// A path whose mount has fallen off, as happens when the host replaces or renames the file.
    pub(crate) fn fallen(&mut self) -> io::Result<Option<PathBuf>> {
        // The table takes the kernel several times as long to write out.
        let marks: Option<Vec<_>> = self.paths.iter().map(|path| Mark::of(path)).collect();
        if self.paths.is_empty() || (marks.is_some() && marks == self.confirmed) {
            return Ok(None);
        }
        let mut table = Vec::with_capacity(16 << 10);
        std::fs::File::open(mountinfo::TABLE)
            .and_then(|mut file| file.read_to_end(&mut table))
            .step("read the mount table")?;
        let standing = mountinfo::parse(&table)
            .filter(|entry| !entry.root.as_os_str().as_bytes().ends_with(b"//deleted"))
            .map(|entry| entry.point);
        let standing: HashSet<_> = standing.collect();
        let fallen = self.paths.iter().find(|path| !standing.contains(*path)).cloned();
        self.confirmed = marks.filter(|_| fallen.is_none());
        Ok(fallen)
    }
}
