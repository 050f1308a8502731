//! The append-only log in which every list of the state folder is kept.
//!
//! A log is a header and then records, each a [frame](super::frames). The header says how much of the file counts, and
//! is written after the records. So a kill leaves no half of a record, and a file that was cut is known for damaged.
//!
//! Whoever finds damage writes the log anew with the records that are whole, and leaves one [report](report_damage).
//! Writers lock the log's folder. Readers lock it only to make sure of damage.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::Read;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cofferdam_os::portable::FileExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::disk::write_atomically;
use super::frames::{self, Fault};
use super::subfolder::Subfolder;
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::files::{open_regular, unless_absent};
use crate::lock::FolderLock;
use crate::notice::Notice;

const VERSION: u32 = 1;
const HEADER_BYTES: usize = frames::HEADER + 13;
/// A process that holds the lock for longer is suspended, and must not hold up the others.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// What a log does with records that would take it past its size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Overflow {
    /// The older half goes. This is for lists in which a missing record takes no protection away.
    ForgetOldest,
    /// The new records are dropped, and the log says from then on that it is incomplete. So it does after damage.
    MarkIncomplete,
}

#[derive(Debug)]
pub struct LogKind {
    pub file_name: &'static str,
    pub max_bytes: u64,
    pub overflow: Overflow,
    /// What it means for the user that records are missing.
    pub consequence: &'static str,
}

/// A log whose records are of type `T`. Its file appears with its first record.
#[derive(Clone, Debug)]
pub struct Log<T> {
    folder: Subfolder,
    path: PathBuf,
    kind: &'static LogKind,
    record_type: PhantomData<fn() -> T>,
}

#[derive(Debug, PartialEq)]
pub struct Contents<T> {
    /// Oldest first.
    pub records: Vec<T>,
    /// Whether this read found damage, or the log is [marked](Overflow::MarkIncomplete).
    pub is_incomplete: bool,
}

/// Its numbers are arrays so that its length is fixed.
#[derive(Serialize, Deserialize)]
struct Header {
    version: [u8; 4],
    length: [u8; 8],
    is_incomplete: bool,
}

/// What a log's file holds.
struct Loaded<T> {
    contents: Contents<T>,
    is_damaged: bool,
}

/// How a log came to lose records.
#[derive(Clone, Copy)]
enum Loss {
    Damage,
    Overflow,
}

impl<T: Serialize + DeserializeOwned> Log<T> {
    pub fn new(folder: Subfolder, kind: &'static LogKind) -> Self {
        Self { path: folder.path().join(kind.file_name), folder, kind, record_type: PhantomData }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Adds all of `records` or, after a kill or an error, none.
    pub fn append(&self, records: &[T]) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        let lock = self.lock()?;
        let loss = self.append_locked(records)?;
        drop(lock);
        if let Some(loss) = loss {
            self.report(loss);
        }
        Ok(())
    }

    pub fn read(&self) -> Result<Contents<T>> {
        let loaded = self.load()?;
        if !loaded.is_damaged {
            return Ok(loaded.contents);
        }
        match self.repair() {
            Ok(contents) => Ok(contents),
            Err(error) => {
                tracing::warn!(%error, "a damaged log is left for the next reader");
                Ok(loaded.contents)
            }
        }
    }

    /// Reads the log and removes it, so that each record goes to one caller only.
    pub fn take(&self) -> Result<Vec<T>> {
        if unless_absent(self.path.metadata()).on("look at", &self.path)?.is_none() {
            return Ok(Vec::new());
        }
        let lock = self.lock()?;
        let loaded = self.load()?;
        unless_absent(fs::remove_file(&self.path)).on("remove", &self.path)?;
        drop(lock);
        if loaded.is_damaged {
            self.report(Loss::Damage);
        }
        Ok(loaded.contents.records)
    }

