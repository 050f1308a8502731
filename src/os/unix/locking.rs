//! The system's locks, which keep out nobody but those who ask for them.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::process::Stdio;

use super::portable::{DetailsExt, OpenOptionsExt};

/// What is locked for a path.
pub struct Key(File);

impl Key {
    pub fn of_folder(path: &Path) -> io::Result<Self> {
        File::open(path).map(Self)
    }

    /// For a path that has no other use. [`Self::discard`] removes what this makes.
    pub fn of_name(path: &Path) -> io::Result<Self> {
        File::options().create(true).append(true).mode(0o600).open(path).map(Self)
    }

    pub fn discard(&self, path: &Path) {
        let _ = std::fs::remove_file(path);
    }

    /// Whether it is still the one for `path`, which its last holder may have removed.
    pub fn is_for(&self, path: &Path) -> bool {
        self.0.metadata().ok().zip(path.metadata().ok()).is_some_and(|(held, named)| held.ino() == named.ino())
    }

    pub fn try_lock(&self) -> io::Result<bool> {
        try_lock(&self.0)
    }

    pub fn try_share(&self) -> io::Result<bool> {
        was_acquired(self.0.try_lock_shared())
    }

    pub fn share(&self) -> io::Result<()> {
        self.0.lock_shared()
    }

    /// For a child's standard input, which then has the lock too.
    pub fn for_child(&self) -> io::Result<Stdio> {
        self.0.try_clone().map(Stdio::from)
    }

    pub fn unlock(&self) -> io::Result<()> {
        self.0.unlock()
    }
}

pub fn try_lock(file: &File) -> io::Result<bool> {
    was_acquired(file.try_lock())
}

fn was_acquired(result: Result<(), TryLockError>) -> io::Result<bool> {
    match result {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
