//! The project's files as they were last seen. A path that it lacks, in a folder that it has, was not there.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::held::Version;
use super::model::Seen;

pub(super) type Listing = BTreeMap<OsString, Seen>;

/// Past this, the log is written anew instead.
const MAX_UPDATES: usize = 20_000;
const LARGE: usize = 1_000;

#[derive(Default)]
pub(super) struct Manifest {
    folders: HashMap<OsString, Listing>,
    /// The paths of which only the name is known.
    pub(super) skipped: BTreeSet<PathBuf>,
    /// How many paths have each version that is held.
    pub(super) held: HashMap<Version, usize>,
    pub(super) count: usize,
    updates: Vec<Update>,
    has_too_many_updates: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Update(OsString, Option<Seen>);

pub(super) fn split(path: &Path) -> (&Path, &OsStr) {
    (path.parent().unwrap_or(path), path.file_name().unwrap_or_default())
}

impl Drop for Manifest {
    /// Freeing a large one takes long, and a process that is exiting need not wait for that.
    fn drop(&mut self) {
        if self.count > LARGE {
            let folders = std::mem::take(&mut self.folders);
            // If no thread can be started, they are freed here.
            let _ = std::thread::Builder::new().spawn(move || drop(folders));
        }
    }
}

impl Manifest {
    pub(super) fn get(&self, path: &Path) -> Option<&Seen> {
        let (folder, name) = split(path);
        self.listing(folder)?.get(name)
    }

    pub(super) fn listing(&self, folder: &Path) -> Option<&Listing> {
        self.folders.get(folder.as_os_str())
    }

    pub(super) fn listings(&self) -> impl Iterator<Item = (&OsString, &Listing)> {
        self.folders.iter()
    }

    /// Each generated folder, with its identity.
    pub(super) fn generated_folders(&self) -> impl Iterator<Item = (&PathBuf, u64)> {
        self.skipped.iter().filter_map(|path| {
            let node = &self.get(path)?.node;
            Some((path, node.identity().filter(|_| node.is_generated())?))
        })
    }

    pub(super) fn set(&mut self, path: &Path, seen: Option<Seen>) {
        if self.updates.len() < MAX_UPDATES {
            self.updates.push(Update(path.into(), seen.clone()));
        } else {
            self.has_too_many_updates = true;
        }
        self.put(path, seen);
    }

    /// What has been set since the last call. None if that is too much to list.
    pub(super) fn take_updates(&mut self) -> Option<Vec<Update>> {
        let updates = std::mem::take(&mut self.updates);
        if std::mem::take(&mut self.has_too_many_updates) { None } else { Some(updates) }
    }

    /// Takes in what another process has set, and returns the path if that skips it.
    pub(super) fn replay(&mut self, Update(path, seen): Update) -> Option<PathBuf> {
        let is_skipped = seen.as_ref().is_some_and(|seen| seen.node.is_skipped());
        self.put(Path::new(&path), seen);
        is_skipped.then(|| path.into())
    }

    pub(super) fn load(&mut self, folder: OsString, listing: Listing) {
        let skipped = listing.iter().filter(|(_, seen)| seen.node.is_skipped());
        self.skipped.extend(skipped.map(|(name, _)| Path::new(&folder).join(name)));
        self.count += listing.len();
        for version in listing.values().filter_map(|seen| Version::of(&seen.node)) {
            *self.held.entry(version).or_default() += 1;
        }
        self.folders.insert(folder, listing);
    }

    fn put(&mut self, path: &Path, seen: Option<Seen>) {
        let (folder, name) = split(path);
        let is_skipped = seen.as_ref().is_some_and(|seen| seen.node.is_skipped());
        let listing = match self.folders.get_mut(folder.as_os_str()) {
            Some(listing) => listing,
            None => self.folders.entry(folder.into()).or_default(),
        };
        self.count += usize::from(seen.is_some());
        if let Some(version) = seen.as_ref().and_then(|seen| Version::of(&seen.node)) {
            *self.held.entry(version).or_default() += 1;
        }
        let earlier = match seen {
            Some(seen) => listing.insert(name.to_owned(), seen),
            None => listing.remove(name),
        };
        self.count -= usize::from(earlier.is_some());
        if let Some(version) = earlier.as_ref().and_then(|seen| Version::of(&seen.node))
            && let Some(count) = self.held.remove(&version).filter(|count| *count > 1)
        {
            self.held.insert(version, count - 1);
        }
        if listing.is_empty() {
            self.folders.remove(folder.as_os_str());
        }
        if is_skipped {
            self.skipped.insert(path.to_owned());
        } else if earlier.is_some_and(|seen| seen.node.is_skipped()) {
            self.skipped.remove(path);
        }
    }
}
