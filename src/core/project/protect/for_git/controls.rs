//! Which changes git may make to its own protected files: `.git` files, configs and hooks.

use std::path::Path;

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::look_at;
use cofferdam_policy::boundary::git::config::Config;
use cofferdam_policy::boundary::git::ordinary::{holds_nothing_to_protect, is_harmless_hook};
use cofferdam_policy::boundary::{git, path};

use super::outcome::Objection;
use super::replacement::Replacement;
use crate::project::protect::baseline::Baseline;
use crate::project::protect::watch::Watch;
use crate::project::provenance::ledger::Ledger;
use crate::project::provenance::vet::{self, Version, git_folder};

/// A `.git` file can only go, along with its worktree or submodule.
pub(super) fn objection_to_pointer(replacement: Replacement<'_>, baseline: &Baseline) -> Option<Objection> {
    let is_the_projects_own = replacement.path.parent() == Some(&baseline.top);
    if replacement.new == Version::Absent && !is_the_projects_own { None } else { Some(Objection::LocatesGitFolder) }
}

/// To git in the sandbox, a worktree that is out of view looks deleted.
pub(super) fn objection_to_pruning(control: &Path) -> Result<Option<Objection>> {
    match git::checkout_of(control.parent().unwrap_or(control))? {
        Some(checkout) if look_at(&checkout.join(".git"))?.is_some() => Ok(Some(Objection::WorktreeExists(checkout))),
        Some(_) | None => Ok(None),
    }
}

/// `folder` is the git folder that the file is a control of.
pub(super) fn objection_to_control(
    replacement: Replacement<'_>,
    folder: &Path,
    watch: &Watch,
) -> Result<Option<Objection>> {
    let Replacement { path, old, new } = replacement;
    if path.parent() == Some(&folder.join("hooks")) && is_harmless_hook_change(replacement) {
        return Ok(None);
    }
    let is_config = ["config", "config.worktree"].iter().any(|name| *path == folder.join(name));
    match (old.text(), new.text()) {
        (Some(old), Some(new)) if is_config => objection_to_config(old, new, folder, watch),
        _ => Ok(Some(Objection::SteersGit)),
    }
}

fn is_harmless_hook_change(replacement: Replacement<'_>) -> bool {
    let Replacement { path, old, new } = replacement;
    let is_harmless = |version: Version<'_>| {
        version == Version::Absent || version.text().is_some_and(|text| is_harmless_hook(path, text))
    };
    // A hook may be a link to a sample that is there.
    let is_existing_sample = path.extension().is_some() && old != Version::Absent;
    is_harmless(old) && is_harmless(new) && !is_existing_sample
}

/// If there is none, the remotes that `new` adds have been written down.
fn objection_to_config(old: &[u8], new: &[u8], folder: &Path, watch: &Watch) -> Result<Option<Objection>> {
    let top = &watch.baseline.top;
    let added = match git_folder::config_change(old, new, folder, top) {
        Ok(entries) => Config::of(entries),
        Err(why) => return Ok(Some(Objection::Config(why))),
    };
    for remote in git::local_remotes(&added, top, watch.host.home().as_deref()) {
        let remote = path::resolve(&remote)?.real;
        if may_have_planted_hooks(&remote, watch)? {
            return Ok(Some(Objection::RemoteHasHooks(remote)));
        }
    }
    distrust_new_remotes(old, &added, watch)?;
    Ok(None)
}

fn may_have_planted_hooks(remote: &Path, watch: &Watch) -> Result<bool> {
    // The check after the command sees to those that this sandbox can write.
    if watch.baseline.could_write(remote) || !watch.host.writable_places().hold(remote).on("look at", remote)? {
        return Ok(false);
    }
    let git_folder = git::folder_of(remote)?.unwrap_or(remote.to_owned());
    Ok(!holds_nothing_to_protect(&git_folder, remote)?)
}

/// A remote that a command has set must never be asked to vouch for a file.
fn distrust_new_remotes(old: &[u8], added: &Config, watch: &Watch) -> Result<()> {
    let old = Config::of(git::config::parse(old).unwrap_or_default());
    let mut addresses = Vec::new();
    for address in added.values("remote", "url") {
        if !old.values("remote", "url").any(|known| known == address) {
            addresses.push(vet::address_entry(address));
        }
    }
    Ledger::of_sandboxes(&watch.state, &watch.baseline.top).add(&addresses)
}
