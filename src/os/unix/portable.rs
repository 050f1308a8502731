//! What the standard library has on Unix alone.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io;
pub use std::os::unix::ffi::{OsStrExt, OsStringExt};
pub use std::os::unix::fs::{DirBuilderExt, FileExt, FileTypeExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::Path;

/// Metadata that tells a file from every other, and has its change time.
pub type Details = fs::Metadata;

/// What only [`Details`] have on every system.
pub trait DetailsExt {
    fn dev(&self) -> u64;
    fn ino(&self) -> u64;
    fn nlink(&self) -> u64;
    fn ctime(&self) -> i64;
    fn ctime_nsec(&self) -> i64;
}

pub trait MetadataExt {
    fn mode(&self) -> u32;
    fn uid(&self) -> u32;
    fn gid(&self) -> u32;
    fn mtime(&self) -> i64;
    fn mtime_nsec(&self) -> i64;
    fn blocks(&self) -> u64;
}

macro_rules! as_in_std {
    ($name:ident { $($method:ident: $result:ty),+ }) => {
        impl $name for fs::Metadata {
            $(fn $method(&self) -> $result {
                std::os::unix::fs::MetadataExt::$method(self)
            })+
        }
    };
}

as_in_std!(DetailsExt { dev: u64, ino: u64, nlink: u64, ctime: i64, ctime_nsec: i64 });
as_in_std!(MetadataExt { mode: u32, uid: u32, gid: u32, mtime: i64, mtime_nsec: i64, blocks: u64 });

pub fn details(path: &Path) -> io::Result<Details> {
    path.metadata()
}

/// Like [`details`], but of a link itself.
pub fn symlink_details(path: &Path) -> io::Result<Details> {
    path.symlink_metadata()
}

pub fn details_of(file: &File) -> io::Result<Details> {
    file.metadata()
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

pub fn set_mode_of(file: &File, mode: u32) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(mode))
}

/// Gives `path`, or the link that it is, the times of `original`.
pub fn copy_times(path: &Path, original: &fs::Metadata) -> io::Result<()> {
    use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, utimensat};
    let accessed = original.accessed()?.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
    let times = Timestamps {
        last_access: Timespec { tv_sec: accessed.as_secs() as _, tv_nsec: accessed.subsec_nanos().into() },
        last_modification: Timespec { tv_sec: original.mtime(), tv_nsec: original.mtime_nsec() as _ },
    };
    Ok(utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

/// Waits until a file, or a folder's list of names, would outlast a power cut.
pub fn flush(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_data()
}

/// A pipe in the file's place cannot hang us, nor a terminal become ours.
pub fn open_without_waiting(options: &mut OpenOptions, path: &Path) -> io::Result<File> {
    options.custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}

/// This process's effective user and group.
pub(crate) fn own_ids() -> (u32, u32) {
    (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw())
}

/// This process's supplementary groups.
pub fn other_groups() -> Vec<u32> {
    rustix::process::getgroups().unwrap_or_default().into_iter().map(|group| group.as_raw()).collect()
}

pub(crate) fn set_owner(path: &Path, uid: u32, gid: u32) -> io::Result<()> {
    std::os::unix::fs::lchown(path, Some(uid), Some(gid))
}

/// The number that Unix has for this error.
#[allow(dead_code, reason = "only the guest asks")]
pub fn errno_of(error: &io::Error) -> Option<i32> {
    error.raw_os_error()
}

pub fn error_for(errno: i32) -> io::Error {
    io::Error::from_raw_os_error(errno)
}

/// Whether `error` is what reading a link gives for something else.
pub fn is_no_link(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::InvalidInput
}