    fn lock(&self) -> Result<FolderLock> {
        let folder = self.folder.path();
        loop {
            if let Some(lock) = FolderLock::acquire_within(folder, LOCK_TIMEOUT).on("lock", folder)? {
                return Ok(lock);
            }
            if FolderLock::is_held(folder) {
                let message = format_args!("another process keeps {} locked", folder.display());
                return Err(Error::new(ErrorKind::Io, message).with_remedy("wait for it, or end it if it is frozen"));
            }
            self.folder.create()?;
        }
    }

    fn append_locked(&self, records: &[T]) -> Result<Option<Loss>> {
        let opened = File::options().read(true).write(true).open(&self.path);
        let Some(file) = unless_absent(opened).on("open", &self.path)? else {
            self.folder.create()?;
            return self.rewrite_with(records);
        };
        let mut start = [0; HEADER_BYTES];
        let count = file.read_at(&mut start, 0).on("read", &self.path)?;
        let Some(header) = self.decode_header(&start[..count])? else { return self.rewrite_with(records) };
        let length = u64::from_le_bytes(header.length);
        let added = self.encode(records)?.concat();
        let new_length = length + added.len() as u64;
        if new_length <= self.kind.max_bytes {
            file.write_all_at(&added, length).on("write", &self.path)?;
            file.write_all_at(&self.encode_header(new_length, header.is_incomplete)?, 0).on("write", &self.path)?;
            return Ok(None);
        }
        match self.kind.overflow {
            Overflow::ForgetOldest => self.rewrite_with(records),
            Overflow::MarkIncomplete if header.is_incomplete => Ok(None),
            Overflow::MarkIncomplete => {
                file.write_all_at(&self.encode_header(length, true)?, 0).on("write", &self.path)?;
                Ok(Some(Loss::Overflow))
            }
        }
    }

    /// Reads again under the lock, since what looked like damage may have been a header that was being written.
    fn repair(&self) -> Result<Contents<T>> {
        let lock = self.lock()?;
        let loaded = self.load()?;
        if loaded.is_damaged {
            self.rewrite_with(&[])?;
            drop(lock);
            self.report(Loss::Damage);
        }
        Ok(loaded.contents)
    }

    /// Replaces the file in one step, with its whole records and then `added`. The caller has the lock.
    fn rewrite_with(&self, added: &[T]) -> Result<Option<Loss>> {
        let Loaded { contents, is_damaged } = self.load()?;
        let mut all = self.encode(&contents.records)?;
        all.extend(self.encode(added)?);
        let kept = frames_to_keep(&all, self.kind);
        let is_marking = self.kind.overflow == Overflow::MarkIncomplete;
        let has_overflowed = is_marking && kept.len() < all.len();
        let is_incomplete = has_overflowed || (is_marking && contents.is_incomplete);
        let body = kept.concat();
        let header = self.encode_header((HEADER_BYTES + body.len()) as u64, is_incomplete)?;
        write_atomically(&self.path, &[header, body].concat(), 0o600)?;
        if is_damaged {
            return Ok(Some(Loss::Damage));
        }
        Ok(has_overflowed.then_some(Loss::Overflow))
    }

    fn load(&self) -> Result<Loaded<T>> {
        let Some(file) = unless_absent(open_regular(&self.path)).on("read", &self.path)? else {
            return Ok(Loaded { contents: Contents { records: Vec::new(), is_incomplete: false }, is_damaged: false });
        };
        let mut bytes = Vec::new();
        file.take(self.kind.max_bytes).read_to_end(&mut bytes).on("read", &self.path)?;
        let mut is_damaged = true;
        let mut is_marked = false;
        if let Some(header) = self.decode_header(&bytes)? {
            let length = u64::from_le_bytes(header.length);
            is_damaged = (bytes.len() as u64) < length;
            is_marked = header.is_incomplete;
            bytes.truncate(length as usize);
        }
        let found = whole_records(bytes.get(HEADER_BYTES..).unwrap_or_default());
        is_damaged |= found.is_incomplete;
        let contents = Contents { records: found.records, is_incomplete: is_marked || is_damaged };
        Ok(Loaded { contents, is_damaged })
    }

