//! One synchronisation of one folder. Each pass compares, reads, decides, pulls and pushes.

use std::collections::HashSet;
use std::path::PathBuf;

use cofferdam_base::error::Result;

use super::compare::{Comparison, IGNORE_FILE, compare};
use super::database::{self, Database};
use super::decide::{Action, decide};
use super::git::state::StateChanges;
use super::hold::CONFLICT;
use super::mirror::{Dirty, Mirror};
use super::model::{Difference, Side};
use super::remote;
use super::run::{Direction, Run, SyncContext};
use crate::project::git_paths::GitPart;

/// Each further pass is for what the last has changed the meaning of, or found changing.
const MAX_PASSES: usize = 6;
/// Of ignore files that lie beneath one another.
const MAX_IGNORE_PASSES: usize = 8;

/// The differences of one pass, by what is to be done with them.
#[derive(Default)]
struct Work {
    pulls: Vec<Difference>,
    conflicts: Vec<Difference>,
    pushes: Vec<Difference>,
    databases: Vec<Database>,
    git_states: Vec<StateChanges>,
}

/// A failure that concerns only some files is left in `context`.
pub(super) fn synchronise(mirror: &mut Mirror, context: &mut SyncContext<'_>) -> Result<()> {
    let result = Run::new(mirror, context).run_passes();
    context.resume();
    if result.is_err() {
        // What was to be looked at is not known any more.
        mirror.dirty = Dirty::all();
        mirror.waiting = Dirty::all();
    }
    result
}

/// A write is heard of only under the name that it was made through.
fn may_have_changed_other_names(difference: &Difference) -> bool {
    let is_linked = |side: &Side| side.is_new && side.stat.as_ref().is_some_and(|stat| stat.stamp.has_other_names);
    difference.git.is_none() && (is_linked(&difference.host) || is_linked(&difference.copy))
}

fn decides_what_is_ignored(difference: &Difference) -> bool {
    let path = &difference.path;
    let is_index = difference.git_part() == Some(GitPart::Checkout) && path.ends_with("index");
    let is_known_or_pulled = difference.common.is_some() || difference.host.is_absent();
    (is_index || path.ends_with(IGNORE_FILE) || path.ends_with("exclude"))
        && is_known_or_pulled
        && !difference.is_alike()
}

impl Run<'_, '_> {
    fn run_passes(&mut self) -> Result<()> {
        self.find_dirty_folders()?;
        let mut passes = 0;
        let mut ignore_passes = 0;
        let mut has_seen_all = false;
        while passes < MAX_PASSES {
            let mut dirty = std::mem::take(&mut self.mirror.dirty);
            if self.context.may_pull() {
                dirty.merge(std::mem::take(&mut self.mirror.waiting));
            }
            self.unsteady.clear();
            if dirty.is_empty() {
                break;
            }
            let stops_at_ignore_files = self.context.may_pull() && ignore_passes < MAX_IGNORE_PASSES;
            let mut found = self.compare_at_rest(&mut dirty, stops_at_ignore_files)?;
            if self.context.may_pull() {
                self.note_moved_folders(&found.differences);
            }
            if !found.new_ignore_files.is_empty() {
                ignore_passes += 1;
                found.differences.retain(|it| found.new_ignore_files.iter().any(|file| file.starts_with(&it.path)));
                dirty.folders.extend(found.visited);
                self.mirror.dirty.merge(dirty);
                self.settle(found.differences, false)?;
            } else if !dirty.is_all && !has_seen_all && found.differences.iter().any(may_have_changed_other_names) {
                has_seen_all = true;
                self.mirror.dirty = Dirty::all();
            } else {
                passes += 1;
                self.is_last_pass = passes == MAX_PASSES;
                self.settle(found.differences, true)?;
            }
        }
        for path in std::mem::take(&mut self.unsteady) {
            self.context.policy.not_pulled(&self.mirror.root.join(path), None, "it keeps changing");
        }
        Ok(())
    }

    fn find_dirty_folders(&mut self) -> Result<()> {
        let mirror = &mut *self.mirror;
        match mirror.host.changes() {
            Some(folders) => mirror.dirty.folders.extend(folders),
            None => mirror.dirty.is_all = true,
        }
        mirror.dirty.merge(std::mem::take(&mut mirror.postponed));
        if self.context.is_last() {
            for (path, _) in mirror.held.iter().filter(|(_, held)| !held.is_resolved) {
                mirror.dirty.add_parent_of(path);
            }
        }
        match self.context.direction {
            Direction::Both | Direction::Last => {
                let changed = self.ask_for_changes()?;
                self.mirror.dirty.merge(changed);
            }
            Direction::Out | Direction::BothAsKnown => {}
        }
        Ok(())
    }

    fn ask_for_changes(&mut self) -> Result<Dirty> {
        remote::changes(self.context.remote, &self.mirror.root, |folder| self.mirror.knows_folder(folder))
    }

