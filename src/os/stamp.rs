//! Noticing that a file has changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::names::SYSTEM;
use super::portable::{Details, DetailsExt, MetadataExt, details, symlink_details};
use crate::absence::unless_absent;

/// Files are stamped from a clock that lags by up to one scheduler tick.
pub const CLOCK_LAG: Duration = Duration::from_millis(10);
/// Two writes that are further apart than this give a file different times.
pub(crate) const TICK: Duration = CLOCK_LAG.saturating_mul(2);
/// The same for a disk that keeps whole seconds, or even pairs of them.
const COARSE_TICK: Duration = Duration::from_secs(3);
const NANOS_IN_A_SECOND: i64 = 1_000_000_000;

/// Enough of a file's metadata to notice a change. Times are in nanoseconds since 1970.
///
/// Journals store these fields, in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileStamp {
    pub inode: u64,
    pub size: u64,
    pub modified: i64,
    /// On Unix no program can set this time. Zero in a stamp that is [`distrusted`](Self::distrusted).
    pub changed: i64,
    pub has_other_names: bool,
}

impl FileStamp {
    /// None if nothing is there. A file that cannot be looked at has a stamp of its own.
    pub fn of(path: &Path) -> Option<Self> {
        match unless_absent(details(path)) {
            Ok(found) => found.as_ref().map(Self::from),
            Err(error) => Some(Self { size: error.raw_os_error().unwrap_or(0) as u64, ..Self::default() }),
        }
    }

    /// Like [`Self::of`], for a caller who will read the file next and must notice every later write. If the file has
    /// only just changed, this waits one tick.
    pub fn once_settled(path: &Path) -> Option<Self> {
        let looked_at = SystemTime::now();
        let first = Self::of(path)?;
        if !first.is_too_recent(looked_at) {
            return Some(first);
        }
        std::thread::sleep(tick_of(first.changed));
        let looked_at = SystemTime::now();
        let second = Self::of(path)?;
        if second != first && second.is_too_recent(looked_at) { Some(second.distrusted()) } else { Some(second) }
    }

    pub fn changed(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.changed.max(0) as u64)
    }

    /// Whether the file could have been written again since `looked_at`, and still have this stamp.
    pub fn is_too_recent(&self, looked_at: SystemTime) -> bool {
        is_too_recent(self.changed, looked_at)
    }

    /// This stamp, altered so that it equals none that the file will have.
    pub fn distrusted(self) -> Self {
        Self { changed: 0, ..self }
    }

    pub fn is_distrusted(&self) -> bool {
        self.changed == 0
    }

    /// A rename, a new link or a new mode makes no difference to this.
    pub fn shows_no_write_since(self, earlier: Self) -> bool {
        self.inode == earlier.inode && self.size == earlier.size && self.modified == earlier.modified
    }
}

impl From<&Details> for FileStamp {
    fn from(found: &Details) -> Self {
        Self {
            inode: found.ino(),
            size: found.len(),
            modified: nanos(found.mtime(), found.mtime_nsec()),
            changed: nanos(found.ctime(), found.ctime_nsec()),
            has_other_names: !found.is_dir() && found.nlink() > 1,
        }
    }
}

/// Whether a write between `looked_at` and now could give a file the time `time`. This is the only rule for when a
/// stamp proves nothing.
pub fn is_too_recent(time: i64, looked_at: SystemTime) -> bool {
    let tick = tick_of(time);
    let time = SystemTime::UNIX_EPOCH + Duration::from_nanos(time.max(0) as u64);
    time + tick >= looked_at && time <= SystemTime::now() + tick
}

fn tick_of(time: i64) -> Duration {
    if time % NANOS_IN_A_SECOND == 0 { COARSE_TICK } else { TICK }
}

pub(crate) fn nanos(seconds: i64, rest: i64) -> i64 {
    seconds.saturating_mul(NANOS_IN_A_SECOND).saturating_add(rest)
}

/// Which file it is, whatever its name. The time of birth tells it from a later one with the same number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

/// The time by the clock that stamps files, so that no later write gets an earlier one.
#[cfg(target_os = "linux")]
pub fn file_clock() -> SystemTime {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
    SystemTime::UNIX_EPOCH + Duration::new(now.tv_sec.max(0) as u64, now.tv_nsec as u32)
}

#[cfg(not(target_os = "linux"))]
pub fn file_clock() -> SystemTime {
    SystemTime::now() - CLOCK_LAG
}

/// When a file came to be, or where the disk does not say, when it last changed.
pub fn born(file: &Details) -> SystemTime {
    file.created().unwrap_or_else(|_| FileStamp::from(file).changed())
}

/// The files and folders that some finding was read from, to tell cheaply whether it still holds.
#[derive(Clone, Debug, Default)]
pub struct Stamps {
    seen: BTreeMap<PathBuf, Option<FileStamp>>,
    /// Some file had changed so recently that it could change again and keep its stamp.
    is_unsure: bool,
}

impl Stamps {
    /// Call this before reading `path`.
    pub fn note(&mut self, path: &Path) {
        if !self.seen.contains_key(path) {
            let looked_at = SystemTime::now();
            let stamp = FileStamp::of(path);
            if stamp.is_none() && self.would_show_arrival_of(path) {
                return;
            }
            self.is_unsure |= stamp.is_some_and(|stamp| stamp.is_too_recent(looked_at));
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
            && self.seen.iter().all(|(path, stamp)| FileStamp::of(path) == *stamp)
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_too_recent_from_a_tick_before_the_look_until_a_tick_from_now() {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
        let look = now - 100;
        let looked_at = SystemTime::UNIX_EPOCH + Duration::from_secs(look as u64);
        for (what, time, expected) in [
            ("long before the look", nanos(look, -100_000_000), false),
            ("just before the look", nanos(look, -1_000_000), true),
            ("whole seconds, just before", nanos(look - 2, 0), true),
            ("whole seconds, long before", nanos(look - 4, 0), false),
            ("during a long scan", nanos(look + 50, 1), true),
            ("far ahead of the clock", nanos(now + 3600, 1), false),
        ] {
            assert_eq!(is_too_recent(time, looked_at), expected, "{what}");
        }
    }

    #[test]
    fn a_settled_stamp_shows_a_write_of_the_same_length_that_follows_at_once() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("settings");
        for _ in 0..10 {
            std::fs::write(&file, "one").unwrap();
            let stamp = FileStamp::once_settled(&file);
            assert_eq!(FileStamp::of(&file), stamp);
            std::fs::write(&file, "two").unwrap();
            assert_ne!(FileStamp::of(&file), stamp);
        }
    }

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
