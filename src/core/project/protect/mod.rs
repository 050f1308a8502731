//! The protection check: it watches the protected paths that no mount covers, and holds back what commands write there.

pub(super) mod baseline;
pub(super) mod beside;
pub mod cached_survey;
mod decide;
pub(super) mod evidence;
pub(super) mod for_git;
pub(super) mod item;
pub(super) mod monitor;
mod privileged;
pub(super) mod recover;
mod scan;
mod watch;

pub(crate) use evidence::{Census, Processes};
pub(crate) use monitor::{Findings, Outdated, PreparedMonitor, ProtectionMonitor};
pub(crate) use recover::finish_checks;