    /// If there is something to pull, the comparison is of a sandbox in which nothing runs, or which stays paused.
    fn compare_at_rest(&mut self, dirty: &mut Dirty, stops_at_ignore_files: bool) -> Result<Comparison> {
        let found = compare(self, dirty, stops_at_ignore_files)?;
        let may_change = self.context.is_busy && !self.context.is_paused;
        if !(may_change && self.context.may_pull() && found.differences.iter().any(|it| it.copy.is_new)) {
            return Ok(found);
        }
        self.context.pause();
        dirty.merge(self.ask_for_changes()?);
        compare(self, dirty, stops_at_ignore_files)
    }

    /// `is_complete` is false if `differences` are only the ignore files and their folders.
    fn settle(&mut self, mut differences: Vec<Difference>, is_complete: bool) -> Result<()> {
        self.spool.truncate(0);
        differences.sort_by(|a, b| a.path.cmp(&b.path));
        self.keep_repositories_whole(&mut differences);
        let mains = self.mirror.find_databases(&mut differences);
        differences.sort_by(|a, b| a.path.cmp(&b.path));
        self.want_all_of_contested(&mains, &mut differences);
        if !self.context.may_pull() {
            self.leave_copys_changes(&mains, &mut differences);
        }
        self.fetch(&mut differences)?;
        if differences.iter().any(decides_what_is_ignored) {
            let with_ignored = std::mem::take(&mut self.mirror.with_ignored);
            self.mirror.dirty.folders.extend(with_ignored);
        }
        let work = self.divide(&mains, differences);
        let work = self.pull_all(work, is_complete)?;
        self.push_all(work)
    }

    /// Spares reading what cannot be pulled now. A unit with a change of the host's stays whole.
    fn leave_copys_changes(&mut self, mains: &[PathBuf], differences: &mut Vec<Difference>) {
        let changed_on_host: HashSet<_> =
            differences.iter().filter(|it| it.host.is_new).map(|it| database::main_of(&it.path)).collect();
        differences.retain(|difference| {
            let main = database::main_of(&difference.path);
            let is_needed = difference.host.is_new
                || self.is_shared_state(difference)
                || (changed_on_host.contains(&main) && mains.binary_search(&main).is_ok());
            if !is_needed {
                self.mirror.waiting.add_parent_of(&difference.path);
            }
            is_needed
        });
    }

    fn divide(&mut self, mains: &[PathBuf], mut differences: Vec<Difference>) -> Work {
        let mut work = Work {
            databases: database::extract(mains, &mut differences),
            git_states: self.extract_git_states(&mut differences),
            ..Work::default()
        };
        for difference in differences {
            match decide(&difference) {
                Action::Agree => self.mirror.agree(&difference),
                Action::Pull | Action::Conflict if !self.context.may_pull() => {
                    self.mirror.waiting.add_parent_of(&difference.path);
                }
                Action::Pull => work.pulls.push(difference),
                Action::Conflict => work.conflicts.push(difference),
                Action::Push if self.is_left_to_a_job(&difference.path) => {
                    self.mirror.postponed.add_parent_of(&difference.path);
                }
                Action::Push => {
                    // What is in a folder that both sides have made can go either way.
                    let is_shared = difference.host.is_folder() && difference.copy.is_folder();
                    if is_shared && !self.mirror.knows_folder(&difference.path) {
                        self.mirror.agree(&difference);
                    }
                    work.pushes.push(difference);
                }
            }
        }
        work
    }

    /// Returns what is left to push.
    fn pull_all(&mut self, work: Work, is_complete: bool) -> Result<Work> {
        let mut left = Work { pushes: work.pushes, ..Work::default() };
        for conflict in work.conflicts {
            left.pushes.extend(self.reject(conflict, CONFLICT));
        }
        let mut pulls = self.begin_pulls(work.pulls);
        for database in work.databases {
            left.databases.extend(self.pull_database(database, &mut pulls));
        }
        for changes in work.git_states {
            left.git_states.extend(self.pull_git_state(changes));
        }
        if is_complete && !self.must_deletions_wait() {
            let moved = self.follow_renames()?;
            if !moved.is_empty() {
                left.pushes.retain(|it| !it.path.ancestors().any(|path| moved.contains(path)));
            }
        }
        self.finish_pulls(&mut pulls);
        left.pushes.append(&mut pulls.rejected);
        Ok(left)
    }

    fn push_all(&mut self, work: Work) -> Result<()> {
        // A folder can go only after the database in it, and must come before it.
        let (removed, present): (Vec<_>, Vec<_>) = work.databases.into_iter().partition(Database::is_removed_on_host);
        for database in removed {
            self.push_database(database)?;
        }
        // The copy keeps its objects until it has the pack that they have gone into, and no ref that names them.
        let is_dropped_object = |it: &Difference| {
            let Some(git) = &it.git else { return false };
            git.part == GitPart::Object && it.host.is_absent() && self.is_shared_folder(&git.repository)
        };
        let (dropped_objects, others): (Vec<_>, Vec<_>) = work.pushes.into_iter().partition(is_dropped_object);
        self.push(others)?;
        for database in present {
            self.push_database(database)?;
        }
        for changes in work.git_states {
            self.push_git_state(changes)?;
        }
        self.push(dropped_objects)
    }
}
