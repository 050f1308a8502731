//! Protects the targets of the links in a protected folder.

use std::path::Path;

use cofferdam_base::error::{Error, Result};
use cofferdam_base::files::{list, look_at};

use super::rules::Rule;
use super::survey::is_source;
use super::{Draft, path};

const MAX_ENTRIES: usize = 100_000;
/// In agents' folders, these hold whole checkouts and installed packages.
const NOT_SETTINGS: [&str; 2] = ["node_modules", "worktrees"];

/// Protects whatever the links in `folder` lead to.
pub(super) fn protect_link_targets(draft: &mut Draft<'_>, folder: &Path, rule: &Rule) -> Result<()> {
    let mut pending = vec![path::resolve(folder)?.real];
    let mut entries = 0;
    while let Some(folder) = pending.pop() {
        if !draft.followed.insert(folder.clone()) || !look_at(&folder.join("."))?.is_some_and(|found| found.is_dir()) {
            continue;
        }
        for (entry, kind) in list(&folder)? {
            entries += 1;
            if kind.is_symlink() {
                // A loop leads nowhere.
                let Ok(target) = path::resolve(&entry) else { continue };
                let is_left = draft.settings.workspace.starts_with(&target.real)
                    || is_installed_skill(&entry, &target.real, &draft.settings.top);
                if !is_left && draft.protect_if_writable(&entry, rule)? {
                    pending.push(target.real);
                }
            } else if kind.is_dir() && !NOT_SETTINGS.iter().any(|name| entry.ends_with(name)) {
                pending.push(entry);
            }
        }
        if entries > MAX_ENTRIES {
            let message = format!("the search for links in {} passed {MAX_ENTRIES} files", folder.display());
            return Err(Error::invalid(message, "move what is no setting out of that folder"));
        }
    }
    Ok(())
}

/// Whether `link` is a skill whose `target` is in a package that is installed in the project. A package manager must
/// be able to replace that, so it is not protected, and the agent asks before it uses the skill.
pub fn is_installed_skill(link: &Path, target: &Path, top: &Path) -> bool {
    link.parent().is_some_and(|folder| folder.ends_with("skills"))
        && target.strip_prefix(top).is_ok_and(|rest| !rest.starts_with(".git") && !is_source(rest))
}
