//! What the standard library has on Unix alone, as far as it means anything here.
//!
//! Files have no modes and no numeric owners: each seems to be the caller's, and setting either does nothing.

#![allow(unsafe_code)]

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File, FileTimes, FileType, Metadata, OpenOptions, Permissions};
use std::io::{self, ErrorKind};
use std::os::windows::fs::{FileExt as _, MetadataExt as _, OpenOptionsExt as _};
use std::os::windows::io::{AsRawHandle, BorrowedHandle};
use std::path::Path;

use windows_sys::Win32::Foundation::ERROR_NOT_A_REPARSE_POINT;
use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, FILE_BASIC_INFO, FILE_FLAG_BACKUP_SEMANTICS, FILE_FLAG_OPEN_REPARSE_POINT,
    FILE_READ_ATTRIBUTES, FILE_WRITE_ATTRIBUTES, FileBasicInfo, GetFileInformationByHandle,
    GetFileInformationByHandleEx,
};

use super::win32::checked;

/// Who the caller is in a container.
const CALLER: u32 = 1000;
/// Windows counts tenths of microseconds from 1601.
const TICKS_TO_1970: i64 = 116_444_736_000_000_000;
const TICKS_A_SECOND: i64 = 10_000_000;

const ERRORS: [(ErrorKind, i32); 14] = [
    (ErrorKind::AlreadyExists, libc::EEXIST),
    (ErrorKind::CrossesDevices, libc::EXDEV),
    (ErrorKind::DirectoryNotEmpty, libc::ENOTEMPTY),
    (ErrorKind::FileTooLarge, libc::EFBIG),
    (ErrorKind::InvalidFilename, libc::ENAMETOOLONG),
    (ErrorKind::InvalidInput, libc::EINVAL),
    (ErrorKind::IsADirectory, libc::EISDIR),
    (ErrorKind::NotADirectory, libc::ENOTDIR),
    (ErrorKind::NotFound, libc::ENOENT),
    (ErrorKind::OutOfMemory, libc::ENOMEM),
    (ErrorKind::PermissionDenied, libc::EACCES),
    (ErrorKind::ReadOnlyFilesystem, libc::EROFS),
    (ErrorKind::StorageFull, libc::ENOSPC),
    (ErrorKind::TooManyLinks, libc::ELOOP),
];

pub trait OsStrExt {
    fn as_bytes(&self) -> &[u8];
    /// For bytes that are not UTF-8, a name that no file can have.
    fn from_bytes(bytes: &[u8]) -> &Self;
}

impl OsStrExt for OsStr {
    fn as_bytes(&self) -> &[u8] {
        self.as_encoded_bytes()
    }

    fn from_bytes(bytes: &[u8]) -> &Self {
        str::from_utf8(bytes).unwrap_or("<not UTF-8>").as_ref()
    }
}

pub trait OsStringExt {
    /// What is not UTF-8 is replaced.
    fn from_vec(bytes: Vec<u8>) -> Self;
    fn into_vec(self) -> Vec<u8>;
}

impl OsStringExt for OsString {
    fn from_vec(bytes: Vec<u8>) -> Self {
        String::from_utf8_lossy(&bytes).into_owned().into()
    }

    fn into_vec(self) -> Vec<u8> {
        self.into_encoded_bytes()
    }
}

pub trait DirBuilderExt {
    fn mode(&mut self, _: u32) -> &mut Self {
        self
    }
}

impl DirBuilderExt for DirBuilder {}

pub trait OpenOptionsExt {
    fn mode(&mut self, _: u32) -> &mut Self {
        self
    }
}

impl OpenOptionsExt for OpenOptions {}

pub trait FileTypeExt {
    fn is_socket(&self) -> bool {
        false
    }

    fn is_char_device(&self) -> bool {
        false
    }

    fn is_block_device(&self) -> bool {
        false
    }
}

impl FileTypeExt for FileType {}

pub trait PermissionsExt {
    fn mode(&self) -> u32;
}

impl PermissionsExt for Permissions {
    fn mode(&self) -> u32 {
        if self.readonly() { 0o444 } else { 0o644 }
    }
}

/// Unlike their namesakes, these move the file's cursor.
pub trait FileExt {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
}

impl FileExt for File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.seek_read(buffer, offset)
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut done = 0;
        while done < buffer.len() {
            match self.seek_read(&mut buffer[done..], offset + done as u64)? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                length => done += length,
            }
        }
        Ok(())
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut done = 0;
        while done < bytes.len() {
            match self.seek_write(&bytes[done..], offset + done as u64)? {
                0 => return Err(ErrorKind::WriteZero.into()),
                length => done += length,
            }
        }
        Ok(())
    }
}

pub trait MetadataExt {
    fn mode(&self) -> u32;
    fn mtime(&self) -> i64;
    fn mtime_nsec(&self) -> i64;
    fn blocks(&self) -> u64;

    fn uid(&self) -> u32 {
        CALLER
    }

    fn gid(&self) -> u32 {
        CALLER
    }
}

impl MetadataExt for Metadata {
    fn mode(&self) -> u32 {
        if self.is_dir() { 0o755 } else { self.permissions().mode() }
    }

    fn mtime(&self) -> i64 {
        since_1970(self.last_write_time() as i64).0
    }

    fn mtime_nsec(&self) -> i64 {
        since_1970(self.last_write_time() as i64).1
    }

    fn blocks(&self) -> u64 {
        self.len().div_ceil(512)
    }
}

/// A Windows time as seconds and nanoseconds since 1970.
fn since_1970(ticks: i64) -> (i64, i64) {
    let ticks = ticks.saturating_sub(TICKS_TO_1970);
    (ticks.div_euclid(TICKS_A_SECOND), ticks.rem_euclid(TICKS_A_SECOND) * 100)
}

