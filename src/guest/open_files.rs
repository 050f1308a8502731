//! The files that the sandbox's processes have open, which neither a mount nor a walk of the folders reaches.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::StatVfsMountFlags;
use rustix::process::{self, Pid, Signal, kill_process};

use crate::tree;

/// Its links in `/proc`.
fn descriptors_of(pid: Pid) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(format!("/proc/{}/fd", pid.as_raw_pid())).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// In bytes. Files in memory are left out.
pub(crate) fn size_of_unlinked() -> u64 {
    let mut sizes = HashMap::new();
    for descriptor in tree::descendants(process::getpid(), &[]).into_iter().flat_map(descriptors_of) {
        let name = descriptor.read_link().unwrap_or_default().to_string_lossy().into_owned();
        let is_in_memory = name.starts_with("/dev/") || name.starts_with("/memfd:");
        // Not every disk gives such a file a count of zero links.
        if name.ends_with(" (deleted)")
            && !is_in_memory
            && let Ok(file) = descriptor.metadata()
            && file.is_file()
        {
            sizes.insert((file.dev(), file.ino()), file.blocks() * 512);
        }
    }
    sizes.values().sum()
}

/// Kills each process that can still read or write what one of `covers` denies. Returns those files.
pub(crate) fn kill_holders(covers: &[PathBuf]) -> Vec<PathBuf> {
    let mut held = Vec::new();
    for pid in tree::descendants(process::getpid(), &[]) {
        let mut denied = descriptors_of(pid).filter_map(|descriptor| denied_file(&descriptor, covers));
        if let Some(file) = denied.next()
            && kill_process(pid, Signal::KILL).is_ok()
        {
            held.push(file);
        }
    }
    held
}

/// The file behind the link `descriptor` in `/proc`, if its path no longer gives the access that it was opened with.
fn denied_file(descriptor: &Path, covers: &[PathBuf]) -> Option<PathBuf> {
    let path = descriptor.read_link().ok()?;
    if !covers.iter().any(|cover| path.starts_with(cover)) {
        return None;
    }
    let opened = descriptor.metadata().ok().filter(fs::Metadata::is_file)?;
    let shown = path.metadata().ok()?;
    // The link's own mode says how the file was opened.
    let is_for_writing = descriptor.symlink_metadata().ok()?.mode() & 0o200 != 0;
    let is_hidden = (opened.dev(), opened.ino()) != (shown.dev(), shown.ino());
    let is_denied = if is_hidden {
        // Whoever writes a file of secrets is its author, whose work must not be cut short.
        !is_for_writing
    } else {
        is_for_writing && rustix::fs::statvfs(&path).ok()?.f_flag.contains(StatVfsMountFlags::RDONLY)
    };
    if is_denied { Some(path) } else { None }
}
