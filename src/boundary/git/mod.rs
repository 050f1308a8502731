//! What steers the host's git. Git itself is never run here: a project's config can name programs.

mod config;
mod history;
mod ordinary;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub(super) use config::Global;
pub(super) use history::{Indexes, was_checked_out};
pub(super) use ordinary::irregularities;

use super::rules::{Effect, Rule};
use super::{Draft, path};
use crate::error::{Error, Result};
use crate::files::read_limited;
use crate::notice::Notice;

/// In a git folder, these make git run programs or look elsewhere for its settings.
const CONTROLS: [&str; 4] = ["hooks", "config", "config.worktree", "commondir"];
const RULE: &str = "it steers git on the host";
const MAX_POINTER: u64 = 8 << 10;
const MAX_FOLDERS: usize = 10_000;

/// The path in a file such as `.git` or `commondir`, resolved.
fn pointer(file: &Path, prefix: &str) -> Option<path::Resolved> {
    let text = read_limited(file, MAX_POINTER).ok()?;
    let named = text.strip_prefix(prefix.as_bytes())?.trim_ascii();
    path::resolve(&file.parent()?.join(OsStr::from_bytes(named))).ok()
}

/// The git folder of the checkout at `root`.
pub(super) fn folder_of(root: &Path) -> Option<PathBuf> {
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
pub(super) fn folders_in(top: &Path) -> Option<Vec<PathBuf>> {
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
fn checkout_of(folder: &Path) -> Option<PathBuf> {
    match pointer(&folder.join("gitdir"), "") {
        Some(dot_git) => dot_git.real.parent().map(Path::to_owned),
        None => Some(path::resolve(&folder.join(config::worktree(folder)?)).ok()?.real),
    }
}

/// Grants the git folders of a workspace that is a linked worktree or a submodule.
pub(super) fn grant(draft: &mut Draft<'_>, effect: Effect) {
    let workspace = &draft.settings.workspace;
    let Some(folder) = folder_of(workspace).filter(|folder| !folder.starts_with(workspace)) else { return };
    let common = common_of(&folder);
    if checkout_of(&folder).as_ref() == Some(workspace) && common.join("objects").is_dir() {
        if let Some(named) = pointer(&workspace.join(".git"), "gitdir:") {
            let name = if common == folder { Some(named.name.as_path()) } else { named.name.ancestors().nth(2) };
            name.filter(|name| name.canonicalize().is_ok_and(|real| real == common))
                .inspect(|name| draft.alias(name, &common));
        }
        draft.rules.add(common, Rule::default(effect, "the project's git folder"));
    } else if !draft.rules.exposure(&folder).shows_host() {
        draft.notices.push(Notice::warning(format_args!(
            "git will not work here: {} does not point back at this checkout; if it is yours, add it with --allow-write",
            folder.display()
        )));
    }
}

/// Protects the controls of the checkout at `root`, and returns its git folders.
pub(super) fn protect(draft: &mut Draft<'_>, root: &Path, global: &Global) -> Result<Vec<PathBuf>> {
    let rule = Rule::default(Effect::Protect, RULE);
    let dot_git = root.join(".git");
    if dot_git.is_symlink() {
        draft.watch_link(&dot_git);
    } else if dot_git.is_file() {
        draft.deny(&dot_git, &rule)?;
    }
    let Some(top) = folder_of(root).map(|folder| common_of(&folder)) else { return Ok(Vec::new()) };
    if !draft.rules.exposure(&top).shows_host() {
        return Ok(Vec::new());
    }
    let folders = folders_in(&top).ok_or_else(|| {
        let message = format!("{} has more than {MAX_FOLDERS} folders of worktrees and submodules", top.display());
        Error::invalid(message, "remove those that you do not use")
    })?;
    for folder in &folders {
        let checkout = checkout_of(folder).or_else(|| folder.parent().filter(|_| *folder == top).map(Path::to_owned));
        let pointer_file = checkout.as_ref().map(|checkout| checkout.join(".git")).filter(|file| file.is_file());
        let named = config::named_paths(
            &[common_of(folder).join("config"), folder.join("config.worktree")],
            checkout.as_deref(),
            global,
        );
        for control in CONTROLS.iter().map(|name| folder.join(name)).chain(pointer_file).chain(named) {
            draft.deny(&control, &rule)?;
        }
    }
    Ok(folders)
}
