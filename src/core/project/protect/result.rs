//! What a check has found.

use std::path::{Path, PathBuf};

use cofferdam_base::notice::Notice;

use crate::outcome::Denial;

#[derive(Default)]
pub(super) struct CheckResult {
    pub(super) notices: Vec<Notice>,
    /// What commands wrote at protected paths, and is now in quarantine.
    pub(super) quarantined: Vec<Denial>,
    /// The first reason that was found for a new sandbox, or for new mounts.
    pub(super) outdated: Option<Outdated>,
    pub(super) leftover: Option<Leftover>,
    /// Whether a file was left for a later check, since a remote is being asked about it.
    pub(super) awaits_remote: bool,
    /// Whether the baseline has to be stored again.
    pub(super) has_changed_baseline: bool,
}

impl CheckResult {
    pub(super) fn needs_mount(&mut self, path: &Path) {
        if self.outdated.is_none() {
            self.outdated = Some(Outdated::Uncovered(path.to_owned()));
        }
    }
}

/// Why something that the sandbox is to blame for is still in the project.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Leftover {
    /// Its command is running, and may not have finished with it.
    CommandIsRunning,
    /// It could not be moved, as on Windows while a process has it open.
    HeldOpen,
}

/// Why a sandbox no longer suits the host's files, the gravest last.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Outdated {
    /// This path needs a mount.
    Uncovered(PathBuf),
    /// This is now another folder, or another disk.
    Replaced(PathBuf),
    /// The project itself is.
    Moved(PathBuf),
}

/// What the checks during and after one command have to tell its caller.
#[derive(Default)]
pub(crate) struct Findings {
    pub(crate) notices: Vec<Notice>,
    /// Work that seemed to a command to reach the host, and did not.
    pub(crate) misplaced: Vec<Denial>,
    /// What was written at protected paths, and is now in quarantine.
    pub(crate) quarantined: Vec<Denial>,
    /// What git was refused.
    pub(crate) refused: Vec<Denial>,
}
