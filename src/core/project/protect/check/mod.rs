//! One check of the project: the four stages, in order.

#[cfg(all(test, unix))]
mod tests;

use std::path::PathBuf;

use cofferdam_base::error::Result;
use cofferdam_base::files::list;
use cofferdam_os::stamp::Stamps;
use cofferdam_policy::boundary::Provenance;

use super::apply::{Applied, Applier, IfChanged};
use super::attribute::{AttributedChange, attribute};
use super::baseline::Baseline;
use super::covers::fallen_mounts;
use super::decide::{Decider, Response, Verdict, questions};
use super::evidence::Suspicion;
use super::observe::{Observation, ObservedChange, observe};
use super::remote_wait::IfRemotePending;
use super::result::{CheckResult, Outdated};
use super::scan::{Change, Scanner, reopen_above};
use super::verdicts;
use super::watch::Watch;
use crate::project::provenance::refs::Tips;

/// How often a check starts over because a suspect has changed under it. After that the suspect is held back as it
/// is, or a job could keep a file in place by writing it without a pause.
const MAX_RESTARTS: usize = 2;

pub(super) struct CheckRequest<'a> {
    /// Whether any process of the sandbox can have run since the last check.
    pub(super) may_have_run: bool,
    /// Called after the project has been read, since it must cover all that was seen, and only if there is a change.
    pub(super) suspicion: &'a dyn Fn() -> Suspicion,
    pub(super) response: Response,
    pub(super) if_remote_pending: IfRemotePending,
    pub(super) provenance: &'a Provenance,
}

pub(super) fn check(watch: &mut Watch, request: &CheckRequest<'_>) -> CheckResult {
    let mut check = Check { watch, request, result: CheckResult::default(), earlier_tips: None };
    if !check.follow_project() {
        return check.result;
    }
    for _ in 0..MAX_RESTARTS {
        if check.run_stages(IfChanged::Leave) == Applied::Fully {
            return check.result;
        }
    }
    check.run_stages(IfChanged::HoldBack);
    check.result
}

struct Check<'a> {
    watch: &'a mut Watch,
    request: &'a CheckRequest<'a>,
    result: CheckResult,
    /// Where git's refs stood before this check.
    earlier_tips: Option<Tips>,
}

impl Check<'_> {
    fn run_stages(&mut self, if_changed: IfChanged) -> Applied {
        let observation = self.observe();
        if observation.is_empty() {
            return Applied::Fully;
        }
        let Observation { changes, contents, moved_refs, mut failures } = observation;

        let suspicion = (self.request.suspicion)();
        tracing::debug!(?suspicion, changes = changes.len(), "looked at the project");
        let changes: Vec<_> = changes.into_iter().map(|change| self.attribute(change, suspicion)).collect();

        let earlier_tips = self.earlier_tips.get_or_insert_with(|| self.watch.baseline.tips.clone());
        if let Some(refs) = moved_refs {
            match self.watch.move_tips(refs, suspicion) {
                Ok(()) => self.result.has_changed_baseline = true,
                Err(error) => failures.push(error),
            }
        }
        let if_pending = self.request.if_remote_pending;
        let verdicts = verdicts::gather(questions(&changes), &contents, &self.watch.vet(earlier_tips), if_pending);
        self.result.awaits_remote = verdicts.values().any(|verdict| *verdict == Verdict::AwaitsRemote);
        let decider =
            Decider { baseline: &self.watch.baseline, verdicts: &verdicts, suspicion, response: self.request.response };
        let actions = decider.decide(&changes);

        let mut applier = Applier {
            watch: self.watch,
            result: &mut self.result,
            contents: &contents,
            provenance: self.request.provenance,
            suspicion,
            if_changed,
        };
        let applied = applier.apply(actions);
        for error in &failures {
            applier.report_unchecked(error);
        }
        applied
    }

    fn attribute(&self, observed: ObservedChange, suspicion: Suspicion) -> AttributedChange {
        let suspicion = match &observed.change {
            Change::Uncovered { path, .. } if self.watch.covers.was_written_again(path) => {
                suspicion.without_counted_writes()
            }
            _ => suspicion,
        };
        attribute(observed, suspicion, &self.watch.baseline)
    }

    fn observe(&mut self) -> Observation {
        if self.request.may_have_run {
            reopen_closed_folders(&self.watch.baseline);
        }
        let mut stamps = Stamps::default();
        let watched = self.watch_removed_mounts(&mut stamps);
        let mut observation = observe(&self.watch.baseline, &mut self.watch.scanner, &self.watch.host, &mut stamps);
        observation.failures.extend(watched.err());
        self.watch.stamps = stamps;
        observation
    }

    /// Starts to watch the protected paths that git has had removed from another sandbox.
    fn watch_removed_mounts(&mut self, stamps: &mut Stamps) -> Result<()> {
        for path in self.watch.baseline.mounted.keys() {
            stamps.note(path.parent().unwrap_or(path));
        }
        for path in fallen_mounts(&self.watch.baseline) {
            if self.watch.was_removed_for_git(&path)? {
                self.watch.baseline.watch_unmounted(&path);
                self.result.has_changed_baseline = true;
            }
        }
        Ok(())
    }

    /// Points the baseline at the folder that the sandbox really has. False if that cannot be found.
    fn follow_project(&mut self) -> bool {
        let baseline = &mut self.watch.baseline;
        if baseline.is_project(&baseline.workspace) {
            return true;
        }
        self.result.outdated = Some(Outdated::Moved(baseline.workspace.clone()));
        if let Some(new_path) = find_renamed_project(baseline) {
            baseline.move_to(&new_path);
            self.watch.scanner = Scanner::default();
            self.result.has_changed_baseline = true;
            return true;
        }
        if self.request.may_have_run {
            let shown = baseline.workspace.display();
            let text = format!("{shown} was moved or removed while a command ran, and could not be checked");
            self.result.notices.extend(self.watch.warn_once(text));
        }
        false
    }
}

fn find_renamed_project(baseline: &Baseline) -> Option<PathBuf> {
    let siblings = list(baseline.workspace.parent()?).ok()?;
    siblings.into_iter().find(|(path, kind)| kind.is_dir() && baseline.is_project(path)).map(|(path, _)| path)
}

fn reopen_closed_folders(baseline: &Baseline) {
    for path in baseline.absent.keys() {
        reopen_above(path, baseline);
    }
    for checkout in &baseline.checkouts {
        reopen_above(&checkout.join(".git/config"), baseline);
    }
}