    /// None if it is damaged.
    fn decode_header(&self, bytes: &[u8]) -> Result<Option<Header>> {
        let Ok((header, _)) = frames::decode::<Header>(bytes) else { return Ok(None) };
        if u32::from_le_bytes(header.version) != VERSION {
            let message = format_args!("{} is of a later version", self.path.display());
            return Err(Error::new(ErrorKind::Io, message).with_remedy("upgrade Cofferdam"));
        }
        Ok(Some(header))
    }

    fn encode_header(&self, length: u64, is_incomplete: bool) -> Result<Vec<u8>> {
        let header = Header { version: VERSION.to_le_bytes(), length: length.to_le_bytes(), is_incomplete };
        frames::encode(&header).on("write", &self.path)
    }

    fn encode(&self, records: &[T]) -> Result<Vec<Vec<u8>>> {
        records.iter().map(|record| frames::encode(record).on("write", &self.path)).collect()
    }

    fn report(&self, loss: Loss) {
        let cause = match loss {
            Loss::Damage => "was damaged",
            Loss::Overflow => "is full",
        };
        let message = format_args!("{} {cause}, so {}", self.path.display(), self.kind.consequence);
        report_damage(self.folder.state_root(), message);
    }
}

/// Those of `all` that a log of this kind has room for.
fn frames_to_keep<'a>(all: &'a [Vec<u8>], kind: &LogKind) -> &'a [Vec<u8>] {
    let mut size = (HEADER_BYTES + all.iter().map(Vec::len).sum::<usize>()) as u64;
    let mut kept = all;
    if size <= kind.max_bytes {
        return kept;
    }
    match kind.overflow {
        Overflow::ForgetOldest => {
            while size > kind.max_bytes / 2
                && let [oldest, rest @ ..] = kept
            {
                size -= oldest.len() as u64;
                kept = rest;
            }
        }
        Overflow::MarkIncomplete => {
            while size > kind.max_bytes
                && let [rest @ .., newest] = kept
            {
                size -= newest.len() as u64;
                kept = rest;
            }
        }
    }
    kept
}

/// The records in `bytes` that pass their checksums, also those that follow a damaged one.
fn whole_records<T: DeserializeOwned>(mut bytes: &[u8]) -> Contents<T> {
    let mut contents = Contents { records: Vec::new(), is_incomplete: false };
    while !bytes.is_empty() {
        match frames::decode(bytes) {
            Ok((record, rest)) => {
                contents.records.push(record);
                bytes = rest;
            }
            Err(Fault::Torn) => {
                contents.is_incomplete = true;
                break;
            }
            Err(Fault::Damaged) => {
                contents.is_incomplete = true;
                // A frame starts with three zeros at the most, so a longer run is passed in one step.
                let zeros = bytes.iter().take_while(|&&byte| byte == 0).count();
                bytes = &bytes[zeros.saturating_sub(3).max(1)..];
            }
        }
    }
    contents
}

static DAMAGE_REPORTS: LogKind = LogKind {
    file_name: "damage-reports",
    max_bytes: 64 << 10,
    overflow: Overflow::ForgetOldest,
    consequence: "a report of other damage may be lost",
};

/// Leaves a warning for the next caller in any project. Whoever finds damage often has nobody to tell.
pub fn report_damage(state_root: &Path, message: impl Display) {
    let reports = Log::new(Subfolder::shared(state_root), &DAMAGE_REPORTS);
    if let Err(error) = reports.append(&[message.to_string()]) {
        tracing::warn!(%error, %message, "damage could not be reported");
    }
}

/// Takes no lock, and so never waits for another process.
pub fn may_have_damage_reports(state_root: &Path) -> bool {
    let reports = Log::<String>::new(Subfolder::shared(state_root), &DAMAGE_REPORTS);
    !matches!(reports.path().try_exists(), Ok(false))
}

