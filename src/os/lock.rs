//! Locks between processes. The kernel frees them however their process ends.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::error::{IoContext, Result};

/// A lock that leaves no file behind.
pub(crate) struct Lock {
    path: PathBuf,
    _file: File,
}

impl Lock {
    pub(crate) async fn acquire(path: &Path) -> Result<Self> {
        loop {
            if let Some(lock) = Self::try_acquire(path)? {
                return Ok(lock);
            }
            // Polled, because a blocking wait could not be cancelled.
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    }

    pub(crate) fn try_acquire(path: &Path) -> Result<Option<Self>> {
        let file = File::options().create(true).append(true).mode(0o600).open(path).on("create", path)?;
        match file.try_lock() {
            // The last holder may have removed the file that we opened.
            Ok(()) => Ok(is_at(&file, path).then(|| Self { path: path.to_owned(), _file: file })),
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            Err(fs::TryLockError::Error(error)) => Err(error).on("lock", path),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

pub(crate) fn is_at(file: &File, path: &Path) -> bool {
    file.metadata().ok().zip(path.metadata().ok()).is_some_and(|(held, named)| held.ino() == named.ino())
}

/// A lock on a folder.
pub(crate) struct FolderLock {
    _folder: File,
}

impl FolderLock {
    /// None if another process has it, or the folder has gone.
    pub(crate) fn try_acquire(path: &Path) -> io::Result<Option<Self>> {
        let folder = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        match folder.try_lock() {
            Ok(()) => Ok(is_at(&folder, path).then_some(Self { _folder: folder })),
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            Err(fs::TryLockError::Error(error)) => Err(error),
        }
    }

    /// In doubt it is, so that nothing of a live session is removed.
    pub(crate) fn is_held(path: &Path) -> bool {
        match File::open(path) {
            Ok(folder) => folder.try_lock_shared().is_err(),
            Err(error) => !crate::files::is_absence(&error),
        }
    }
}

/// Opens a file that whoever has its lock may move or remove, and says whether it could be locked within that time.
pub(crate) fn open_current(
    path: &Path,
    options: &fs::OpenOptions,
    patience: std::time::Duration,
) -> io::Result<(File, bool)> {
    loop {
        let file = options.open(path)?;
        let is_locked = try_for(&file, patience)?;
        if is_at(&file, path) {
            return Ok((file, is_locked));
        }
    }
}

/// Whether `file` could be locked within that time.
pub(crate) fn try_for(file: &File, patience: std::time::Duration) -> io::Result<bool> {
    let began = std::time::Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(true),
            Err(fs::TryLockError::WouldBlock) if began.elapsed() > patience => return Ok(false),
            Err(fs::TryLockError::WouldBlock) => std::thread::sleep(std::time::Duration::from_micros(200)),
            Err(fs::TryLockError::Error(error)) => return Err(error),
        }
    }
}
