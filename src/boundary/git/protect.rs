//! Granting a checkout's git folders, and protecting what steers git in them.

use super::config::locate;
use super::folders::{CONTROLS, checkout_of, common_of, folder_of, pointer};
use super::reach::{GitFolder, Reach};
use super::{Global, programs};
use crate::boundary::path::closed_above;
use crate::boundary::rules::{Effect, Rule};
use crate::boundary::{Draft, leads};
use crate::error::{Error, Result};
use crate::notice::Notice;
use std::collections::BTreeSet;
use std::path::PathBuf;

const MAX_NAMED: usize = 1000;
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

/// Protects what steers git in every repository that it can reach, and all that this leads to.
pub(crate) fn protect(
    draft: &mut Draft<'_>,
    reach: &Reach,
    global: &Global,
    done: &mut BTreeSet<PathBuf>,
) -> Result<()> {
    let rule = Rule::default(Effect::Protect, RULE);
    for dot_git in reach.pointers.keys().filter(|dot_git| done.insert(dot_git.to_path_buf())) {
        if dot_git.is_dir() {
            draft.watch_link(dot_git)?;
        } else {
            draft.deny(dot_git, &rule)?;
        }
    }
    let (home, mut named) = (global.home.as_deref(), BTreeSet::new());
    for (folder, GitFolder { checkout, config }) in &reach.folders {
        if !done.insert(folder.clone()) {
            continue;
        }
        CONTROLS.iter().try_for_each(|name| draft.deny(&folder.join(name), &rule))?;
        if closed_above(&folder.join("config")).is_some() {
            continue;
        }
        // A worktree's says which `.git` file is to be protected.
        draft.protect_if_present(&folder.join("gitdir"), &rule)?;
        let base = checkout.as_deref().unwrap_or(folder);
        let settings = || config.entries.iter().chain(&global.all.entries);
        let mut hooks = BTreeSet::from([folder.join("hooks")]);
        for entry in settings() {
            match (entry.section.as_str(), entry.key.as_str()) {
                ("core", "hookspath") => hooks.extend(locate(&entry.value, Some(base), home)),
                ("init", "templatedir") => named.extend(locate(&entry.value, Some(base), home)),
                _ if programs::names_a_program(entry) => leads::protect_programs(draft, &entry.value, &[base])?,
                _ => {}
            }
            if hooks.len() + named.len() > MAX_NAMED {
                let message = format!("git's settings name more than {MAX_NAMED} folders of hooks");
                return Err(Error::invalid(message, "remove some").at(folder.display()));
            }
        }
        config.included.iter().try_for_each(|file| draft.deny(file, &rule))?;
        for folder in hooks {
            programs::protect_hooks(draft, &folder, base, &rule)?;
        }
    }
    for path in global.files.iter().chain(&global.all.included).chain(&named) {
        draft.protect_if_writable(path, &rule)?;
    }
    Ok(())
}
