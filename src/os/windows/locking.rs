//! The system's locks. They keep readers out too, so each is on one byte far past the end of its file.
//!
//! A folder cannot be locked, so all names in one folder have their bytes in its file `.locks`.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::windows::io::AsRawHandle;
use std::path::Path;

use windows_sys::Win32::Foundation::ERROR_LOCK_VIOLATION;
use windows_sys::Win32::Storage::FileSystem::{
    LOCKFILE_EXCLUSIVE_LOCK, LOCKFILE_FAIL_IMMEDIATELY, LockFileEx, UnlockFile,
};
use windows_sys::Win32::System::IO::OVERLAPPED;

use super::win32::checked;

/// Set in the upper half of each locked byte's offset.
const FAR: u32 = 1 << 30;

/// The offset of a locked byte, in two halves.
#[derive(Clone, Copy)]
struct Offset {
    low: u32,
    high: u32,
}

/// What is locked for a path.
pub struct Key {
    file: File,
    byte: Offset,
    is_for_folder: bool,
}

impl Key {
    pub fn of_folder(path: &Path) -> io::Result<Self> {
        path.metadata()?;
        Self::of_name(path).map(|key| Self { is_for_folder: true, ..key })
    }

    /// For a path that has no other use.
    pub fn of_name(path: &Path) -> io::Result<Self> {
        let name = path.file_name().ok_or(io::ErrorKind::InvalidInput)?.as_encoded_bytes();
        let file = File::options().read(true).append(true).create(true).open(path.with_file_name(".locks"))?;
        let byte = Offset { low: crc32fast::hash(name), high: FAR | crc32fast::hash(&name[name.len() / 2..]) >> 2 };
        Ok(Self { file, byte, is_for_folder: false })
    }

    pub fn discard(&self, _: &Path) {}

    /// Whether it is still the one for `path`, which its last holder may have removed.
    pub fn is_for(&self, path: &Path) -> bool {
        !self.is_for_folder || path.exists()
    }

    pub fn try_lock(&self) -> io::Result<bool> {
        lock(&self.file, self.byte, LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY)
    }

    pub fn try_share(&self) -> io::Result<bool> {
        lock(&self.file, self.byte, LOCKFILE_FAIL_IMMEDIATELY)
    }

    pub fn share(&self) -> io::Result<()> {
        lock(&self.file, self.byte, 0).map(drop)
    }

    /// A lock is its process's alone.
    pub fn for_child(&self) -> io::Result<std::process::Stdio> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn unlock(&self) -> io::Result<()> {
        // SAFETY: the handle is open.
        checked(unsafe { UnlockFile(self.file.as_raw_handle(), self.byte.low, self.byte.high, 1, 0) })
    }
}

/// `file` must be open for reading or writing, and not only for appending.
pub fn try_lock(file: &File) -> io::Result<bool> {
    lock(file, Offset { low: 0, high: FAR }, LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY)
}

fn lock(file: &File, byte: Offset, flags: u32) -> io::Result<bool> {
    let mut place = OVERLAPPED::default();
    place.Anonymous.Anonymous.Offset = byte.low;
    place.Anonymous.Anonymous.OffsetHigh = byte.high;
    // SAFETY: the handle is not overlapped, so the call is over when it returns.
    match checked(unsafe { LockFileEx(file.as_raw_handle(), flags, 0, 1, 0, &mut place) }) {
        Err(error) if error.raw_os_error() == Some(ERROR_LOCK_VIOLATION as i32) => Ok(false),
        Err(error) => Err(error),
        Ok(()) => Ok(true),
    }
}
