//! The project, the paths that the user allows, and what no grant may expose.

use std::path::{Path, PathBuf};

use super::Draft;
use super::path::{self, Resolved};
use super::rules::{Effect, Rank, Rule};
use crate::error::{Error, Result};
use crate::notice::Notice;
use crate::settings::{ExecutionPolicy, Origin, PathEffect, PathRule};

/// A grant of `/` leaves these out: a sandbox has its own, and the host's hold its sockets.
const KERNEL_FOLDERS: [&str; 4] = ["/proc", "/sys", "/dev", "/run"];

pub(super) fn add(draft: &mut Draft<'_>, workspace: &Resolved, policy: &ExecutionPolicy) -> Result<()> {
    let state = path::resolve(&draft.settings.host.state_folder())?;
    draft.rules.add(state.real, Rule::default(Effect::Forbid, "Cofferdam's own state").ranked(Rank::Fixed));
    grant(draft, workspace, &Rule::default(Effect::Write, "the project").ranked(Rank::Chosen));

    let grants: Vec<_> =
        policy.paths.iter().map(|rule| Ok((rule, path::resolve(&rule.path)?))).collect::<Result<_>>()?;
    let writable = grants.iter().filter(|(rule, _)| rule.effect == PathEffect::AllowWrite);
    let writable: Vec<_> = writable.map(|(_, path)| path.real.as_path()).chain([workspace.real.as_path()]).collect();
    for (rule, path) in &grants {
        match objection(path, &writable) {
            Some(why) => draft.notices.push(Notice::warning(format_args!(
                "skipped the allowed path {} ({}): {why}",
                path.name.display(),
                rule.origin
            ))),
            None => grant(draft, path, &chosen(rule)),
        }
    }
    check_workspace(draft, &workspace.real)
}

fn chosen(rule: &PathRule) -> Rule {
    let (effect, name) = match rule.effect {
        PathEffect::AllowRead => (Effect::Read, "allowed for reading"),
        PathEffect::AllowWrite => (Effect::Write, "allowed for writing"),
    };
    Rule { effect, rank: Rank::Chosen, name: name.into(), origin: rule.origin.clone() }
}

/// Why a grant cannot be honoured, if it cannot.
fn objection(path: &Resolved, writable: &[&Path]) -> Option<String> {
    if !path.real.exists() {
        return Some("it does not exist".to_owned());
    }
    // A command could have made such a link, to choose for itself what the next one is given.
    let leads_out =
        |link: &&PathBuf| writable.iter().any(|root| link.starts_with(root) && !path.real.starts_with(root));
    let link = path.links.iter().find(leads_out)?;
    Some(format!(
        "{} is a link that commands can change; to allow {}, name it directly",
        link.display(),
        path.real.display()
    ))
}

fn grant(draft: &mut Draft<'_>, path: &Resolved, rule: &Rule) {
    draft.alias(&path.name, &path.real);
    if path.real.parent().is_some() {
        return draft.rules.add(&path.real, rule.clone());
    }
    // Nothing can be mounted on `/` itself. At the default rank, /tmp stays private.
    let tops = std::fs::read_dir("/").into_iter().flatten().flatten().map(|entry| entry.path());
    for top in tops.filter(|top| !top.is_symlink() && !KERNEL_FOLDERS.iter().any(|kernel| top == Path::new(kernel))) {
        draft.rules.add(top, rule.clone().ranked(Rank::Default));
    }
}

fn check_workspace(draft: &Draft<'_>, workspace: &Path) -> Result<()> {
    match draft.rules.decide(workspace).cause {
        Some((path, rule)) if rule.effect == Effect::Forbid => Err(Error::invalid(
            format_args!(
                "the workspace {} is inside the forbidden path {} ({})",
                workspace.display(),
                path.display(),
                if rule.origin == Origin::Default { rule.name.to_string() } else { rule.origin.to_string() }
            ),
            "forbid something narrower, or choose another workspace",
        )),
        _ => Ok(()),
    }
}
