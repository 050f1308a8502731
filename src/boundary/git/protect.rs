//! Granting a checkout's git folders, and protecting what steers git in them.

use super::folders::{CONTROLS, MAX_FOLDERS, checkout_of, common_of, folder_of, folders_in, pointer};
use super::{Global, config};
use crate::boundary::Draft;
use crate::boundary::rules::{Effect, Rule};
use crate::error::{Error, Result};
use crate::notice::Notice;
use std::path::{Path, PathBuf};

const RULE: &str = "it steers git on the host";

/// Grants the git folders of a workspace that is a linked worktree or a submodule.
pub(crate) fn grant(draft: &mut Draft<'_>, effect: Effect) {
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
pub(crate) fn protect(draft: &mut Draft<'_>, root: &Path, global: &Global) -> Result<Vec<PathBuf>> {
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
