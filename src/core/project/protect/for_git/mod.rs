//! Answering git's helper: which protected paths the host changes for it, and to what.
//!
//! The helper runs in the sandbox and is not trusted. Any program can send its requests, so only the content counts.

mod agent_hook;
mod controls;
mod outcome;
mod path_kind;
mod refusal;
mod replacement;
mod tracked;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::look_at;
use cofferdam_base::notice::Notice;
use cofferdam_os::identity::Ids;
use cofferdam_os::portable::{DetailsExt, MetadataExt};
use cofferdam_os::stamp::FileStamp;
use cofferdam_policy::boundary::Boundary;
use cofferdam_policy::boundary::git::logins;
use cofferdam_protocol::git::{Change, Reply, Request};

use self::outcome::Objection;
pub(in crate::project) use self::outcome::Outcome;
use self::path_kind::{PathKind, git_folder_over, kind_of};
use self::refusal::Refusal;
use self::replacement::{Replacement, version_after};
use super::baseline::{Baseline, is_worktree_control};
use super::item::Item;
use super::remote_wait::IfRemotePending;
use super::watch::Watch;
use crate::outcome::{Denial, DenialKind};
use crate::project::applying::{apply, write_in_place};
use crate::project::provenance::ledger::Ledger;
use crate::project::provenance::vet::{self, Version};
use crate::project::quarantine::Quarantine;

/// For each sandbox. Later refusals are neither kept in quarantine nor listed.
const MAX_KEPT: usize = 32;
const SET_USER_OR_GROUP: u32 = 0o6000;

pub(super) struct ForGit {
    /// The protected files that the next boundary is drawn from.
    pub(super) deciding: BTreeSet<PathBuf>,
    /// For the result of the command that is running.
    pub(super) denials: Vec<Denial>,
    pub(super) notices: Vec<Notice>,
    /// How many refused versions have been put in quarantine.
    kept: usize,
}

impl ForGit {
    pub(super) fn new(deciding: BTreeSet<PathBuf>) -> Self {
        Self { deciding, denials: Vec::new(), notices: Vec::new(), kept: 0 }
    }

    /// The paths in `request` are as the sandbox names them. None if it is deferred, and then nothing has changed.
    pub(super) fn answer(
        &mut self,
        request: &Request,
        if_pending: IfRemotePending,
        boundary: &Boundary,
        watch: &mut Watch,
    ) -> Option<Reply> {
        match request {
            Request::NoteCommits => {
                if let Err(error) = watch.note_commits() {
                    self.notices.push(Notice::warning(error));
                }
                Some(Reply::Done)
            }
            Request::Change(name, change) => {
                self.answer_change(&boundary.name_on_host(name), change, if_pending, boundary, watch)
            }
            Request::Judge(names) => {
                let written = names.iter().map(|name| boundary.name_on_host(name)).collect();
                self.judge(&written, if_pending, boundary, watch)
            }
        }
    }

    fn answer_change(
        &mut self,
        path: &Path,
        change: &Change,
        if_pending: IfRemotePending,
        boundary: &Boundary,
        watch: &mut Watch,
    ) -> Option<Reply> {
        let refusal = match self.carry_out(path, change, boundary, watch) {
            Ok(Outcome::Done) => return Some(Reply::Done),
            Ok(Outcome::NotOurs) => return Some(Reply::NotOurs),
            Ok(Outcome::Refused(objection)) => {
                if objection.awaits_remote() && if_pending == IfRemotePending::Defer {
                    return None;
                }
                let kept = self.keep_refused(path, version_after(change), watch);
                Refusal::protected(path, &objection, kept, boundary)
            }
            Ok(Outcome::Forbidden) => Refusal::forbidden(path, boundary),
            Ok(Outcome::Beside) => Refusal::outside_workspace(path, boundary),
            Err(error) => Refusal::failed(&error),
        };
        Some(self.refuse(path, refusal, boundary))
    }

    /// Says now what the check after the command would, while git can still be undone. It changes no file.
    fn judge(
        &mut self,
        written: &BTreeSet<PathBuf>,
        if_pending: IfRemotePending,
        boundary: &Boundary,
        watch: &mut Watch,
    ) -> Option<Reply> {
        match tracked::first_to_fail(written, watch) {
            Ok(None) => Some(Reply::Done),
            Ok(Some(tracked::Failed { item, objection })) => {
                if objection.awaits_remote() && if_pending == IfRemotePending::Defer {
                    return None;
                }
                let kept = self.keep_refused(&item.path, Version::of(Some(&item)), watch);
                let refusal = Refusal::protected(&item.path, &objection, kept, boundary);
                Some(self.refuse(&item.path, refusal, boundary))
            }
            Err(error) => Some(self.refuse(&boundary.workspace, Refusal::failed(&error), boundary)),
        }
    }

    fn refuse(&mut self, path: &Path, refusal: Refusal, boundary: &Boundary) -> Reply {
        let Refusal { why, remedy } = refusal;
        let remedy = if boundary.is_for_agent { remedy.for_model() } else { remedy };
        if self.denials.len() < MAX_KEPT {
            let target = path.display().to_string();
            self.denials.push(Denial { kind: DenialKind::Path, target, rule: why.clone(), remedy: remedy.clone() });
        }
        Reply::Refused { why, remedy: remedy.to_string() }
    }

