//! Entering what one scan sees in the manifest, and collecting the differences.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, Result};
use cofferdam_os::portable::symlink_details;
use cofferdam_os::stamp::{CLOCK_LAG, born};

use super::held::Version;
use super::manifest::Manifest;
use super::model::{Body, Difference, Seen, nanos};
use super::scope::Scope;
use super::store::Store;

const MAX_PATHS: usize = 2_000_000;

/// What becomes of a change, besides its entry in the manifest.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Report {
    Differences,
    /// It is the user's, or nothing is known of what was there before.
    Nothing,
}

#[derive(Default)]
pub(super) struct Updates {
    differences: Vec<Difference>,
    /// The inodes of changed files that have, or had, other names too.
    linked: HashSet<u64>,
    /// The inodes of recorded files that have left their paths.
    departed: HashSet<u64>,
    arrivals: Vec<Arrival>,
    /// The held files that have left their paths, or have been replaced there.
    displaced: Vec<Displaced>,
}

struct Displaced {
    version: Version,
    /// Whether an undo may want it.
    report: Report,
    is_forbidden: bool,
}

/// A file at a path that had another file, or none.
struct Arrival {
    /// Its place among the differences.
    index: usize,
    inode: u64,
}

impl Updates {
    pub(super) fn set(&mut self, store: &mut Store, path: &Path, mut seen: Seen, report: Report) -> Result<()> {
        let earlier = store.manifest.get(path).cloned();
        if let Some(earlier) = &earlier {
            if earlier.node.body == seen.node.body {
                seen.node.is_suspect = earlier.node.is_suspect;
            } else if earlier.node.is_folder() {
                self.remove_all_but(store, path, &[], report);
            }
            if *earlier == seen {
                return Ok(());
            }
            if let Some(version) = Version::of(&earlier.node).filter(|&it| Version::of(&seen.node) != Some(it)) {
                self.displaced.push(Displaced { version, report, is_forbidden: seen.node.is_skipped() });
            }
        }
        let is_same_file = earlier.as_ref().is_some_and(|earlier| earlier.stamp.inode == seen.stamp.inode);
        if !is_same_file && let Some(earlier) = &earlier {
            self.note_departure(earlier);
        }
        let before = earlier.map(|earlier| earlier.node);
        if report == Report::Differences && before.as_ref() != Some(&seen.node) {
            if !is_same_file && seen.node.identity().is_none() && !seen.stamp.has_other_names {
                self.arrivals.push(Arrival { index: self.differences.len(), inode: seen.stamp.inode });
            }
            self.differences.push(Difference { path: path.into(), before, after: Some(seen.node.clone()) });
        }
        store.manifest.set(path, Some(seen));
        if store.manifest.count > MAX_PATHS {
            let message = format_args!("the project has over {MAX_PATHS} files outside generated folders");
            return Err(Error::invalid(
                message,
                "name their ignored folders in the key `generated`, or use --no-track",
            ));
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, store: &mut Store, path: &Path, report: Report) {
        let Some(earlier) = store.manifest.get(path).cloned() else { return };
        match earlier.node.body {
            Body::Folder => self.remove_all_but(store, path, &[], report),
            // If we have a link to it, that now takes room.
            Body::Object { size } => store.head.used += size,
            Body::File(_) | Body::Sparse(_) | Body::Link(_) | Body::Unkept { .. } | Body::Skipped { .. } => {}
        }
        if let Some(version) = Version::of(&earlier.node) {
            self.displaced.push(Displaced { version, report, is_forbidden: false });
        }
        self.note_departure(&earlier);
        store.manifest.set(path, None);
        if report == Report::Differences {
            self.differences.push(Difference { path: path.into(), before: Some(earlier.node), after: None });
        }
    }

    /// Removes the entries of `folder` that are not among the sorted names `present`.
    pub(super) fn remove_all_but(&mut self, store: &mut Store, folder: &Path, present: &[OsString], report: Report) {
        let Some(known) = store.manifest.listing(folder) else { return };
        // The project's top is listed in itself, under the empty name.
        let is_gone = |name: &&OsString| !name.is_empty() && present.binary_search(name).is_err();
        let gone: Vec<_> = known.keys().filter(is_gone).map(|name| folder.join(name)).collect();
        for path in gone {
            self.remove(store, &path, report);
        }
    }

    /// Lets go of the held files that the user has deleted, so that their room is free, and counts the others.
    pub(super) fn release_unneeded(&mut self, store: &mut Store) -> Result<()> {
        for Displaced { version, report, is_forbidden } in self.displaced.drain(..) {
            // A link to a file that was written in place holds nothing, unless it is that of the new version.
            if version.find(&store.place).is_none() && !store.manifest.held.keys().any(|it| it.is_same_file(version)) {
                version.release(&store.place)?;
                continue;
            }
            if version.is_still_linked(&store.place) && !is_forbidden {
                continue;
            }
            if report == Report::Nothing && !store.manifest.held.contains_key(&version) {
                version.release(&store.place)?;
            } else if version.find(&store.place).is_some() {
                store.head.held_bytes += version.size;
            }
        }
        Ok(())
    }

    pub(super) fn note_other_names(&mut self, inode: u64) {
        self.linked.insert(inode);
    }

    fn note_departure(&mut self, earlier: &Seen) {
        // It may have been written through this name before it went. An object's other name is the journal's own.
        if earlier.stamp.has_other_names && !matches!(earlier.node.body, Body::Object { .. }) {
            self.linked.insert(earlier.stamp.inode);
        }
        if !earlier.node.is_skipped() {
            self.departed.insert(earlier.stamp.inode);
        }
    }

    /// Every recorded name of the changed files that have several.
    pub(super) fn other_names(&self, manifest: &Manifest) -> BTreeSet<PathBuf> {
        let mut paths = BTreeSet::new();
        if self.linked.is_empty() {
            return paths;
        }
        for (folder, listing) in manifest.listings() {
            let linked = listing.iter().filter(|(_, seen)| self.linked.contains(&seen.stamp.inode));
            paths.extend(linked.map(|(name, _)| Path::new(folder).join(name)));
        }
        paths
    }

    /// Marks the files that are older than `since` and come from no recorded path. What was in a generated folder is
    /// not a command's own outside it, and undo must not delete it.
    pub(super) fn finish(mut self, scope: &Scope, since: i64) -> Vec<Difference> {
        for arrival in self.arrivals.iter().filter(|arrival| !self.departed.contains(&arrival.inode)) {
            let difference = &mut self.differences[arrival.index];
            let found = symlink_details(&scope.real(&difference.path));
            if let Some(node) = &mut difference.after {
                node.is_moved_in = found.is_ok_and(|found| nanos(born(&found) + CLOCK_LAG) < since);
            }
        }
        self.differences
    }
}
