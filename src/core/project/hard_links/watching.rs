//! Hearing, in a live session, where new names may have come into the project.
//!
//! A limited number of source folders is watched, the shallowest first. Packages come by the thousand, so they take no
//! watch: an installer changes a list of packages, and the stamps of those are compared.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cofferdam_os::feed::ChangeFeed;
use cofferdam_os::folder::OpenFolder;
use cofferdam_os::stamp::FileStamp;
use cofferdam_os::walk::Unlisted;

use super::area::{Area, FolderKind};
use super::index::Index;

/// Of the folders that are there at the start. As many again are for those that come later.
const MAX_WATCHED_AT_START: usize = 1_000;
/// A package's folder that has changed within this time may still be being filled.
const INSTALL_PAUSE: Duration = Duration::from_secs(5);

pub(super) struct Watcher {
    feed: ChangeFeed,
    watched: BTreeSet<PathBuf>,
    /// The lists of packages, and the roots if the feed is deaf.
    sentinels: BTreeSet<PathBuf>,
    /// The folders of packages that may still be being installed.
    filling: BTreeSet<PathBuf>,
}

/// Where to look.
pub(super) enum News {
    Anywhere,
    Some {
        /// Paths that have been made.
        arrivals: BTreeSet<PathBuf>,
        /// Folders whose stamps are to be checked.
        folders: BTreeSet<PathBuf>,
    },
}

impl Watcher {
    /// What has changed before this is not reported.
    pub(super) fn start(feed: ChangeFeed, area: &Area, index: &Index) -> Self {
        let mut watcher = Self { feed, watched: BTreeSet::new(), sentinels: BTreeSet::new(), filling: BTreeSet::new() };
        let mut folders: Vec<_> = index.all().map(|(path, record)| (path, record, area.kind_of(path))).collect();
        folders.sort_by_cached_key(|(path, ..)| path.iter().count());
        for (path, record, kind) in folders {
            if watcher.wants(path, kind, MAX_WATCHED_AT_START)
                && area.has_writable_in(path)
                && let Ok(folder) = OpenFolder::at(path).and_then(Unlisted::of)
            {
                watcher.watch(&folder, path);
            }
            watcher.note(area, path, record.stamp);
        }
        watcher
    }

    fn wants(&self, path: &Path, kind: FolderKind, limit: usize) -> bool {
        match kind {
            _ if self.feed.is_deaf() => false,
            FolderKind::Git | FolderKind::PackageList | FolderKind::Package => false,
            FolderKind::Source => self.watched.len() < limit || self.watched.contains(path),
        }
    }

    fn watch(&mut self, folder: &Unlisted, path: &Path) {
        self.feed.watch(folder, path);
        self.watched.insert(path.to_owned());
    }

    pub(super) fn before_listing(&mut self, area: &Area, path: &Path, folder: &Unlisted) {
        if self.wants(path, area.kind_of(path), 2 * MAX_WATCHED_AT_START) {
            self.watch(folder, path);
        }
        self.note(area, path, folder.status.stamp);
    }

    fn note(&mut self, area: &Area, path: &Path, stamp: FileStamp) {
        let kind = area.kind_of(path);
        if kind == FolderKind::PackageList || (self.feed.is_deaf() && area.roots.iter().any(|root| root == path)) {
            self.sentinels.insert(path.to_owned());
        } else if kind == FolderKind::Package && is_lately_changed(stamp) {
            self.filling.insert(path.to_owned());
        }
    }

    /// Frees the watches of a folder that has gone, and of those in it.
    pub(super) fn forget(&mut self, folder: &Path) {
        let within = self.watched.range(folder.to_owned()..).take_while(|path| path.starts_with(folder));
        for path in within.cloned().collect::<Vec<_>>() {
            self.watched.remove(&path);
        }
        self.sentinels.remove(folder);
    }

    /// This never waits.
    pub(super) fn is_quiet(&self) -> bool {
        self.filling.is_empty() && self.sentinels.is_empty() && self.feed.is_quiet()
    }

    pub(super) fn take_news(&mut self, index: &Index) -> News {
        let mut folders = self.filling.clone();
        // Each is checked once more after its pause, and comes back if it has changed.
        self.filling.retain(|path| index.get(path).is_some_and(|record| is_lately_changed(record.stamp)));
        folders.extend(self.sentinels.iter().cloned());
        if self.feed.is_deaf() {
            return News::Some { arrivals: BTreeSet::new(), folders };
        }
        match self.feed.take() {
            Some(arrivals) => News::Some { arrivals, folders },
            None => News::Anywhere,
        }
    }
}

fn is_lately_changed(stamp: FileStamp) -> bool {
    let is_listed = stamp != FileStamp::default();
    let age = SystemTime::now().duration_since(stamp.changed());
    is_listed && (stamp.is_distrusted() || age.is_ok_and(|age| age < INSTALL_PAUSE))
}