/// The warnings that [`report_damage`] has left. Each goes to one caller only.
pub fn take_damage_reports(state_root: &Path) -> Result<Vec<Notice>> {
    let reports = Log::<String>::new(Subfolder::shared(state_root), &DAMAGE_REPORTS);
    Ok(reports.take()?.into_iter().map(Notice::warning).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn kind(overflow: Overflow, max_bytes: u64) -> LogKind {
        LogKind { file_name: "numbers", max_bytes, overflow, consequence: "some are missing" }
    }

    static FORGETTING: LogKind = kind(Overflow::ForgetOldest, 400);
    static MARKING: LogKind = kind(Overflow::MarkIncomplete, 400);
    static LARGE: LogKind = kind(Overflow::MarkIncomplete, 1 << 20);

    fn log_in(root: &Path, kind: &'static LogKind) -> Log<u32> {
        Log::new(Subfolder::of_project(root, &root.join("project")), kind)
    }

    fn reports(root: &Path) -> usize {
        take_damage_reports(root).unwrap().len()
    }

    #[test]
    fn every_cut_zeroed_or_flipped_byte_is_reported_once_and_marked_for_good() {
        let root = tempfile::tempdir().unwrap();
        let log = log_in(root.path(), &MARKING);
        for number in 1..=3 {
            log.append(&[number]).unwrap();
        }
        assert_eq!(log.read().unwrap(), Contents { records: vec![1, 2, 3], is_incomplete: false });
        assert_eq!(reports(root.path()), 0);
        let whole = fs::read(log.path()).unwrap();
        for at in 0..whole.len() {
            let mut zeroed = whole.clone();
            zeroed[at..].fill(0);
            let mut flipped = whole.clone();
            flipped[at] ^= 4;
            for (damaged, survivors) in [(whole[..at].to_vec(), 0), (zeroed, 0), (flipped, 2)] {
                fs::write(log.path(), damaged).unwrap();
                // Either a writer or a reader may be the first to come.
                if at % 2 == 0 {
                    assert!(log.read().unwrap().is_incomplete);
                }
                log.append(&[4]).unwrap();
                for expected_reports in [1, 0] {
                    let contents = log.read().unwrap();
                    assert!(contents.is_incomplete && contents.records.len() > survivors, "{at}: {contents:?}");
                    assert_eq!(contents.records.last(), Some(&4), "{at}");
                    assert_eq!(reports(root.path()), expected_reports, "{at}");
                }
            }
        }
    }

    #[test]
    fn what_a_killed_writer_left_is_no_damage() {
        let root = tempfile::tempdir().unwrap();
        let log = log_in(root.path(), &MARKING);
        log.append(&[1]).unwrap();
        let half_written = [fs::read(log.path()).unwrap(), vec![7; 30]].concat();
        fs::write(log.path(), half_written).unwrap();
        log.append(&[2]).unwrap();
        assert_eq!(log.read().unwrap(), Contents { records: vec![1, 2], is_incomplete: false });
    }

    #[test]
    fn a_full_log_follows_its_overflow_policy() {
        for (kind, is_marking) in [(&FORGETTING, false), (&MARKING, true)] {
            let root = tempfile::tempdir().unwrap();
            let log = log_in(root.path(), kind);
            for number in 0..100 {
                log.append(&[number]).unwrap();
                assert!(log.path().metadata().unwrap().len() <= kind.max_bytes);
            }
            let contents = log.read().unwrap();
            assert_eq!(contents.is_incomplete, is_marking);
            assert_eq!(contents.records.contains(&0), is_marking);
            assert_eq!(contents.records.contains(&99), !is_marking);
            assert_eq!(reports(root.path()), usize::from(is_marking));
        }
    }

    #[test]
    fn writers_and_a_reader_at_once_lose_nothing() {
        let root = tempfile::tempdir().unwrap();
        let log = log_in(root.path(), &LARGE);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..100).for_each(|number| log.append(&[number]).unwrap()));
            }
            for _ in 0..100 {
                assert!(!log.read().unwrap().is_incomplete);
            }
        });
        assert_eq!(log.take().unwrap().len(), 400);
        assert_eq!(reports(root.path()), 0);
    }
}
