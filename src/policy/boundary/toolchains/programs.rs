//! Showing the host's programs.

use std::path::{Path, PathBuf};

use cofferdam_os::names::RealPath;
use cofferdam_protocol::SUPPORT;

use super::place::{in_private_home, parts};
use super::table::{Part, Place};
use crate::boundary::Draft;
use crate::boundary::cached::{HostLinks, Writable};
use crate::boundary::rules::{Effect, Exposure, Rule};

const WHY: &str = "it belongs to one of your toolchains";
/// What the programs in a `bin` folder need from beside it.
const BESIDE_BIN: [&str; 6] = ["lib", "lib64", "libexec", "include", "pyvenv.cfg", "share"];
/// Each is a mount.
const MAX_VERSIONS: usize = 24;

pub(in crate::boundary) fn grant(draft: &mut Draft<'_>, home: &Path) {
    let (host, mut installs) = (&draft.settings.host, Vec::new());
    for part in parts() {
        if let Part::Programs(place) | Part::Versions(place) = part {
            keep_in_place(draft, place);
        }
        match part {
            Part::Programs(place) => place.on(host).iter().for_each(|folder| drop(show(draft, folder))),
            Part::Versions(place) => place.on(host).iter().for_each(|folder| show_versions(draft, folder)),
            Part::Installs(place) => installs.extend(place.on(host)),
            Part::Credentials(place) => {
                if let Some(file) = place.on(host).and_then(|file| file.real().ok()) {
                    draft.rules.add(file, Rule::default(Effect::Forbid, "it holds credentials"));
                }
            }
            Part::Cache(_) | Part::Settings(_) | Part::HostSettings(_) | Part::Lock(..) | Part::SharedOutput { .. } => {
            }
        }
    }
    for folder in installs.iter().filter(|folder| !folder.ends_with("bin")) {
        show_installs(draft, folder);
    }
    for folder in host.search_path() {
        let is_shown = match installs.contains(&folder) {
            _ if draft.rules.exposure(&folder).shows_host() => false,
            true => show_installs(draft, &folder),
            false => show(draft, &folder).is_some(),
        };
        if let Some(prefix) = folder.parent().filter(|it| is_shown && folder.ends_with("bin") && it.parent().is_some())
        {
            // In these two, `share` is everybody's data.
            let is_personal = prefix == home || prefix.ends_with(".local");
            for name in BESIDE_BIN.into_iter().filter(|name| !(is_personal && *name == "share")) {
                show(draft, &prefix.join(name));
            }
        }
    }
}

/// Without mounts, commands have their home at another path, where a tool would not find its own folder.
fn keep_in_place(draft: &mut Draft<'_>, place @ Place(variable, _, within): Place) {
    let folder =
        place.on(&draft.settings.host).filter(|_| !draft.has_mounts && !variable.is_empty() && within.is_empty());
    if let Some(folder) = folder.filter(|folder| folder.is_dir()) {
        draft.set(variable, folder);
    }
}

fn show(draft: &mut Draft<'_>, folder: &Path) -> Option<PathBuf> {
    if is_forbidden(draft, folder) { None } else { draft.show(folder, WHY) }
}

/// A denial that yields to grants does not yield to toolchains.
fn is_forbidden(draft: &Draft<'_>, folder: &Path) -> bool {
    let denials = draft.settings.values.policy.paths.iter().filter(|rule| rule.yields);
    denials.into_iter().any(|rule| folder.starts_with(&rule.path))
}

fn show_versions(draft: &mut Draft<'_>, folder: &Path) {
    let entries = folder.read_dir().into_iter().flatten().flatten().take(MAX_VERSIONS + 1);
    let versions: Vec<_> = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")).collect();
    if versions.len() >= MAX_VERSIONS || in_private_home(draft, folder).is_none() {
        show(draft, folder);
    } else {
        versions.iter().for_each(|version| drop(show(draft, &version.path())));
    }
}

/// Says whether what is in it can be read now.
fn show_installs(draft: &mut Draft<'_>, folder: &Path) -> bool {
    let Some(found) = draft.showable(folder).filter(|_| !is_forbidden(draft, folder)) else { return false };
    let has_rule =
        draft.settings.values.policy.paths.iter().any(|rule| {
            rule.path.starts_with(&found.real) || (found.real.starts_with(&rule.path) && rule.glob.is_none())
        });
    // Git's helper needs a git that is at its own path.
    let is_plain =
        !has_rule && found.links.iter().all(|link| !link.starts_with(folder)) && !folder.join("git").exists();
    match in_private_home(draft, folder) {
        Some(name) if is_plain && draft.rules.exposure(&found.real) != Exposure::Read => {
            let shown =
                PathBuf::from(format!("host/{}", name.to_string_lossy().replace('/', "-").trim_start_matches('.')));
            if !draft.shown_in_support.iter().any(|(known, _)| *known == shown) {
                draft.caches.links.push(HostLinks {
                    folder: Writable::InHome(name),
                    source: found.real.clone(),
                    shown_at: Path::new(SUPPORT).join(&shown),
                    patterns: &["*"],
                    rewritten: None,
                });
                draft.shown_in_support.push((shown, found.real));
            }
            true
        }
        Some(_) | None => show(draft, folder).is_some(),
    }
}
