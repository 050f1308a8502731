//! Reading a call that the listener has intercepted: who makes it, and on which paths.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

use super::listener::{Notification, SYS_RENAMEAT};

/// A system call of git's. Paths are absolute, with no link before their last name.
pub(super) enum Call {
    Open { path: PathBuf, flags: i32, mode: u32 },
    Unlink(PathBuf),
    RemoveFolder(PathBuf),
    MakeFolder(PathBuf, u32),
    Link { path: PathBuf, text: PathBuf },
    Rename(PathBuf, PathBuf),
    Stat(i32),
    Close(i32),
}

/// One of git's own processes.
pub(super) struct Caller {
    pub(super) process: u32,
    pub(super) umask: u32,
    /// Whether it is git itself, and not a program such as `git-lfs`.
    pub(super) is_git: bool,
    /// The topmost git in an unbroken chain of git processes above this one. Such a chain is one operation.
    pub(super) leader: u32,
}

impl Caller {
    /// The git process that `thread` belongs to. None for any other program, such as a hook.
    pub(super) fn of(thread: u32) -> Option<Self> {
        let (mut caller, mut parent) = Self::read(thread)?;
        while parent != std::process::id()
            && let Some((above, next)) = Self::read(parent)
        {
            caller.leader = above.process;
            parent = next;
        }
        Some(caller)
    }

    /// Reads a git process from `/proc`. Also returns the id of its parent.
    fn read(thread: u32) -> Option<(Self, u32)> {
        let mut start = [0; 256];
        let length = File::open(format!("/proc/{thread}/status")).ok()?.read_at(&mut start, 0).ok()?;
        let text = String::from_utf8_lossy(&start[..length]);
        let field = |name: &str| text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let name = field("Name:").filter(|name| is_part_of_git(name.as_bytes()))?;
        let process = field("Tgid:")?.parse().ok()?;
        let umask = u32::from_str_radix(field("Umask:")?, 8).ok()?;
        let parent = field("PPid:")?.parse().ok()?;
        Some((Self { process, umask, is_git: name == "git", leader: process }, parent))
    }
}

/// Whether a program of this name is listened to as git is.
pub(super) fn is_part_of_git(name: &[u8]) -> bool {
    name == b"git" || name.starts_with(b"git-")
}

pub(super) fn parent_of(process: u32) -> Option<Pid> {
    crate::tree::parent_in(&fs::read(format!("/proc/{process}/stat")).ok()?)
}

impl Call {
    /// Decodes the call. None if it is of no concern, or the kernel is going to refuse it.
    pub(super) fn read(notification: &Notification) -> Option<Self> {
        let [a, b, c, d, e, _] = notification.arguments;
        #[cfg(target_arch = "x86_64")]
        let here = libc::AT_FDCWD as u64;
        let text = |address| text_at(notification.thread, address);
        let path = |folder, address| locate(notification.thread, folder as i32, &text(address)?);
        Some(match notification.number {
            libc::SYS_close => Self::Close(a as i32),
            libc::SYS_fstat | libc::SYS_newfstatat | libc::SYS_statx => Self::Stat(a as i32),
            libc::SYS_openat => Self::Open { path: path(a, b)?, flags: c as i32, mode: d as u32 },
            libc::SYS_unlinkat if c as i32 & libc::AT_REMOVEDIR != 0 => Self::RemoveFolder(path(a, b)?),
            libc::SYS_unlinkat => Self::Unlink(path(a, b)?),
            libc::SYS_mkdirat => Self::MakeFolder(path(a, b)?, c as u32),
            libc::SYS_symlinkat => Self::Link { path: path(b, c)?, text: text(a)? },
            SYS_RENAMEAT => Self::Rename(path(a, b)?, path(c, d)?),
            libc::SYS_renameat2 if e as u32 == 0 => Self::Rename(path(a, b)?, path(c, d)?),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_open => Self::Open { path: path(here, a)?, flags: b as i32, mode: c as u32 },
            #[cfg(target_arch = "x86_64")]
            libc::SYS_unlink => Self::Unlink(path(here, a)?),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_rmdir => Self::RemoveFolder(path(here, a)?),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_mkdir => Self::MakeFolder(path(here, a)?, b as u32),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_symlink => Self::Link { path: path(here, b)?, text: text(a)? },
            #[cfg(target_arch = "x86_64")]
            libc::SYS_rename => Self::Rename(path(here, a)?, path(here, b)?),
            _ => return None,
        })
    }
}

/// Reads a C string from the memory of `thread`.
pub(super) fn text_at(thread: u32, address: u64) -> Option<PathBuf> {
    let mut bytes = [0; libc::PATH_MAX as usize];
    let length = File::open(format!("/proc/{thread}/mem")).ok()?.read_at(&mut bytes, address).ok()?;
    let end = bytes[..length].iter().position(|&byte| byte == 0)?;
    Some(OsStr::from_bytes(&bytes[..end]).into())
}

/// The absolute path of `name`, relative to the descriptor `folder`. None for a path that needs no attention.
fn locate(thread: u32, folder: i32, name: &Path) -> Option<PathBuf> {
    let base = match folder {
        _ if name.is_absolute() => PathBuf::new(),
        libc::AT_FDCWD => fs::read_link(format!("/proc/{thread}/cwd")).ok()?,
        _ => fs::read_link(format!("/proc/{thread}/fd/{folder}")).ok()?,
    };
    let whole = base.join(name);
    if is_stored_object(&whole) || whole.starts_with("/proc") || whole.parent() == Some(Path::new("/dev")) {
        return None;
    }
    Some(whole.parent()?.canonicalize().ok()?.join(whole.file_name()?))
}

/// Objects are never protected, and one that nothing refers to does no harm.
fn is_stored_object(path: &Path) -> bool {
    let mut names = path.iter().skip_while(|name| !name.as_bytes().ends_with(b".git")).skip(1);
    names.next().is_some_and(|name| name == "objects" || name == "lfs")
}
