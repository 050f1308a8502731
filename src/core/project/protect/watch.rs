//! What one check of a sandbox's project leaves for the next.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cofferdam_base::error::Result;
use cofferdam_base::notice::Notice;
use cofferdam_os::stamp::Stamps;
use cofferdam_policy::settings::Host;

use super::baseline::Baseline;
use super::covers::Covers;
use super::evidence::Suspicion;
use super::lookout::Lookout;
use super::observe::ObservedRefs;
use super::scan::Scanner;
use crate::project::provenance::ledger::Ledger;
use crate::project::provenance::origins;
use crate::project::provenance::refs::Tips;
use crate::project::provenance::remote::Remotes;
use crate::project::provenance::vet::{self, Vet};
use crate::state::State;

pub(super) struct Watch {
    pub(super) baseline: Baseline,
    pub(super) scanner: Scanner,
    /// All that the last check read. While these are current, a check would find nothing.
    pub(super) stamps: Stamps,
    pub(super) remotes: Arc<Remotes>,
    pub(super) host: Host,
    pub(super) state: State,
    /// These two are empty for a copy of the project, and for a sandbox that has ended.
    pub(super) lookout: Lookout,
    pub(super) covers: Covers,
    /// The paths whose mounts have only just been found fallen.
    pub(super) unjudged_saves: Vec<PathBuf>,
    /// Whether the baseline has changed outside a check.
    pub(super) is_baseline_unstored: bool,
    given_warnings: BTreeSet<String>,
}

impl Watch {
    pub(super) fn new(baseline: Baseline, scanner: Scanner, stamps: Stamps, host: &Host, state: &State) -> Self {
        Self {
            baseline,
            scanner,
            stamps,
            remotes: Arc::default(),
            host: host.clone(),
            state: state.clone(),
            lookout: Lookout::default(),
            covers: Covers::default(),
            unjudged_saves: Vec::new(),
            is_baseline_unstored: false,
            given_warnings: BTreeSet::new(),
        }
    }

    /// Makes the next check read the project, whether or not it has changed.
    pub(super) fn forget_stamps(&mut self) {
        self.stamps = Stamps::default();
    }

    /// None if this warning has been given before.
    pub(super) fn warn_once(&mut self, text: String) -> Option<Notice> {
        if self.given_warnings.insert(text.clone()) { Some(Notice::warning(text)) } else { None }
    }

    /// Whether the file that was mounted at `path` was removed at the request of git in some sandbox.
    pub(super) fn was_removed_for_git(&self, path: &Path) -> Result<bool> {
        let Some(file) = self.baseline.mounted.get(path) else { return Ok(false) };
        Ok(Ledger::of_removed(&self.state).read()?.contains(&vet::removed_entry(path, file)))
    }

    /// `earlier_tips` are those from before the latest commits were written down.
    pub(super) fn vet<'a>(&'a self, earlier_tips: &'a Tips) -> Vet<'a> {
        Vet::new(&self.baseline, earlier_tips, &self.remotes, &self.host, &self.state)
    }

    /// Writes down the commits that a running command may have made, and returns the tips from before.
    pub(super) fn note_commits(&mut self) -> Result<Tips> {
        let earlier_tips = self.baseline.tips.clone();
        let refs = ObservedRefs::read(&self.baseline.top, &self.host, &mut Stamps::default())?;
        self.move_tips(refs, Suspicion::Command)?;
        Ok(earlier_tips)
    }

    /// Takes `refs` into the baseline. The commits that the sandbox may have made are written down first, so that
    /// none of them can vouch for a file.
    pub(super) fn move_tips(&mut self, refs: ObservedRefs, suspicion: Suspicion) -> Result<()> {
        if suspicion.allows_writing() {
            let new_tips = refs.tips.without(&self.baseline.tips);
            let could_commit = refs.git_folders.iter().any(|folder| self.baseline.could_write(folder));
            if could_commit && new_tips != Tips::default() {
                origins::note(&new_tips, &self.baseline, &self.state)?;
            }
            let former_tips: Vec<_> = self.baseline.tips.without(&refs.tips).ids().collect();
            Ledger::of_former_tips(&self.state, &self.baseline.top).add(&former_tips)?;
        }
        self.baseline.tips = refs.tips;
        Ok(())
    }
}
