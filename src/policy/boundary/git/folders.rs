//! Finding a checkout's git folders.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::files::{list, look_at, read_limited, unless_out_of_reach};
use cofferdam_os::portable::OsStrExt;
use cofferdam_os::stamp::Stamps;

use super::config;
use crate::boundary::path;

/// In a git folder, these make git run programs or look elsewhere for its settings or its remotes.
pub const CONTROLS: [&str; 6] = ["hooks", "config", "config.worktree", "commondir", "remotes", "branches"];

const MAX_POINTER_BYTES: u64 = 1 << 20;

const MAX_FOLDERS: usize = 10_000;

/// The path in a file such as `.git` or `commondir`, resolved. `None` where git would find none either.
pub(super) fn pointer(file: &Path, prefix: &str) -> Result<Option<path::Resolved>> {
    if !unless_out_of_reach(file.metadata()).on("look at", file)?.is_some_and(|found| found.is_file()) {
        return Ok(None);
    }
    let text = read_limited(file, MAX_POINTER_BYTES).on("read", file)?;
    // Git reads it as a C string.
    let text = text.split(|&byte| byte == 0).next().unwrap_or_default();
    match (text.strip_prefix(prefix.as_bytes()), file.parent()) {
        (Some(named), Some(folder)) => path::resolve(&folder.join(OsStr::from_bytes(named.trim_ascii()))).map(Some),
        _ => Ok(None),
    }
}

/// The git folder of the checkout at `root`.
pub fn folder_of(root: &Path) -> Result<Option<PathBuf>> {
    let dot_git = path::resolve(&root.join(".git"))?.real;
    match look_at(&dot_git)? {
        Some(found) if found.is_dir() => Ok(Some(dot_git)),
        Some(_) => Ok(pointer(&root.join(".git"), "gitdir:")?.map(|named| named.real)),
        None => Ok(None),
    }
}

/// The folder that holds the objects and the config, which a linked worktree shares.
pub fn common_of(folder: &Path) -> Result<PathBuf> {
    Ok(match pointer(&folder.join("commondir"), "")? {
        Some(shared) if folder.parent() == Some(&shared.real.join("worktrees")) => shared.real,
        // Any other claim could be a way to have some other repository granted.
        _ => folder.to_owned(),
    })
}

/// `top` and the git folders of its worktrees and submodules, in order.
pub(super) fn folders_in(top: &Path, stamps: &mut Stamps) -> Result<Vec<PathBuf>> {
    let mut children = |folder: &Path| -> Result<Vec<PathBuf>> {
        stamps.note(folder);
        Ok(list(folder)?.into_iter().map(|(path, _)| path).filter(|path| path.is_dir()).collect())
    };
    let mut found = Vec::new();
    let mut pending = vec![top.to_owned()];
    for _ in 0..MAX_FOLDERS {
        let Some(folder) = pending.pop() else {
            found.sort();
            return Ok(found);
        };
        if folder == top || look_at(&folder.join("HEAD"))?.is_some() {
            pending.extend(children(&folder.join("worktrees"))?);
            pending.extend(children(&folder.join("modules"))?);
            found.push(path::resolve(&folder)?.real);
        } else {
            // A submodule's name may have slashes.
            pending.extend(children(&folder)?);
        }
    }
    let message = format!("{} has more than {MAX_FOLDERS} folders of worktrees and submodules", top.display());
    Err(Error::invalid(message, "remove those that you do not use"))
}

/// The checkout that a git folder says it belongs to.
pub fn checkout_of(folder: &Path) -> Result<Option<PathBuf>> {
    if let Some(dot_git) = pointer(&folder.join("gitdir"), "")? {
        return Ok(dot_git.real.parent().map(Path::to_owned));
    }
    match config::worktree(folder)? {
        Some(named) => Ok(Some(path::resolve(&folder.join(named))?.real)),
        None => Ok(None),
    }
}

/// Whether git would take `folder` itself for a git folder, as it does where `.git` is missing or damaged.
pub(super) fn is_git_folder(folder: &Path) -> Result<bool> {
    let has = |name| look_at(&folder.join(name)).map(|found| found.is_some());
    Ok(has("HEAD")? && (has("commondir")? || (has("objects")? && has("refs")?)))
}
