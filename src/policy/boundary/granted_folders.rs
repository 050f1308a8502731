//! A folder that the user grants gets the project's defaults: its secrets are forbidden, and its controls protected.

use std::path::{Path, PathBuf};

use cofferdam_base::error::Result;
use cofferdam_base::files::look_at;

use super::rules::Exposure;
use super::secret_files::SecretKind;
use super::stand_ins::StandIns;
use super::survey::{Depth, Survey};
use super::{Draft, Matchers, controls, denials};

/// Returns the checkouts in them that commands can write.
pub(super) fn add_defaults(draft: &mut Draft<'_>) -> Result<Vec<PathBuf>> {
    let top = &draft.settings.top;
    let is_outside = |path: &&Path| !path.starts_with(top) && path.is_dir();
    let folders: Vec<PathBuf> = draft.rules.chosen_grants().filter(is_outside).map(Path::to_owned).collect();
    let mut writable_checkouts = Vec::new();
    for folder in &folders {
        let survey = Survey {
            workspace: folder,
            top: folder,
            rules: &draft.rules,
            matchers: &Matchers::default(),
            command_user: draft.command_user,
            depth: Depth::Shallow,
        };
        let mut findings = survey.run()?;
        let mut checkouts = findings.checkouts;
        if look_at(&folder.join(".git"))?.is_some() {
            checkouts.push(folder.clone());
        }
        checkouts.retain(|checkout| !checkout.starts_with(top));
        // A grant of a folder of keys, such as `~/.ssh`, is meant for those.
        let is_in_a_checkout = |file: &Path| checkouts.iter().any(|checkout| file.starts_with(checkout));
        findings.secret_files.retain(|(file, kind)| {
            let is_shown = draft.rules.exposure(file).shows_host() && !file.starts_with(top);
            is_shown && (*kind == SecretKind::Env || is_in_a_checkout(file))
        });
        denials::add_secret_files(draft, &findings.secret_files, folder, &StandIns::none())?;
        checkouts.retain(|checkout| draft.rules.exposure(checkout) == Exposure::Write);
        for checkout in &checkouts {
            controls::protect_in(draft, checkout)?;
        }
        writable_checkouts.append(&mut checkouts);
    }
    Ok(writable_checkouts)
}
