//! Finding a checkout's git folders.

use super::config;
use crate::boundary::path;
use crate::files::read_limited;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// In a git folder, these make git run programs or look elsewhere for its settings.
pub(super) const CONTROLS: [&str; 4] = ["hooks", "config", "config.worktree", "commondir"];

pub(super) const MAX_POINTER: u64 = 8 << 10;

pub(super) const MAX_FOLDERS: usize = 10_000;

/// The path in a file such as `.git` or `commondir`, resolved.
pub(super) fn pointer(file: &Path, prefix: &str) -> Option<path::Resolved> {
    let text = read_limited(file, MAX_POINTER).ok()?;
    let named = text.strip_prefix(prefix.as_bytes())?.trim_ascii();
    path::resolve(&file.parent()?.join(OsStr::from_bytes(named))).ok()
}

/// The git folder of the checkout at `root`.
pub(crate) fn folder_of(root: &Path) -> Option<PathBuf> {
    let dot_git = root.join(".git");
    if dot_git.is_dir() { dot_git.canonicalize().ok() } else { Some(pointer(&dot_git, "gitdir:")?.real) }
}

/// The folder that holds the objects and the config, which a linked worktree shares.
pub(super) fn common_of(folder: &Path) -> PathBuf {
    let shared = pointer(&folder.join("commondir"), "").map(|named| named.real);
    // Any other claim could be a way to have some other repository granted.
    shared.filter(|shared| folder.parent() == Some(&shared.join("worktrees"))).unwrap_or_else(|| folder.to_owned())
}

/// `top` and the git folders of its worktrees and submodules, in order. None if there are too many.
pub(crate) fn folders_in(top: &Path) -> Option<Vec<PathBuf>> {
    let children = |folder: PathBuf| {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
    };
    let mut found = Vec::new();
    let mut pending = vec![top.to_owned()];
    for _ in 0..MAX_FOLDERS {
        let Some(folder) = pending.pop() else { break };
        if folder == top || folder.join("HEAD").symlink_metadata().is_ok() {
            pending.extend(children(folder.join("worktrees")).chain(children(folder.join("modules"))));
            found.push(folder);
        } else {
            // A submodule's name may have slashes.
            pending.extend(children(folder));
        }
    }
    found.sort();
    pending.is_empty().then_some(found)
}

/// The checkout that a git folder says it belongs to.
pub(super) fn checkout_of(folder: &Path) -> Option<PathBuf> {
    match pointer(&folder.join("gitdir"), "") {
        Some(dot_git) => dot_git.real.parent().map(Path::to_owned),
        None => Some(path::resolve(&folder.join(config::worktree(folder)?)).ok()?.real),
    }
}
