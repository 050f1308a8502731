//! Keeping the changes that cannot be put in place.
//!
//! A job may go on writing a path that was held back. It keeps its own version for as long as it does. So each version
//! grows out of the last, and takes that one's place in quarantine.

use std::path::Path;
use std::time::{Duration, Instant};

use super::mirror::Held;
use super::model::{Difference, Side};
use super::policy::{Advice, Arrival, Hold};
use super::run::Run;

pub(super) const CONFLICT: &str = "it was changed on the host too";
pub(super) const IN_USE: &str = "a program on the host has it open";
/// A job that has left a path alone for this long gets the host's version.
const REST: Duration = Duration::from_secs(10);
/// Past this, resolved paths are forgotten, and a version that comes again is kept twice.
const MAX_REMEMBERED: usize = 10_000;

impl Run<'_, '_> {
    /// Keeps `version` of `path` in quarantine. False if that failed, and the copy must keep it.
    pub(super) fn hold_back(&mut self, path: &Path, version: &Side, why: &str, advice: Advice<'_>) -> bool {
        let content = version.content();
        let real = self.real(path);
        let mut why = why;
        let mut supersedes = None;
        let mut is_repeated = false;
        if let Some(earlier) = self.mirror.held.get(path) {
            let is_same = earlier.content == content;
            is_repeated = !earlier.is_resolved;
            if is_repeated && is_same && !self.context.is_last() {
                return true;
            }
            if is_repeated || is_same {
                supersedes = earlier.find.as_deref();
            }
            // Whatever the first reason was, the host's version now counts as a change.
            if is_repeated && why == CONFLICT {
                why = &earlier.why;
            }
        }
        let arrival = Arrival { stat: version.stat.as_ref(), pieces: &mut self.spool.pieces(version.spooled.clone()) };
        let kept = self.context.policy.hold_back(Hold { path: &real, why, advice, supersedes }, arrival);
        let find = match kept {
            Ok(find) => find.or(supersedes.map(str::to_owned)),
            Err(error) => {
                self.context.fail(error);
                self.mirror.postponed.add_parent_of(path);
                self.stuck.push(path.to_owned());
                return false;
            }
        };
        let held = Held { content, why: why.to_owned(), find, time: Instant::now(), is_repeated, is_resolved: false };
        if self.mirror.held.len() % MAX_REMEMBERED == MAX_REMEMBERED - 1 {
            self.mirror.held.retain(|_, held| !held.is_resolved);
        }
        self.mirror.held.insert(path.to_owned(), held);
        true
    }

    /// Holds the copy's change back. Returns it if the copy is to get the host's version at once.
    pub(super) fn reject(&mut self, difference: Difference, why: &str) -> Option<Difference> {
        if !self.hold_back(&difference.path, &difference.copy, why, Advice::Restore) {
            return None;
        }
        let may_be_in_use = self.context.is_busy
            && difference.copy.is_file()
            && !difference.host.is_folder()
            && !difference.host.is_cover()
            && self.mirror.knows_parent_of(&difference.path);
        if may_be_in_use {
            self.mirror.accept_copy_as_base(&difference);
            self.mirror.postponed.add_parent_of(&difference.path);
            return None;
        }
        Some(difference)
    }

    /// Holds back a change to a file that a program on the host has open. The copy keeps it too, so it is still
    /// pulled if that program closes the file unchanged.
    pub(super) fn wait_until_closed(&mut self, difference: &Difference) {
        self.hold_back(&difference.path, &difference.copy, IN_USE, Advice::Restore);
    }

    /// Leaves the copy's change for a later synchronisation, or keeps it if there is none.
    pub(super) fn postpone(&mut self, difference: &Difference, why: &str) {
        if self.context.is_last() && !self.stuck.is_empty() && difference.has_copy_changed() {
            self.hold_back(&difference.path, &difference.copy, why, Advice::Restore);
        }
        self.wait_for_obstacle(&difference.path);
    }

    /// Whether a job may still be working on the version that was held back at `path`.
    pub(super) fn is_left_to_a_job(&self, path: &Path) -> bool {
        let Some(held) = self.mirror.held.get(path) else { return false };
        // A command that is about to start expects the host's files.
        let is_wanted_now = !self.context.may_pull() && !held.is_repeated;
        self.context.is_busy && !held.is_resolved && !is_wanted_now && held.time.elapsed() < REST
    }

    /// Notes that the host has got the copy's version, which supersedes any that it grew out of. A removal does not,
    /// unless it is only part of a new version of something larger.
    pub(super) fn agree_after_pull(&mut self, difference: &Difference, is_part_of_unit: bool) {
        if let Some(held) = self.mirror.held.get_mut(&difference.path)
            && !held.is_resolved
            && (difference.copy.is_file() || is_part_of_unit)
            && let Some(find) = held.find.take()
        {
            self.context.policy.discard(&self.mirror.root.join(&difference.path), &find);
        }
        self.mirror.agree(difference);
    }
}
