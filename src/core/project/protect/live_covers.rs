//! The monitor's part in covering paths while processes run: it says which, and is told when that has been done.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use cofferdam_base::notice::Notice;
use cofferdam_os::feed::BellSource;
use cofferdam_os::stamp::FileId;
use cofferdam_policy::boundary::{Boundary, Exposure};

use super::baseline::Denied;
use super::covers::id_of;
use super::lookout::News;
use super::monitor::ProtectionMonitor;
use super::monitor_state::MonitorState;
use super::result::Outdated;

/// What has come of listening to the change feed.
#[derive(Default)]
pub(crate) struct Heard {
    /// Whether processes can reach what they must not.
    pub(crate) has_gap: bool,
    /// Whether folders are left that can be given a watch.
    pub(crate) can_watch_more: bool,
}

/// The mounts that a live sandbox is to get.
pub(crate) struct DueCovers {
    /// The sandbox's own, with rules for the new paths.
    pub(crate) boundary: Arc<Boundary>,
    /// Each with the file that is there.
    files: BTreeMap<PathBuf, FileId>,
    /// The protected paths that stay watched, since a command may be at work there.
    pub(crate) left_open: Vec<PathBuf>,
}

impl DueCovers {
    pub(crate) fn paths(&self) -> BTreeSet<PathBuf> {
        self.files.keys().cloned().collect()
    }

    /// Whether the same files are still there.
    pub(crate) fn is_current(&self) -> bool {
        self.files.iter().all(|(path, file)| id_of(path) == Some(*file))
    }

    /// The first path that commands must not read.
    pub(crate) fn first_secret(&self) -> Option<&PathBuf> {
        self.files.keys().find(|path| self.boundary.rules.exposure(path) == Exposure::Hidden)
    }
}

impl ProtectionMonitor {
    /// None while the monitor has no feed, or a deaf one.
    pub(crate) fn bell_source(&self) -> Option<BellSource> {
        self.lock()?.watch.lookout.bell_source()
    }

    /// Checks the project only if something of note has happened, and no mount has fallen off.
    pub(crate) fn listen(&self) -> Heard {
        let Some(mut state) = self.lock() else { return Heard::default() };
        let MonitorState { watch, sandbox, copies, .. } = &mut *state;
        let news = watch.lookout.listen(&sandbox.boundary);
        let mut has_work = watch.take_news(news, &sandbox.boundary);
        let mut found = News { is_complete: true, ..News::default() };
        let can_watch_more = watch.lookout.watch_more(&watch.state, &sandbox.boundary, &mut found);
        has_work |= watch.take_news(found, &sandbox.boundary);
        copies.refresh(&sandbox.boundary);
        if has_work && !has_gap(&state) {
            state.undelivered = self.check_meanwhile(&mut state);
        }
        Heard { has_gap: has_gap(&state), can_watch_more }
    }

    /// Checks the project, whose sandbox must be paused. None if nothing can be covered now.
    pub(crate) fn take_due_covers(&self) -> Option<DueCovers> {
        let mut state = self.lock()?;
        state.undelivered = self.check_meanwhile(&mut state);
        if !state.watch.baseline.fallen.is_empty() {
            // This one accepts what the first has put back.
            state.undelivered = self.check_meanwhile(&mut state);
        }
        let mut due = std::mem::take(&mut state.watch.covers.due);
        let watch = &state.watch;
        let is_watched = |path: &PathBuf| watch.baseline.absent.get(path) == Some(&Denied::Protected);
        due.retain(|path| !is_watched(path) || watch.is_accepted(path));
        let boundary = Arc::new(state.sandbox.boundary.denying(&due));
        let mut files = BTreeMap::new();
        for path in due {
            let is_denied = match boundary.rules.exposure(&path) {
                Exposure::Read => is_watched(&path),
                exposure => exposure == Exposure::Hidden,
            };
            if is_denied && let Some(file) = id_of(&path) {
                files.insert(path, file);
            }
        }
        let left_open = watch.baseline.absent.keys().filter(|path| is_watched(path) && !files.contains_key(*path));
        let left_open = left_open.cloned().collect();
        // A new boundary may have more to say, as about the hooks that a saved file names.
        self.outdate(Outdated::Uncovered(files.keys().next()?.clone()));
        Some(DueCovers { boundary, files, left_open })
    }

    /// For covers that could not be made.
    pub(crate) fn put_back(&self, covers: DueCovers) {
        if let Some(mut state) = self.lock() {
            state.watch.covers.due.extend(covers.files.into_keys());
        }
    }

    /// For protected paths that cannot be given a mount.
    pub(crate) fn give_up(&self, covers: DueCovers) {
        if let Some(mut state) = self.lock() {
            state.watch.covers.given_up.extend(covers.files.into_keys());
        }
    }

    /// `notices` are about how that went.
    pub(crate) fn note_covered(&self, covers: DueCovers, notices: Vec<Notice>) {
        let Some(mut state) = self.lock() else { return };
        let watch = &mut state.watch;
        for (path, file) in covers.files {
            if covers.boundary.rules.exposure(&path) == Exposure::Hidden {
                watch.covers.note_hidden(&path, Some(file));
                watch.scanner.forget(&path);
                if watch.baseline.absent.get(&path) == Some(&Denied::Protected) {
                    watch.baseline.absent.remove(&path);
                }
            } else {
                watch.baseline.note_mounted(&path, file);
                watch.covers.note_protected(&path);
            }
            watch.covers.due.remove(&path);
        }
        watch.forget_stamps();
        state.sandbox.boundary = covers.boundary;
        let warning = state.store_baseline();
        state.undelivered.extend(notices.into_iter().chain(warning));
    }
}

fn has_gap(state: &MonitorState) -> bool {
    let covers = &state.watch.covers;
    !covers.due.is_empty() || covers.has_unchecked_write || !state.watch.unjudged_saves.is_empty()
}
