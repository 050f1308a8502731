//! The one name under which a repository's worktrees share their trust, saved hosts and package cache.

use std::path::{Path, PathBuf};

use cofferdam_base::files::read_limited;
use cofferdam_os::names::RealPath;
use cofferdam_os::portable::OsStrExt;

const MAX_POINTER_BYTES: u64 = 8 << 10;

/// Where the real path `workspace` would be in its repository's main checkout. That is `workspace` itself outside a
/// linked worktree, and in any doubt.
pub fn main_place(workspace: &Path) -> PathBuf {
    let in_main_checkout = || {
        let checkout = workspace.ancestors().find(|folder| folder.join(".git").symlink_metadata().is_ok())?;
        let below = workspace.strip_prefix(checkout).ok()?;
        Some(main_checkout_of(checkout)?.components().chain(below.components()).collect())
    };
    in_main_checkout().unwrap_or_else(|| workspace.to_owned())
}

/// For a bare repository, its own folder.
fn main_checkout_of(worktree: &Path) -> Option<PathBuf> {
    let pointer = worktree.join(".git");
    let own_folder = follow(&pointer, b"gitdir: ")?;
    // Anyone can write a `.git` file that names a trusted repository. So the repository must name it in turn.
    if follow(&own_folder.join("gitdir"), b"")? != pointer || !own_folder.parent()?.ends_with("worktrees") {
        return None;
    }
    let common = own_folder.parent()?.parent()?;
    Some(if common.ends_with(".git") { common.parent()? } else { common }.to_owned())
}

/// The real path that one of git's pointer files names after `prefix`.
fn follow(file: &Path, prefix: &[u8]) -> Option<PathBuf> {
    let content = read_limited(file, MAX_POINTER_BYTES).ok()?;
    let named = std::ffi::OsStr::from_bytes(content.strip_prefix(prefix)?.trim_ascii_end());
    file.parent()?.join(named).real().ok()
}
