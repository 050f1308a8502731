//! Granting a checkout's git folders, and protecting what steers git in them.

use super::folders::{CONTROLS, checkout_of, common_of, folder_of, folders_in, pointer};
use super::{Global, config};
use crate::boundary::Draft;
use crate::boundary::path::closed_above;
use crate::boundary::rules::{Effect, Rule};
use crate::error::Result;
use crate::files::look_at;
use crate::notice::Notice;
use std::path::{Path, PathBuf};

const RULE: &str = "it steers git on the host";

/// Grants the git folders of a workspace that is a linked worktree or a submodule.
pub(crate) fn grant(draft: &mut Draft<'_>, effect: Effect) -> Result<()> {
    let workspace = &draft.settings.workspace;
    let Some(folder) = folder_of(workspace)?.filter(|folder| !folder.starts_with(workspace)) else { return Ok(()) };
    let common = common_of(&folder)?;
    if checkout_of(&folder)?.as_ref() == Some(workspace) && common.join("objects").is_dir() {
        if let Some(named) = pointer(&workspace.join(".git"), "gitdir:")?
            && let Some(name) = named.name.ancestors().nth(if common == folder { 0 } else { 2 })
            && name.canonicalize().is_ok_and(|real| real == common)
        {
            draft.alias(name, &common);
        }
        draft.rules.add(common, Rule::default(effect, "the project's git folder"));
    } else if !draft.rules.exposure(&folder).shows_host() {
        draft.notices.push(Notice::warning(format_args!(
            "git will not work here: {} does not point back at this checkout; if it is yours, add it with --allow-write",
            folder.display()
        )));
    }
    Ok(())
}

/// Protects the controls of the checkout at `root`, and returns its git folders.
pub(crate) fn protect(draft: &mut Draft<'_>, root: &Path, global: &Global) -> Result<Vec<PathBuf>> {
    let rule = Rule::default(Effect::Protect, RULE);
    let dot_git = root.join(".git");
    match look_at(&dot_git)? {
        Some(found) if found.is_symlink() => draft.watch_link(&dot_git)?,
        Some(found) if found.is_file() => draft.deny(&dot_git, &rule)?,
        Some(_) | None => {}
    }
    let Some(folder) = folder_of(root)? else { return Ok(Vec::new()) };
    let top = common_of(&folder)?;
    if !draft.rules.exposure(&top).shows_host() {
        return Ok(Vec::new());
    }
    if closed_above(&top.join("config")).is_some() {
        return draft.deny(&top.join("config"), &rule).map(|()| Vec::new());
    }
    let folders = folders_in(&top)?;
    for folder in &folders {
        let mut controls: Vec<_> = CONTROLS.iter().map(|name| folder.join(name)).collect();
        let checkout = match checkout_of(folder)? {
            None if *folder == top => folder.parent().map(Path::to_owned),
            named => named,
        };
        if let Some(file) = checkout.as_ref().map(|checkout| checkout.join(".git"))
            && look_at(&file)?.is_some_and(|found| found.is_file())
        {
            controls.push(file);
        }
        let configs = [common_of(folder)?.join("config"), folder.join("config.worktree")];
        controls.extend(config::named_paths(&configs, checkout.as_deref(), global)?);
        controls.iter().try_for_each(|control| draft.deny(control, &rule))?;
    }
    Ok(folders)
}
