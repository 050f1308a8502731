//! The last stage of a check: doing what was decided.

use std::path::{Path, PathBuf};
use std::time::Duration;

use cofferdam_base::error::{Error, Result};
use cofferdam_base::notice::Notice;
use cofferdam_os::names::SYSTEM;
use cofferdam_policy::boundary::{Provenance, git};
use cofferdam_policy::settings::authorship;

use super::baseline::{Baseline, Fingerprint};
use super::decide::{Action, EnvFileAction, EnvTreatment, HoldBack};
use super::evidence::Suspicion;
use super::item::Content;
use super::observe::Contents;
use super::result::{CheckResult, Leftover};
use super::watch::Watch;
use crate::project::provenance::ledger::Ledger;
use crate::project::provenance::vet;
use crate::project::quarantine::{Quarantine, Repair};
use crate::state;

const CHECKOUT_TIME: Duration = Duration::from_secs(2);

/// What to do with a path that is to be held back, and is no longer as it was observed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum IfChanged {
    Leave,
    HoldBack,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Applied {
    Fully,
    /// A path was left because it had changed, and has to be observed again.
    Partly,
}

pub(super) struct Applier<'a> {
    pub(super) watch: &'a mut Watch,
    pub(super) result: &'a mut CheckResult,
    pub(super) contents: &'a Contents,
    pub(super) provenance: &'a Provenance,
    pub(super) suspicion: Suspicion,
    pub(super) if_changed: IfChanged,
}

impl Applier<'_> {
    pub(super) fn apply(&mut self, actions: Vec<Action>) -> Applied {
        let mut applied = Applied::Fully;
        for action in actions {
            match action {
                Action::Accept { path, fingerprint } => self.accept(path, fingerprint),
                Action::HoldBack(order) => {
                    self.watch.forget_stamps();
                    if self.if_changed == IfChanged::Leave && !order.observed.is_still_at(&order.path) {
                        applied = Applied::Partly;
                    } else {
                        self.hold_back(&order);
                    }
                }
                Action::Wait => self.wait(),
                Action::Mount(path) => self.result.needs_mount(&path),
                Action::CoverNow(path) => self.cover_now(path),
                Action::ForgetLink(link) => {
                    self.watch.baseline.links.remove(&link);
                    self.result.has_changed_baseline = true;
                }
                Action::TakeForUsers(path) => {
                    let shown = path.display();
                    self.warn_once(format!("{shown} is new and was taken for yours; it is protected from now on"));
                    self.cover_now(path);
                }
                Action::EnvFile(action) => {
                    if let Err(error) = self.env_file(&action) {
                        self.report_unchecked(&error);
                    }
                }
                Action::Warn(text) => self.result.notices.push(Notice::warning(text)),
                Action::WarnOnce(text) => self.warn_once(text),
            }
        }
        applied
    }

    /// Also asks for a new boundary, which is drawn from the project as it is.
    pub(super) fn report_unchecked(&mut self, error: &Error) {
        self.result.needs_mount(&self.watch.baseline.workspace);
        self.warn_once(format!("part of the project could not be checked: {error}"));
    }

    fn warn_once(&mut self, text: String) {
        self.result.notices.extend(self.watch.warn_once(text));
    }

    fn cover_now(&mut self, path: PathBuf) {
        self.result.needs_mount(&path);
        if !self.watch.covers.given_up.contains(&path) {
            self.watch.covers.due.insert(path);
        }
    }

    fn wait(&mut self) {
        self.result.leftover = Some(Leftover::CommandIsRunning);
        self.watch.forget_stamps();
    }

    fn accept(&mut self, path: PathBuf, fingerprint: Fingerprint) {
        if path.ends_with("config")
            && self.suspicion != Suspicion::Nobody
            && let Content::File(text) = &self.contents[&path].content
        {
            self.distrust_remotes(&path, text);
        }
        self.watch.baseline.accepted.insert(path, fingerprint);
        self.result.has_changed_baseline = true;
    }

    fn hold_back(&mut self, order: &HoldBack) {
        let HoldBack { path, repair, .. } = order;
        if let Some(Repair::File(text)) = repair {
            self.distrust_remotes(path, text);
        }
        let who = if self.suspicion == Suspicion::Command { "a command" } else { "a job or a command" };
        let held = Quarantine::of(&self.watch.state).hold_back(path, repair.as_ref(), who);
        self.result.notices.push(held.notice);
        self.result.quarantined.extend(held.denial);
        if SYSTEM.is_windows() && repair.is_none() && path.symlink_metadata().is_ok() {
            self.result.leftover = Some(Leftover::HeldOpen);
        }
    }

    /// A remote that a command has set must never be asked to vouch for a file.
    fn distrust_remotes(&mut self, path: &Path, config: &[u8]) {
        let former = self.watch.baseline.former_content(path).and_then(|text| git::config::parse(text).ok());
        let users_entries = former.unwrap_or_default();
        let mut addresses = Vec::new();
        for entry in git::config::parse(config).unwrap_or_default() {
            if entry.key == "url" && !users_entries.contains(&entry) {
                addresses.push(vet::address_entry(&entry.value));
            }
        }
        if let Err(error) = Ledger::of_sandboxes(&self.watch.state, &self.watch.baseline.top).add(&addresses) {
            self.result.notices.push(Notice::warning(error));
        }
    }

    fn env_file(&mut self, action: &EnvFileAction) -> Result<()> {
        let path = &action.path;
        if action.distrusts_settings {
            self.distrust_settings(path)?;
        }
        match action.treatment {
            EnvTreatment::KeepReadable => {
                if let Some(stamp) = action.stamp {
                    self.provenance.made(path, stamp);
                }
            }
            EnvTreatment::CoverUnlessKnown | EnvTreatment::CoverUnlessTracked
                if self.is_being_checked_out(action)? =>
            {
                self.watch.forget_stamps();
                return Ok(());
            }
            EnvTreatment::CoverUnlessKnown | EnvTreatment::CoverUnlessTracked => {
                if action.treatment == EnvTreatment::CoverUnlessTracked {
                    self.provenance.note_users(path);
                }
                let Baseline { workspace, top, .. } = &self.watch.baseline;
                if !self.provenance.keeps_readable(path, workspace, top, &mut git::Indexes::default()) {
                    self.cover_now(path.clone());
                }
            }
            EnvTreatment::Ignore => {}
        }
        self.watch.scanner.settle(path, action.stamp);
        Ok(())
    }

    /// Git writes a tracked file before it writes the index that vouches for it.
    fn is_being_checked_out(&self, action: &EnvFileAction) -> Result<bool> {
        let top = &self.watch.baseline.top;
        let age = action.stamp.and_then(|stamp| stamp.changed().elapsed().ok()).unwrap_or_default();
        Ok(age < CHECKOUT_TIME
            && git::folder_of(top)?.is_some_and(|folder| folder.join("index.lock").exists())
            && git::Indexes::default().id_of(&action.path, top).is_some())
    }

    /// Marks Cofferdam's settings in `env_file` as a command's, unless they are those that it had at the start.
    fn distrust_settings(&self, env_file: &Path) -> Result<()> {
        let Watch { baseline, host, state, .. } = &*self.watch;
        let Some(marker) = authorship::marker_file_for(env_file, &baseline.workspace, host) else { return Ok(()) };
        if baseline.env_mark.as_ref() == Some(&marker) {
            return Ok(());
        }
        state.folder(authorship::FOLDER)?;
        state::write_atomically(&marker, b"1\n", 0o600)
    }
}
