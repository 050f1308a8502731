//! What synchronisations have found, kept until the commands that it concerns are told.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use cofferdam_base::notice::{Goal, Notice};
use cofferdam_base::remedy::Remedy;

use crate::outcome::{Denial, DenialKind};
use crate::project::protect::Findings;

/// Of each kind, for one command. The rest are counted.
const MAX_NAMED: usize = 10;
const MAX_REMEMBERED: usize = 10_000;

#[derive(Default)]
pub(super) struct SyncFindings {
    /// The paths of which the user is told only once.
    mentioned: HashSet<PathBuf>,
    /// The changes that stay in the copy and have been named, each by its change time.
    named_changes: HashMap<PathBuf, i64>,
    untold: Vec<HeldBack>,
    untold_beyond_limit: usize,
    /// The latest that some command was told of. Another that was running then may have been the cause.
    told: VecDeque<HeldBack>,
    /// For the next notice.
    ignored: Vec<String>,
    /// Every ignored path that the copy has had.
    pub(super) ignored_paths: Arc<Mutex<BTreeSet<PathBuf>>>,
    warnings: Vec<Notice>,
}

struct HeldBack {
    time: SystemTime,
    denial: Denial,
}

impl SyncFindings {
    pub(super) fn is_first_mention(&mut self, path: &Path) -> bool {
        self.mentioned.len() < MAX_REMEMBERED && self.mentioned.insert(path.to_owned())
    }

    /// False if it has been asked about this `version` of `path` before.
    pub(super) fn is_new_change(&mut self, path: &Path, version: i64) -> bool {
        if self.named_changes.len() >= MAX_REMEMBERED {
            self.forget_named_changes();
        }
        self.named_changes.insert(path.to_owned(), version) != Some(version)
    }

    pub(super) fn forget_named_changes(&mut self) {
        self.named_changes.clear();
    }

    /// Adds a change that has not come back, in place of an earlier one at that path.
    pub(super) fn deny(&mut self, path: &Path, rule: String, remedy: String) {
        self.withdraw(path);
        if self.untold.len() == MAX_NAMED {
            self.untold_beyond_limit += 1;
            return;
        }
        let target = path.display().to_string();
        let denial = Denial { kind: DenialKind::Path, target, rule, remedy: Remedy::words(remedy) };
        self.untold.push(HeldBack { time: SystemTime::now(), denial });
    }

    pub(super) fn withdraw(&mut self, path: &Path) {
        let target = path.display().to_string();
        self.untold.retain(|held| held.denial.target != target);
        self.told.retain(|held| held.denial.target != target);
    }

    pub(super) fn add_ignored(&mut self, shown: String) {
        if self.ignored.len() <= MAX_NAMED {
            self.ignored.push(shown);
        }
    }

    pub(super) fn warn(&mut self, warning: Notice) {
        if self.warnings.len() < MAX_NAMED {
            self.warnings.push(warning);
        }
    }

    /// What has been found since the last call, and what was held back after `since`.
    pub(super) fn take(&mut self, since: Option<SystemTime>) -> Findings {
        let told_since = self.told.iter().filter(|held| since.is_some_and(|since| held.time >= since));
        let misplaced: Vec<_> = told_since.chain(&self.untold).map(|held| held.denial.clone()).collect();
        self.told.extend(self.untold.drain(..));
        self.told.drain(..self.told.len().saturating_sub(MAX_NAMED));

        let mut notices = std::mem::take(&mut self.warnings);
        for denial in &misplaced {
            notices.push(Notice::warning(&denial.rule).with_remedy(Goal::Unstated, denial.remedy.clone()));
        }
        let more = std::mem::take(&mut self.untold_beyond_limit);
        if more > 0 {
            notices.push(Notice::warning(format_args!(
                "{more} more changes were held back: see `cofferdam quarantine list`"
            )));
        }
        notices.extend(ignored_notice(std::mem::take(&mut self.ignored)));
        Findings { notices, misplaced, ..Findings::default() }
    }
}

fn ignored_notice(mut paths: Vec<String>) -> Option<Notice> {
    if paths.is_empty() {
        return None;
    }
    let more = if paths.len() > MAX_NAMED { ", and more" } else { "" };
    paths.truncate(MAX_NAMED);
    let message = format!("what git ignores stays in the sandbox, and ends with it: {}{more}", paths.join(", "));
    Some(Notice::info(message).with_remedy(Goal::Fetch, Remedy::words("--fetch PATH")))
}
