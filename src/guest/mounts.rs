//! Checks that the sandbox's mounts are the ones that the host ordered, and still stand.

use std::collections::HashSet;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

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
    /// The last mount table in which all of them stood.
    confirmed: Vec<u8>,
}

impl Covers {
    pub(crate) fn new(paths: Vec<PathBuf>) -> Self {
        // The mount table has resolved names, and an image may have links such as /home.
        let resolve = |path: PathBuf| std::fs::canonicalize(&path).unwrap_or(path);
        Self { paths: paths.into_iter().map(resolve).collect(), confirmed: Vec::new() }
    }

    /// A path whose mount has fallen off, as happens when the host replaces or renames the file.
    pub(crate) fn fallen(&mut self) -> io::Result<Option<PathBuf>> {
        if self.paths.is_empty() {
            return Ok(None);
        }
        let mut table = Vec::with_capacity(self.confirmed.len() + 4096);
        std::fs::File::open("/proc/self/mountinfo")?.read_to_end(&mut table)?;
        if table == self.confirmed {
            return Ok(None);
        }
        let standing = mountinfo::parse(&table)
            .filter(|entry| !entry.root.as_os_str().as_bytes().ends_with(b"//deleted"))
            .map(|entry| entry.point);
        let standing: HashSet<_> = standing.collect();
        let fallen = self.paths.iter().find(|path| !standing.contains(*path)).cloned();
        if fallen.is_none() {
            self.confirmed = table;
        }
        Ok(fallen)
    }
}
