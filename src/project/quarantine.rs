//! Moving what a command wrote at a protected path out of the project, losing none of it.
//!
//! Each find gets a folder under `quarantine/` in the state folder, with the find in `files/` and
//! a `record.json` that says where it came from.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{fchown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{self as at, Mode, OFlags};
use rustix::io::Errno;
use serde_json::json;

use super::watch::{Intrusion, Repair};
use crate::error::{IoContext, Result};
use crate::notice::Notice;
use crate::os::no_follow::open_parent;
use crate::state::{self, State};

const RECORD_VERSION: u32 = 1;

pub(crate) fn hold_back(intrusion: &Intrusion, state: &State) -> Notice {
    let quoted = |path: &Path| shell_words::quote(&path.to_string_lossy()).into_owned();
    let path = intrusion.path.display();
    Notice::warning(match take(intrusion, state) {
        Ok(Some(kept)) => format!(
            "a command wrote the protected path {path}, so it was moved to quarantine; to restore it: mv {} {}",
            quoted(&kept),
            quoted(&intrusion.path)
        ),
        Ok(None) => format!("a command removed the protected link {path}; it has been put back"),
        Err(error) => {
            format!("a command wrote the protected path {path}, and quarantine failed: {error}; check it yourself")
        }
    })
}

/// Where it went, if there was anything.
fn take(Intrusion { path, repair }: &Intrusion, state: &State) -> Result<Option<PathBuf>> {
    let (parent, name) = open_parent(path).on("open the folder of", path)?;
    let kept = match path.symlink_metadata() {
        Ok(_) => Some(move_out(&parent, name, path, state)?),
        Err(_) => None,
    };
    let restore = || match repair {
        Some(Repair::Link(text)) => Ok(at::symlinkat(text, &parent, name)?),
        Some(Repair::File(content)) => {
            let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
            let mut file = File::from(at::openat(&parent, name, flags, Mode::from_raw_mode(0o644))?);
            let owner = at::fstat(&parent)?;
            let _ = fchown(&file, Some(owner.st_uid), Some(owner.st_gid));
            file.write_all(content)
        }
        None => Ok(()),
    };
    restore().on("restore", path).map(|()| kept)
}

fn move_out(parent: &OwnedFd, name: &OsStr, path: &Path, state: &State) -> Result<PathBuf> {
    let time = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string();
    let id = state::random_id();
    let prepare = || {
        let folder = state.folder("quarantine")?.join(format!("{}-{id}", time.replace(':', "")));
        state::private_folder(&folder.join("files"))?;
        let record = json!({ "version": RECORD_VERSION, "path": path.to_string_lossy(), "time": time });
        state::write_atomically(&folder.join("record.json"), record.to_string().as_bytes(), 0o600)?;
        Ok(folder.join("files").join(name))
    };
    // First to a name that means nothing to any tool, which works even when the disk is full.
    let aside = format!(".quarantined-{id}");
    let _ = at::fchmod(parent, Mode::from_raw_mode(at::fstat(parent).on("open", path)?.st_mode) | Mode::RWXU);
    at::renameat(parent, name, parent, &aside).on("move", path)?;
    let aside_path = path.with_file_name(&aside);
    let moved = prepare().and_then(|kept: PathBuf| match at::renameat(parent, &aside, at::CWD, &kept) {
        Err(Errno::XDEV) => {
            copy_tree(&aside_path, &kept).and_then(|()| remove(&aside_path)).on("move", path).map(|()| kept)
        }
        moved => moved.on("move", path).map(|()| kept),
    });
    Ok(moved.unwrap_or(aside_path))
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    let mut pending = vec![(from.to_owned(), to.to_owned())];
    while let Some((from, to)) = pending.pop() {
        let kind = from.symlink_metadata()?.file_type();
        if kind.is_dir() {
            fs::create_dir(&to)?;
            for entry in fs::read_dir(from)? {
                let entry = entry?;
                pending.push((entry.path(), to.join(entry.file_name())));
            }
        } else if kind.is_symlink() {
            symlink(from.read_link()?, to)?;
        } else if kind.is_file() {
            fs::copy(from, to)?;
        }
    }
    Ok(())
}

fn remove(path: &Path) -> io::Result<()> {
    if path.symlink_metadata()?.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
}