    /// Puts refused content in quarantine, and returns its id.
    fn keep_refused(&mut self, path: &Path, version: Option<Version<'_>>, watch: &Watch) -> Option<String> {
        let version = version?;
        if version == Version::Absent || self.kept >= MAX_KEPT {
            return None;
        }
        self.kept += 1;
        match Quarantine::of(&watch.state).keep(path, version) {
            Ok(id) => Some(id),
            Err(error) => {
                self.notices.push(Notice::warning(error));
                None
            }
        }
    }

    pub(super) fn carry_out(
        &mut self,
        path: &Path,
        change: &Change,
        boundary: &Boundary,
        watch: &mut Watch,
    ) -> Result<Outcome> {
        match (kind_of(path, boundary, &watch.baseline)?, change) {
            (PathKind::Protected | PathKind::Pinned, Change::Intend) => Ok(Outcome::Done),
            (PathKind::Protected, Change::Write { content, mode }) if boundary.without_logins(path).is_some() => {
                let present = Item::at(path).on("read", path)?;
                let content =
                    logins::with_logins_of(present.as_ref().and_then(Item::bytes).unwrap_or_default(), content);
                self.change_protected(path, &Change::Write { content, mode: *mode }, watch)
            }
            (PathKind::Protected, _) => self.change_protected(path, change, watch),
            (PathKind::Pinned, _) => change_pinned(path, change, boundary),
            (PathKind::Forbidden, _) => Ok(Outcome::Forbidden),
            (PathKind::OutsideWorkspace, _) => Ok(Outcome::Beside),
            (PathKind::Other, _) => Ok(Outcome::NotOurs),
        }
    }

    fn change_protected(&mut self, path: &Path, change: &Change, watch: &mut Watch) -> Result<Outcome> {
        let present = Item::at(path).on("read", path)?;
        let objection = match (Version::of(present.as_ref()), version_after(change)) {
            (Some(old), Some(new)) if old == new => return Ok(Outcome::Done),
            (Some(old), Some(new)) => self.objection_to_file(Replacement { path, old, new }, watch)?,
            (None, Some(_)) => Some(Objection::Unreadable),
            (_, None) => self.objection_to_folder(path, &watch.baseline),
        };
        if let Some(objection) = objection {
            return Ok(Outcome::Refused(objection));
        }
        write_protected(path, present.as_ref(), change, watch)?;
        Ok(Outcome::Done)
    }

    /// Empty folders are harmless, unless one replaces a settings file or one of git's controls.
    fn objection_to_folder(&self, path: &Path, baseline: &Baseline) -> Option<Objection> {
        if self.deciding.contains(path) {
            Some(Objection::DecidesNextSandbox)
        } else if git_folder_over(path, baseline).is_some() {
            Some(Objection::SteersGit)
        } else {
            None
        }
    }

    /// If there is none, all that must be kept or written down first has been.
    fn objection_to_file(&mut self, replacement: Replacement<'_>, watch: &mut Watch) -> Result<Option<Objection>> {
        let Replacement { path, old, new } = replacement;
        let baseline = &watch.baseline;
        if baseline.git_protected.contains(path) {
            return Ok(controls::objection_to_pointer(replacement, baseline));
        }
        if new == Version::Absent && is_worktree_control(path) && baseline.mounted.contains_key(path) {
            return controls::objection_to_pruning(path);
        }
        if let Some(folder) = git_folder_over(path, baseline) {
            return controls::objection_to_control(replacement, folder, watch);
        }
        if self.deciding.contains(path) || agent_hook::drops_our_hook(path, old, new) {
            return Ok(Some(Objection::DecidesNextSandbox));
        }
        tracked::objection_to_version(replacement, watch, &mut self.notices)
    }
}

/// Commands may write a pinned path, but cannot replace or remove it as git does.
fn change_pinned(path: &Path, change: &Change, boundary: &Boundary) -> Result<Outcome> {
    match change {
        // Only an empty one goes, in which nothing is left to protect.
        Change::RemoveFolder => apply(path, None, change).on("change", path)?,
        Change::Write { content, mode } => {
            let Some(found) = look_at(path)? else { return Ok(Outcome::NotOurs) };
            // We may be root, and must write nothing for commands that they could not.
            let is_the_commands = found.uid() == boundary.identity.uid && found.mode() & SET_USER_OR_GROUP == 0;
            if Ids::current().uid == 0 && !is_the_commands {
                return Ok(Outcome::NotOurs);
            }
            write_in_place(path, FileStamp::from(&found), content, *mode).on("change", path)?;
        }
        _ => return Ok(Outcome::NotOurs),
    }
    Ok(Outcome::Done)
}

/// Fails if the user has saved the file since it was read as `judged`.
fn write_protected(path: &Path, judged: Option<&Item>, change: &Change, watch: &mut Watch) -> Result<()> {
    let stamp = judged.map(|item| FileStamp::from(&item.found));
    let Some(mounted_file) = watch.baseline.mounted.get(path).copied() else {
        return apply(path, stamp, change).on("change", path);
    };
    if let Change::Write { content, mode } = change
        && let Some(Item { found, .. }) = judged
        && found.is_file()
        && found.nlink() == 1
    {
        return write_in_place(path, FileStamp::from(found), content, *mode).on("write", path);
    }
    // The mount will come off. That is noted first, so that no sandbox, dead or alive, takes the path for covered.
    Ledger::of_removed(&watch.state).add(&[vet::removed_entry(path, &mounted_file)])?;
    apply(path, stamp, change).on("change", path)?;
    watch.baseline.watch_unmounted(path);
    Ok(())
}
