//! Which changes git may make to the protected files of a checkout, and what is kept first.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::notice::Notice;
use cofferdam_os::stamp::Stamps;
use cofferdam_policy::boundary::path;

use super::outcome::Objection;
use super::path_kind::git_folder_over;
use super::replacement::Replacement;
use crate::project::protect::baseline::{Baseline, Denied};
use crate::project::protect::item::Item;
use crate::project::protect::watch::Watch;
use crate::project::provenance::ledger::Ledger;
use crate::project::provenance::vet::{Judgement, Version, Vet};
use crate::project::quarantine::Quarantine;

/// If there is none, the old version has been kept, and both have been written down.
pub(super) fn objection_to_version(
    replacement: Replacement<'_>,
    watch: &mut Watch,
    notices: &mut Vec<Notice>,
) -> Result<Option<Objection>> {
    let Replacement { path, old, new } = replacement;
    let earlier_tips = watch.note_commits()?;
    let vet = watch.vet(&earlier_tips);
    if !vet.version(path, new)? {
        let certain = if new == Version::Absent { Objection::RemovalNotCommitted } else { Objection::NotCommitted };
        return Ok(Some(vet.doubt(path).map_or(certain, Objection::Unsure)));
    }

    let quarantine = Quarantine::of(&watch.state);
    if is_the_only_copy(path, old, &vet, &quarantine)? {
        let id = quarantine.keep(path, old)?;
        notices.push(Notice::info(format_args!(
            "git changed {}, which was not committed; `cofferdam quarantine restore {id} --force` brings it back",
            path.display()
        )));
    }
    let mut unknown_versions = Vec::new();
    for version in [old, new] {
        if !vet.is_known(path, version)? {
            unknown_versions.push(version.entry(path));
        }
    }
    Ledger::of_versions(&watch.state, &watch.baseline.top).add(&unknown_versions)?;

    if let Version::Link(text) = new {
        watch_link_target(path, text, &mut watch.baseline)?;
    }
    Ok(None)
}

fn is_the_only_copy(path: &Path, version: Version<'_>, vet: &Vet<'_>, quarantine: &Quarantine) -> Result<bool> {
    if version == Version::Absent {
        return Ok(false);
    }
    if !vet.is_known(path, version)? {
        return Ok(!vet.is_committed(path, version)?);
    }
    // Only the hash of a known version is written down. The user may have restored or deleted its copy since.
    Ok(!vet.is_in_any_commit(path, version)? && !is_in_quarantine(path, version, quarantine)?)
}

fn is_in_quarantine(path: &Path, version: Version<'_>, quarantine: &Quarantine) -> Result<bool> {
    for find in quarantine.list()? {
        if find.path == path {
            let kept = Item::at(&find.kept).on("read", &find.kept)?;
            if Version::of(kept.as_ref()) == Some(version) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// No mount is on what a new link leads to.
fn watch_link_target(link: &Path, text: &Path, baseline: &mut Baseline) -> Result<()> {
    let target = path::resolve(&link.with_file_name("").join(text))?.real;
    if baseline.could_write(&target) {
        baseline.absent.insert(target, Denied::Protected);
    }
    Ok(())
}

pub(super) struct Failed {
    pub(super) item: Item,
    pub(super) objection: Objection,
}

/// Of the files that git has `written` at protected paths which no mount covers, the first that may not stay.
pub(super) fn first_to_fail(written: &BTreeSet<PathBuf>, watch: &mut Watch) -> Result<Option<Failed>> {
    let earlier_tips = watch.note_commits()?;
    let vet = watch.vet(&earlier_tips);
    let baseline = &watch.baseline;
    for (top, denied) in &baseline.absent {
        if *denied != Denied::Protected || !written.iter().any(|path| path.starts_with(top)) {
            continue;
        }
        // What lies in a git folder, or behind a link, is left to the check after the command.
        if git_folder_over(top, baseline).is_some() || top.ancestors().skip(1).any(Path::is_symlink) {
            continue;
        }
        for item in Item::all_at(top, &mut Stamps::default()).on("look at", top)? {
            if !written.contains(&item.path) || item.found.is_dir() {
                continue;
            }
            let is_allowed =
                baseline.has_accepted(&item.path, &item.fingerprint()) || baseline.is_granted(&item.path, top);
            if !is_allowed && vet.content(&item, None)? != Judgement::Passes {
                let objection = vet.doubt(&item.path).map_or(Objection::NotCommitted, Objection::Unsure);
                return Ok(Some(Failed { item, objection }));
            }
        }
    }
    Ok(None)
}
