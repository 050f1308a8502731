//! Noticing that a file has changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::names::SYSTEM;
use super::portable::{Details, DetailsExt, details, symlink_details};
use crate::absence::unless_absent;

/// Files are stamped from a clock that lags by up to one scheduler tick.
pub const CLOCK_LAG: Duration = Duration::from_millis(10);

/// Enough of a file's metadata to notice a change. On Unix no program can set the change time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

impl Stamp {
    /// None if nothing is there. A file that cannot be looked at has a stamp of its own.
    pub fn of(path: &Path) -> Option<Self> {
        match unless_absent(details(path)) {
            Ok(found) => found.as_ref().map(Self::from),
            Err(error) => Some(Self { inode: 0, size: error.raw_os_error().unwrap_or(0) as u64, changed: (0, 0) }),
        }
    }

    pub fn changed(&self) -> SystemTime {
        std::time::UNIX_EPOCH + Duration::new(self.changed.0.max(0) as u64, self.changed.1 as u32)
    }
}

impl From<&Details> for Stamp {
    fn from(found: &Details) -> Self {
        Self { inode: found.ino(), size: found.len(), changed: (found.ctime(), found.ctime_nsec()) }
    }
}

/// Which file it is, whatever its name. The time of birth tells it from a later one with the same number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct FileId {
    device: u64,
    inode: u64,
    born: Option<SystemTime>,
}

impl FileId {
    /// This id as text that is fit for a file's name.
    pub fn name(&self) -> String {
        let born = self.born.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok()).unwrap_or_default();
        // A device's number can change with a restart, and is needed only where there is no time.
        format!("{}-{}", self.inode, if self.born.is_some() { born.as_nanos() } else { self.device.into() })
    }

    /// None if nothing is there.
    pub fn of(path: &Path) -> std::io::Result<Option<Self>> {
        Ok(unless_absent(details(path))?.as_ref().map(Self::from))
    }
}

impl From<&Details> for FileId {
    fn from(found: &Details) -> Self {
        Self { device: found.dev(), inode: found.ino(), born: found.created().ok() }
    }
}

/// When a file came to be, or where the disk does not say, when it last changed.
pub fn born(file: &Details) -> SystemTime {
    file.created().unwrap_or_else(|_| Stamp::from(file).changed())
}

/// The files and folders that some finding was read from, to tell cheaply whether it still holds.
#[derive(Clone, Debug, Default)]
pub struct Stamps {
    seen: BTreeMap<PathBuf, Option<Stamp>>,
    /// Some file had changed so recently that it could change again and keep its stamp.
    is_unsure: bool,
}

impl Stamps {
    /// Call this before reading `path`.
    pub fn note(&mut self, path: &Path) {
        if !self.seen.contains_key(path) {
            let stamp = Stamp::of(path);
            if stamp.is_none() && self.would_show_arrival_of(path) {
                return;
            }
            // Some disks keep whole seconds, or even pairs of them.
            let tick = |stamp: Stamp| if stamp.changed.1 == 0 { Duration::from_secs(3) } else { 2 * CLOCK_LAG };
            self.is_unsure |= stamp.is_some_and(|stamp| stamp.changed() + tick(stamp) > SystemTime::now());
            self.seen.insert(path.to_owned(), stamp);
        }
    }

    /// Whether a folder that has been noted must change before anything can be at `path`.
    fn would_show_arrival_of(&self, path: &Path) -> bool {
        let is_noted =
            |step: &&Path| step.parent().is_some_and(|folder| matches!(self.seen.get(folder), Some(Some(_))));
        // A link that leads nowhere comes alive with no change to its folder.
        let is_missing = |step| symlink_details(step).is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound);
        path.ancestors().find(is_noted).is_some_and(is_missing)
    }

    pub fn absorb(&mut self, other: &Self) {
        // Of two stamps for one path, the earlier holds, and the two cannot both be current unless they agree.
        for (path, stamp) in &other.seen {
            self.is_unsure |= self.seen.entry(path.clone()).or_insert(*stamp) != stamp;
        }
        self.is_unsure |= other.is_unsure;
    }

    /// Whether no noted path has changed. Never true on Windows, where a command can set a change time back.
    pub fn are_current(&self) -> bool {
        !SYSTEM.is_windows()
            && !self.is_unsure
            && !self.seen.is_empty()
            && self.seen.iter().all(|(path, stamp)| Stamp::of(path) == *stamp)
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_missing_path_is_seen_to_arrive() {
        let [top, elsewhere] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (top, target) = (top.path(), elsewhere.path().join("target"));
        std::os::unix::fs::symlink(&target, top.join("link")).unwrap();
        std::fs::create_dir(top.join("folder")).unwrap();
        for (noted, made) in [("link", target), ("folder/file", top.join("folder/file")), ("a/b", top.join("a"))] {
            std::thread::sleep(3 * CLOCK_LAG);
            let mut stamps = Stamps::default();
            [top, &top.join(noted)].into_iter().for_each(|path| stamps.note(path));
            assert!(stamps.are_current());
            std::fs::create_dir(made).unwrap();
            assert!(!stamps.are_current(), "{noted}");
        }
    }
}
