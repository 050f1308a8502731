//! Locks between processes. The kernel frees them however their process ends.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cofferdam_os::locking::{self, Key};
use cofferdam_os::portable::{details, details_of};
use cofferdam_os::stamp::FileId;

use crate::error::{IoContext, Result};
use crate::files::{is_absence, unless_absent};

/// A lock that leaves no file behind.
pub struct Lock {
    path: PathBuf,
    key: Key,
}

impl Lock {
    pub async fn acquire(path: &Path) -> Result<Self> {
        loop {
            if let Some(lock) = Self::try_acquire(path)? {
                return Ok(lock);
            }
            // Polled, because a blocking wait could not be cancelled.
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    pub fn try_acquire(path: &Path) -> Result<Option<Self>> {
        let key = Key::of_name(path).on("create", path)?;
        let is_ours = key.try_lock().on("lock", path)? && key.is_for(path);
        if !is_ours {
            return Ok(None);
        }
        Ok(Some(Self { path: path.to_owned(), key }))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.key.discard(&self.path);
    }
}

/// Whether `path` still names the open `file`.
pub fn is_at(file: &File, path: &Path) -> bool {
    match (details_of(file), details(path)) {
        (Ok(held), Ok(named)) => FileId::from(&held) == FileId::from(&named),
        _ => false,
    }
}

/// A lock on a folder.
pub struct FolderLock(Key);

impl FolderLock {
    /// None if another process has it, or the folder has gone.
    pub fn try_acquire(path: &Path) -> io::Result<Option<Self>> {
        Self::acquire_within(path, Duration::ZERO)
    }

    /// Like [`Self::try_acquire`], but keeps trying until `timeout` has passed.
    pub fn acquire_within(path: &Path, timeout: Duration) -> io::Result<Option<Self>> {
        let Some(key) = unless_absent(Key::of_folder(path))? else { return Ok(None) };
        let is_ours = retry_for(timeout, || key.try_lock())? && key.is_for(path);
        Ok(is_ours.then_some(Self(key)))
    }

    /// Waits for a shared lock, which other processes may hold at the same time. None if the folder has gone.
    pub fn share(path: &Path) -> io::Result<Option<Self>> {
        let Some(key) = unless_absent(Key::of_folder(path))? else { return Ok(None) };
        key.share()?;
        Ok(key.is_for(path).then_some(Self(key)))
    }

    pub fn for_child(&self) -> io::Result<std::process::Stdio> {
        self.0.for_child()
    }

    pub fn release(&self) -> io::Result<()> {
        self.0.unlock()
    }

    /// Whether a process holds the folder's exclusive lock. True in doubt, so that nothing of a live session is
    /// removed.
    pub fn is_held(path: &Path) -> bool {
        match Key::of_folder(path) {
            Ok(key) => !matches!(key.try_share(), Ok(true)),
            Err(error) => !is_absence(&error),
        }
    }
}

/// Opens a file that the holder of its lock may move or remove. Also returns whether it was locked within `timeout`.
/// `options` must include reading.
pub fn open_current(path: &Path, options: &fs::OpenOptions, timeout: Duration) -> io::Result<(File, bool)> {
    loop {
        let file = options.open(path)?;
        let is_locked = retry_for(timeout, || locking::try_lock(&file))?;
        if is_at(&file, path) {
            return Ok((file, is_locked));
        }
    }
}

/// Repeats `attempt` until it returns true. False if `timeout` passes first.
fn retry_for(timeout: Duration, attempt: impl Fn() -> io::Result<bool>) -> io::Result<bool> {
    let began = Instant::now();
    while !attempt()? {
        if began.elapsed() >= timeout {
            return Ok(false);
        }
        std::thread::sleep(Duration::from_micros(200));
    }
    Ok(true)
}
