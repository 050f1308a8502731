//! Knowing, from one scan to the next, which paths need another look.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use cofferdam_os::feed::ChangeFeed;

use super::checkouts::Checkouts;
use super::manifest::Manifest;
use super::scope::is_gits;
use super::updates::Report;

/// What a scan looks at.
#[derive(PartialEq)]
pub(super) enum Extent {
    Everything,
    Paths(BTreeSet<PathBuf>),
}

/// With the default's deaf feed, every scan is of everything.
#[derive(Default)]
pub(super) struct Tracker {
    pub(super) feed: ChangeFeed,
    pub(super) checkouts: Checkouts,
    /// The paths that could not be looked at. Their events are gone, so each scan tries them again.
    pub(super) failed: BTreeSet<PathBuf>,
}

impl Tracker {
    pub(super) fn new(feed: ChangeFeed) -> Self {
        Self { feed, ..Self::default() }
    }

    /// What may have changed since the last call.
    pub(super) fn take_changes(&mut self) -> Extent {
        match self.feed.take() {
            Some(mut paths) => {
                paths.extend(self.failed.iter().cloned());
                Extent::Paths(paths)
            }
            None => Extent::Everything,
        }
    }

    pub(super) fn fail(&mut self, path: &Path, error: &io::Error) {
        tracing::debug!(path = %path.display(), %error, "left for the next scan");
        self.failed.insert(path.to_owned());
    }

    pub(super) fn forget_checkouts(&mut self) {
        self.checkouts = Checkouts::default();
    }

    /// Adds to `extent` what git may have begun or ceased to ignore through the changes in it.
    pub(super) fn widen_for_ignore_rules(&mut self, extent: Extent, manifest: &Manifest, report: Report) -> Extent {
        let Extent::Paths(mut paths) = extent else {
            self.forget_checkouts();
            return Extent::Everything;
        };
        let has_new_lists = paths.iter().any(|path| is_ignore_list(path));
        if has_new_lists || paths.iter().any(|path| says_what_is_tracked(path)) {
            self.forget_checkouts();
            paths.extend(manifest.skipped.iter().cloned());
        }
        // Recorded folders that now count as generated are given up only while nobody is at work.
        if has_new_lists && report == Report::Nothing { Extent::Everything } else { Extent::Paths(paths) }
    }
}

fn is_ignore_list(path: &Path) -> bool {
    path.ends_with(".gitignore") || path.ends_with("info/exclude")
}

fn says_what_is_tracked(path: &Path) -> bool {
    path.ends_with(".git") || (path.ends_with("index") && is_gits(path, false))
}
