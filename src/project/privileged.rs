//! Setuid and setgid programs that a container's root has left in the host's folders.
//!
//! Other privileged commands cannot set those bits at all. This root can, since packages need them in the image.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{self as at, AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use crate::boundary::{Boundary, Exposure, RootPowers};
use crate::notice::Notice;
use crate::os::no_follow::{open_folder, open_parent};
use crate::os::stamp::CLOCK_LAG;

const SET_ID: Mode = Mode::SUID.union(Mode::SGID);
/// Each level takes a descriptor and a stack frame.
const MAX_DEPTH: usize = 256;
const MAX_NAMED: usize = 5;

#[derive(Debug, Default)]
struct Findings {
    cleared: Vec<PathBuf>,
    /// Programs that we may not change, as when the caller is not root.
    left: Vec<PathBuf>,
    unchecked: Vec<PathBuf>,
}

/// Clears the bits where commands of `boundary` can have set them since `since`, and says so. This blocks.
pub(super) fn disarm(boundary: &Boundary, since: SystemTime) -> Vec<Notice> {
    if !boundary.identity.administrator || boundary.abilities.root != RootPowers::Real {
        return Vec::new();
    }
    let is_writable = |path: &Path| boundary.rules.exposure(path) == Exposure::Write;
    let is_top = |path: &&Path| is_writable(path) && !path.parent().is_some_and(is_writable);
    let Findings { cleared, left, unchecked } = clear(boundary.rules.paths().filter(is_top), since, is_writable);
    let warn = |paths: Vec<PathBuf>, before: &str, after: &str| {
        let mut names: Vec<_> = paths.iter().take(MAX_NAMED).map(|path| path.display().to_string()).collect();
        names.extend((paths.len() > MAX_NAMED).then(|| format!("and {} more", paths.len() - MAX_NAMED)));
        (!paths.is_empty()).then(|| Notice::warning(format_args!("{before} {}{after}", names.join(", "))))
    };
    let notices = [
        warn(cleared, "a command ran as root, so the setuid and setgid bits were cleared from", ""),
        warn(left, "a command ran as root, and left setuid or setgid:", "; clear that with `sudo chmod ug-s`"),
        warn(unchecked, "a command ran as root, and this could not be checked for setuid programs:", ""),
    ];
    notices.into_iter().flatten().collect()
}

/// Clears the bits of the files in `folders` that changed since `since`, where they give root's ids or those
/// of anyone but the folder's owner. Follows no link, and enters only what `is_writable`. This blocks.
fn clear<'a>(
    folders: impl IntoIterator<Item = &'a Path>,
    since: SystemTime,
    is_writable: impl Fn(&Path) -> bool,
) -> Findings {
    let mut findings = Findings::default();
    for folder in folders {
        let start = open_parent(folder)
            .and_then(|(parent, name)| Ok((at::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW)?, parent, name)));
        match start {
            Ok((top, parent, name)) => {
                let mut walk =
                    Walk { top, since: since - CLOCK_LAG, is_writable: &is_writable, findings: &mut findings };
                walk.visit(parent.as_fd(), name, folder, 0);
            }
            Err(Errno::NOENT) => {}
            Err(_) => findings.unchecked.push(folder.to_owned()),
        }
    }
    findings
}

struct Walk<'a> {
    top: Stat,
    since: SystemTime,
    is_writable: &'a dyn Fn(&Path) -> bool,
    findings: &'a mut Findings,
}

impl Walk<'_> {
    fn visit(&mut self, parent: BorrowedFd<'_>, name: &OsStr, path: &Path, depth: usize) {
        let found = match at::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(found) => found,
            Err(Errno::NOENT) => return,
            Err(_) => return self.findings.unchecked.push(path.to_owned()),
        };
        if FileType::from_raw_mode(found.st_mode) == FileType::Directory && (self.is_writable)(path) {
            let is_roots_alone =
                found.st_uid == 0 && !Mode::from_raw_mode(found.st_mode).intersects(Mode::XGRP | Mode::XOTH);
            match self.enter(parent, name, path, depth) {
                Ok(()) | Err(Errno::NOENT) => {}
                // Nobody who would gain by it can run a program in there.
                Err(Errno::ACCESS) if is_roots_alone => {}
                Err(_) => self.findings.unchecked.push(path.to_owned()),
            }
        } else if self.is_armed(&found) && (self.is_writable)(path) {
            match self.clear(parent, name) {
                Ok(()) => self.findings.cleared.push(path.to_owned()),
                Err(Errno::NOENT) => {}
                Err(_) => self.findings.left.push(path.to_owned()),
            }
        }
    }

    fn enter(&mut self, parent: BorrowedFd<'_>, name: &OsStr, path: &Path, depth: usize) -> Result<(), Errno> {
        if depth == MAX_DEPTH {
            return Err(Errno::NAMETOOLONG);
        }
        let folder = open_folder(parent, name)?;
        for entry in Dir::read_from(&folder)?.collect::<Result<Vec<_>, _>>()? {
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name != "." && name != ".." {
                self.visit(folder.as_fd(), name, &path.join(name), depth + 1);
            }
        }
        Ok(())
    }

    fn is_armed(&self, file: &Stat) -> bool {
        let mode = Mode::from_raw_mode(file.st_mode);
        let gives = |bit, id, owners| mode.contains(bit) && (id == 0 || id != owners);
        // No program can set the change time.
        let changed = UNIX_EPOCH + Duration::new(file.st_ctime.max(0) as u64, file.st_ctime_nsec as u32);
        FileType::from_raw_mode(file.st_mode) == FileType::RegularFile
            && (gives(Mode::SUID, file.st_uid, self.top.st_uid) || gives(Mode::SGID, file.st_gid, self.top.st_gid))
            && changed >= self.since
    }

    /// By descriptor, since a job may have put something else under the name by now.
    fn clear(&self, parent: BorrowedFd<'_>, name: &OsStr) -> Result<(), Errno> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = at::openat(parent, name, flags, Mode::empty())?;
        let found = at::fstat(&file)?;
        if !self.is_armed(&found) {
            return Err(Errno::AGAIN);
        }
        at::fchmod(&file, Mode::from_raw_mode(found.st_mode) - SET_ID)
    }
}
