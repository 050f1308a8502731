//! Which paths of a live sandbox have lost their mounts or lack them, and what is known of how that came about.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use cofferdam_base::files::look_at;
use cofferdam_os::feed::{Notification, NotificationKind};
use cofferdam_os::folder::OpenFolder;
use cofferdam_os::stamp::FileId;
use cofferdam_policy::boundary::{Boundary, Exposure, FileDenial};

use super::baseline::Baseline;

/// Of the protected files that are held open. Any others cannot be put back after a write in the gap.
const MAX_OPEN_FILES: usize = 32;
const MAX_FORMER_BYTES: u64 = 1 << 20;
/// Of the files that were hidden once, and are still recognised under another name.
const MAX_REMEMBERED: usize = 10_000;

#[derive(Default)]
pub(super) struct Covers {
    /// Whether a protected path loses its protection when the host replaces it.
    pub(super) can_fall: bool,
    /// The forbidden paths among the host's files, each with the file that its cover is on.
    hidden: BTreeMap<PathBuf, Option<FileId>>,
    /// Commands cannot move a covered file, so these are the user's wherever they turn up.
    once_hidden: Vec<FileId>,
    /// Through these, a protected file can be read after it has been replaced.
    open_files: BTreeMap<PathBuf, File>,
    /// What the feed has told of the protected files since they were mounted.
    histories: BTreeMap<PathBuf, History>,
    /// The files at protected paths without a mount that have been written lately.
    writes: BTreeMap<PathBuf, Writes>,
    /// Whether such a file has been written since the last check.
    pub(super) has_unchecked_write: bool,
    /// The paths that are to be covered at once.
    pub(super) due: BTreeSet<PathBuf>,
    /// The protected paths that the provider could not give a mount. They stay watched.
    pub(super) given_up: BTreeSet<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum History {
    /// One rename has replaced it, which only the host can do to a mount. Nothing has touched it since.
    Saved,
    Unclear,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Writes {
    Finished,
    /// It was written again after that. The kernel counts no write to a page that is dirty already, so the counters
    /// cannot rule the sandbox out.
    Repeated,
}

impl Covers {
    pub(super) fn new(boundary: &Boundary, baseline: &Baseline) -> Self {
        let mut covers = Self { can_fall: boundary.abilities.denies == FileDenial::Mounts, ..Self::default() };
        if boundary.abilities.denies != FileDenial::ByName {
            let is_among_hosts = |path: &Path| path.parent().is_some_and(|it| boundary.rules.exposure(it).shows_host());
            for path in boundary.rules.paths() {
                if boundary.rules.exposure(path) == Exposure::Hidden && is_among_hosts(path) {
                    covers.note_hidden(path, id_of(path));
                }
            }
        }
        for path in baseline.mounted.keys() {
            covers.note_protected(path);
        }
        covers
    }

    pub(super) fn hidden_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.hidden.keys()
    }

    pub(super) fn note_hidden(&mut self, path: &Path, file: Option<FileId>) {
        self.hidden.insert(path.to_owned(), file);
        if self.once_hidden.len() < MAX_REMEMBERED {
            self.once_hidden.extend(file);
        }
    }

    pub(super) fn note_protected(&mut self, path: &Path) {
        self.histories.remove(path);
        self.open_files.remove(path);
        self.writes.retain(|file, _| !file.starts_with(path));
        if self.can_fall
            && self.open_files.len() < MAX_OPEN_FILES
            && let Ok((folder, name)) = OpenFolder::holding(path)
            && let Ok(Some((file, _))) = folder.file(name)
        {
            self.open_files.insert(path.to_owned(), file);
        }
    }

    pub(super) fn was_hidden(&self, path: &Path) -> bool {
        id_of(path).is_some_and(|file| self.once_hidden.contains(&file))
    }

    /// Returns whether the notification is about a denied path, or a folder above one.
    pub(super) fn hear(&mut self, notification: &Notification, baseline: &Baseline) -> bool {
        let Notification { path, kind } = notification;
        if baseline.mounted.contains_key(path) || baseline.fallen.contains_key(path) {
            let history = match (self.histories.get(path), kind) {
                // The mount still stands.
                (None, kind) if kind.is_in_place() => return false,
                (None, NotificationKind::Moved | NotificationKind::MovedIn) => History::Saved,
                _ => History::Unclear,
            };
            self.histories.insert(path.clone(), history);
            return true;
        }
        if kind.is_in_place() {
            return false;
        }
        // The same file may come back under this name, without its cover.
        if matches!(kind, NotificationKind::Removed | NotificationKind::Moved)
            && let Some(file) = self.hidden.get_mut(path)
        {
            *file = None;
        }
        has_any_in(&self.hidden, path) || has_any_in(&baseline.mounted, path)
    }

    /// For a notification about a file at a protected path that has no mount.
    pub(super) fn hear_of_write(&mut self, Notification { path, kind }: &Notification) {
        match kind {
            NotificationKind::Removed | NotificationKind::Created => {
                self.writes.remove(path);
            }
            NotificationKind::Moved | NotificationKind::MovedIn => {
                self.writes.insert(path.clone(), Writes::Finished);
            }
            NotificationKind::Written | NotificationKind::Closed => match self.writes.get_mut(path) {
                Some(writes) => *writes = Writes::Repeated,
                None if *kind == NotificationKind::Closed => {
                    self.writes.insert(path.clone(), Writes::Finished);
                }
                None => {}
            },
            NotificationKind::Adjusted => {}
        }
        self.has_unchecked_write |= *kind != NotificationKind::Removed;
    }

    pub(super) fn was_written_again(&self, top: &Path) -> bool {
        self.writes.iter().any(|(path, writes)| path.starts_with(top) && *writes == Writes::Repeated)
    }

    /// After a check. What is still waiting for its mount can yet be written again.
    pub(super) fn forget_writes(&mut self) {
        self.has_unchecked_write = false;
        self.writes.retain(|path, _| path.ancestors().any(|top| self.due.contains(top)));
    }

    pub(super) fn is_denied(&self, path: &Path, baseline: &Baseline) -> bool {
        self.hidden.contains_key(path) || baseline.mounted.contains_key(path) || baseline.fallen.contains_key(path)
    }

    /// For when events may have been missed.
    pub(super) fn distrust_histories(&mut self, baseline: &Baseline) {
        for path in fallen_mounts(baseline).iter().chain(baseline.fallen.keys()) {
            self.histories.insert(path.clone(), History::Unclear);
        }
    }

    /// Whether all that has happened to the protected file at `path` is one save by the host.
    pub(super) fn is_as_saved(&self, path: &Path) -> bool {
        self.histories.get(path) == Some(&History::Saved)
    }

    /// Makes each forbidden path due that has another file than its cover is on.
    pub(super) fn find_uncovered(&mut self) {
        for (path, covered) in &self.hidden {
            if id_of(path).is_some_and(|file| Some(file) != *covered) {
                self.due.insert(path.clone());
            }
        }
    }

    /// What the file held that was mounted at `path`.
    pub(super) fn take_former_content(&mut self, path: &Path) -> Option<Vec<u8>> {
        let mut content = Vec::new();
        self.open_files.remove(path)?.take(MAX_FORMER_BYTES + 1).read_to_end(&mut content).ok()?;
        if content.len() as u64 > MAX_FORMER_BYTES { None } else { Some(content) }
    }
}

/// The protected paths that no longer have the file that was mounted. One that cannot be looked at counts.
pub(super) fn fallen_mounts(baseline: &Baseline) -> Vec<PathBuf> {
    let fallen = baseline.mounted.iter().filter(|(path, file)| id_of(path) != Some(**file));
    fallen.map(|(path, _)| path.clone()).collect()
}

/// None for a link too, on which nothing can be mounted.
pub(super) fn id_of(path: &Path) -> Option<FileId> {
    let found = look_at(path).ok()??;
    if found.is_symlink() { None } else { Some(FileId::from(&found)) }
}

pub(super) fn has_any_in<T>(paths: &BTreeMap<PathBuf, T>, top: &Path) -> bool {
    paths.range(top.to_owned()..).next().is_some_and(|(path, _)| path.starts_with(top))
}