/// Metadata that tells a file from every other, and has its change time.
#[derive(Clone, Debug)]
pub struct Details {
    metadata: Metadata,
    disk: u32,
    number: u64,
    names: u32,
    changed: (i64, i64),
}

impl std::ops::Deref for Details {
    type Target = Metadata;

    fn deref(&self) -> &Metadata {
        &self.metadata
    }
}

impl Details {
    /// Any program can set the time that Windows has for this, and a new file may get that of one that was removed.
    /// A file's number is not used again soon, so that tells files apart by itself.
    pub fn created(&self) -> io::Result<std::time::SystemTime> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn of(file: BorrowedHandle<'_>) -> io::Result<Self> {
        details_of(&file.try_clone_to_owned()?.into())
    }
}

pub trait DetailsExt {
    fn dev(&self) -> u64;
    fn ino(&self) -> u64;
    fn nlink(&self) -> u64;
    fn ctime(&self) -> i64;
    fn ctime_nsec(&self) -> i64;
}

impl DetailsExt for Details {
    fn dev(&self) -> u64 {
        self.disk.into()
    }

    fn ino(&self) -> u64 {
        self.number
    }

    fn nlink(&self) -> u64 {
        self.names.into()
    }

    fn ctime(&self) -> i64 {
        self.changed.0
    }

    fn ctime_nsec(&self) -> i64 {
        self.changed.1
    }
}

fn open_for(access: u32, path: &Path, flags: u32) -> io::Result<File> {
    File::options().access_mode(access).custom_flags(FILE_FLAG_BACKUP_SEMANTICS | flags).open(path)
}

pub fn details(path: &Path) -> io::Result<Details> {
    details_of(&open_for(FILE_READ_ATTRIBUTES, path, 0)?)
}

/// Like [`details`], but of a link itself.
pub fn symlink_details(path: &Path) -> io::Result<Details> {
    details_of(&open_for(FILE_READ_ATTRIBUTES, path, FILE_FLAG_OPEN_REPARSE_POINT)?)
}

pub fn details_of(file: &File) -> io::Result<Details> {
    let mut found = BY_HANDLE_FILE_INFORMATION::default();
    let mut times = FILE_BASIC_INFO::default();
    let handle = file.as_raw_handle();
    let size = size_of_val(&times) as u32;
    // SAFETY: the handle is open, and each call gets the structure that it fills.
    unsafe {
        checked(GetFileInformationByHandle(handle, &mut found))?;
        checked(GetFileInformationByHandleEx(handle, FileBasicInfo, (&raw mut times).cast(), size))?;
    }
    Ok(Details {
        metadata: file.metadata()?,
        disk: found.dwVolumeSerialNumber,
        number: u64::from(found.nFileIndexHigh) << 32 | u64::from(found.nFileIndexLow),
        names: found.nNumberOfLinks,
        // FAT has no change time.
        changed: since_1970(if times.ChangeTime == 0 { times.LastWriteTime } else { times.ChangeTime }),
    })
}

/// This needs Developer Mode, or an administrator.
pub fn symlink(text: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
    let text = text.as_ref().components().collect::<std::path::PathBuf>();
    let link = link.as_ref();
    if link.with_file_name("").join(&text).is_dir() {
        std::os::windows::fs::symlink_dir(text, link)
    } else {
        std::os::windows::fs::symlink_file(text, link)
    }
}

pub fn set_mode(path: &Path, _: u32) -> io::Result<()> {
    fs::metadata(path).map(drop)
}

pub fn set_mode_of(_: &File, _: u32) -> io::Result<()> {
    Ok(())
}

/// Gives `path`, or the link that it is, the times of `original`.
pub fn copy_times(path: &Path, original: &Metadata) -> io::Result<()> {
    let times = FileTimes::new().set_accessed(original.accessed()?).set_modified(original.modified()?);
    open_for(FILE_WRITE_ATTRIBUTES, path, FILE_FLAG_OPEN_REPARSE_POINT)?.set_times(times)
}

/// Waits until a file would outlast a power cut. The disk logs a folder's names by itself.
pub fn flush(path: &Path) -> io::Result<()> {
    if path.is_dir() { Ok(()) } else { File::options().write(true).open(path)?.sync_data() }
}

/// A folder opens too, as on Unix, so that the caller can say what it is.
pub fn open_without_waiting(options: &mut OpenOptions, path: &Path) -> io::Result<File> {
    options.custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)
}

/// The user and group that this process seems to have.
pub(crate) fn own_ids() -> (u32, u32) {
    (CALLER, CALLER)
}

/// This process's supplementary groups.
pub fn other_groups() -> Vec<u32> {
    Vec::new()
}

pub(crate) fn set_owner(_: &Path, _: u32, _: u32) -> io::Result<()> {
    Ok(())
}

/// The number that Unix has for this error.
#[allow(dead_code, reason = "only the guest asks")]
pub fn errno_of(error: &io::Error) -> Option<i32> {
    ERRORS.iter().find(|(kind, _)| *kind == error.kind()).map(|(_, errno)| *errno)
}

pub fn error_for(errno: i32) -> io::Error {
    ERRORS.iter().find(|(_, known)| *known == errno).map_or(ErrorKind::Other, |(kind, _)| *kind).into()
}

/// Whether `error` is what reading a link gives for something else.
pub fn is_no_link(error: &io::Error) -> bool {
    // A file of OneDrive's is a reparse point too. Wine, and some disks, do not know the question.
    error.raw_os_error().is_none_or(|code| code == ERROR_NOT_A_REPARSE_POINT as i32 || matches!(code, 1 | 50))
}
