//! Each project's package cache, which outlasts its sessions.
//!
//! A cache is a folder under `caches-1/`. Commands get the folders in its `files/`, and nothing else of it. A session
//! holds a shared lock on it, and it is only ever removed whole, since half a cache can break a build.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::{digest, list};
use cofferdam_base::lock::FolderLock;
use cofferdam_base::notice::Notice;
use cofferdam_base::state::{State, private_folder, size_of_tree};
use cofferdam_os::erasing::remove_tree;
use cofferdam_os::stamp::FileId;

pub(crate) const FOLDER: &str = "caches-1";
/// Written when the cache was last measured, with how many microseconds that took.
const MEASURED: &str = "measured";
/// A cache is measured again after this multiple of the time that measuring took, so that a large one does not slow
/// every session.
const MEASURE_INTERVAL_FACTOR: u32 = 200;
const MAX_UNUSED_AGE: Duration = Duration::from_secs(30 * 24 * 3600);

pub(crate) struct Cache {
    root: PathBuf,
    /// None for a cache that ends with its session.
    lock: Option<FolderLock>,
}

impl Cache {
    /// What one image or user has downloaded may not suit another, so `user` tells those apart.
    pub(crate) fn of_project(state: &State, workspace: &Path, user: &str) -> Result<Self> {
        // Another project may come to have the same path.
        let identity = FileId::of(workspace).on("look at", workspace)?.map(|id| id.name()).unwrap_or_default();
        let key = digest([workspace.as_os_str().as_encoded_bytes(), identity.as_bytes(), user.as_bytes()]);
        let root = state.root().join(FOLDER).join(&key[..32]);
        loop {
            private_folder(&root)?;
            // Another process may be removing it.
            if let Some(lock) = FolderLock::share(&root).on("lock", &root)? {
                return Ok(Self { root, lock: Some(lock) });
            }
        }
    }

    pub(crate) fn temporary(root: PathBuf) -> Self {
        Self { root, lock: None }
    }

    pub(crate) fn is_kept(&self) -> bool {
        self.lock.is_some()
    }

    pub(crate) fn files(&self) -> PathBuf {
        self.root.join("files")
    }

    /// The folder for the notes about the cache's links to the host's downloads.
    pub(crate) fn notes(&self) -> PathBuf {
        self.root.join("links")
    }

    /// At a session's end: empties it if it is over `limit` bytes, and removes the caches that nobody uses any more.
    pub(crate) fn release(&self, limit: u64) -> Result<Option<Notice>> {
        let Some(lock) = &self.lock else { return Ok(None) };
        let note = self.root.join(MEASURED);
        let took = fs::read_to_string(&note).ok().and_then(|text| text.parse().ok()).map(Duration::from_micros);
        if let (Some(took), Some(age)) = (took, age(&note))
            && age < took.saturating_mul(MEASURE_INTERVAL_FACTOR)
            && took > Duration::from_millis(1)
        {
            return Ok(None);
        }
        let began = Instant::now();
        let size = size_of_tree(&self.files());
        fs::write(&note, began.elapsed().as_micros().to_string()).on("write", &note)?;
        lock.release().on("unlock", &self.root)?;
        for other in all_in(self.root.parent().unwrap_or(&self.root))? {
            if age(&other.join(MEASURED)).or_else(|| age(&other)).is_some_and(|age| age > MAX_UNUSED_AGE) {
                remove_unless_held(&other)?;
            }
        }
        if size <= limit || !remove_unless_held(&self.root)? {
            return Ok(None);
        }
        Ok(Some(Notice::info(format_args!(
            "the project's package cache was emptied, since its {} MiB were over the limit; `cache_limit` raises that",
            size.div_ceil(1 << 20)
        ))))
    }
}

fn all_in(folder: &Path) -> Result<impl Iterator<Item = PathBuf>> {
    Ok(list(folder)?.into_iter().filter(|(_, kind)| kind.is_dir()).map(|(path, _)| path))
}

fn age(path: &Path) -> Option<Duration> {
    path.metadata().ok()?.modified().ok()?.elapsed().ok()
}

fn remove_unless_held(root: &Path) -> Result<bool> {
    match FolderLock::try_acquire(root).on("lock", root)? {
        Some(_lock) => {
            remove_tree(root).on("remove", root)?;
            Ok(true)
        }
        None => Ok(false),
    }
}

/// Removes every cache that no session is using, and returns how many that were.
pub(crate) fn remove_all(state: &State) -> Result<usize> {
    let mut removed = 0;
    for root in all_in(&state.root().join(FOLDER))? {
        if remove_unless_held(&root)? {
            removed += 1;
        }
    }
    Ok(removed)
}
