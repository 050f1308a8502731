//! Sets of hashes that outlast sessions, in the state folder.
//!
//! Each is a file of 20-byte entries, with its version in its name. A full one is set aside as `.old`,
//! in place of the one before.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::{digest, read_limited, unless_absent};
use gix::ObjectId;

use crate::state::State;

const ENTRY: usize = 20;
/// Over 800,000 entries.
const MAX_FILE: u64 = 16 << 20;

pub(in crate::project) struct Ledger(PathBuf);

impl Ledger {
    /// Commits, and addresses of remotes, that may have originated in a sandbox.
    pub(in crate::project) fn of_sandboxes(state: &State) -> Self {
        Self(state.root().join("from-sandboxes-1"))
    }

    /// Paths with the content that the user has restored there.
    pub(in crate::project) fn of_restored(state: &State) -> Self {
        Self(state.root().join("restored-1"))
    }

    /// Of those commits, the ones that did not come with a fetch.
    pub(in crate::project) fn of_made(state: &State) -> Self {
        Self(state.root().join("made-in-sandboxes-1"))
    }

    /// Of those commits, the ones that could not be read then, so that what they lead to was not written down.
    pub(in crate::project) fn of_unread(state: &State) -> Self {
        Self(state.root().join("unread-commits-1"))
    }

    /// Tips that a look had seen before a command took them away. What they lead to was written down then, if need be.
    /// Each checkout has its own, since another's commits say nothing of it.
    pub(in crate::project) fn of_former_tips(state: &State, top: &Path) -> Self {
        Self(state.root().join("former-tips-1").join(Self::entry([top.as_os_str().as_encoded_bytes()]).to_string()))
    }

    /// Protected paths with what the user had there before git changed it, or with what passed.
    pub(in crate::project) fn of_versions(state: &State) -> Self {
        Self(state.root().join("versions-1"))
    }

    /// Protected files and folders that were removed for git, which took the mounts off them in every sandbox.
    pub(in crate::project) fn of_removed(state: &State) -> Self {
        Self(state.root().join("removed-1"))
    }

    /// The entry for something that is no commit.
    pub(in crate::project) fn entry<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> ObjectId {
        ObjectId::from_hex(&digest(parts).as_bytes()[..2 * ENTRY]).unwrap_or(ObjectId::null(gix::hash::Kind::Sha1))
    }

    pub(in crate::project) fn add(&self, entries: &[ObjectId]) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        let append = || {
            self.0.parent().map_or(Ok(()), fs::create_dir_all)?;
            let mut file = File::options().append(true).create(true).open(&self.0)?;
            let length = file.metadata()?.len();
            // A full disk may have left part of an entry.
            let mut bytes = vec![0; (ENTRY - length as usize % ENTRY) % ENTRY];
            bytes.extend(entries.iter().flat_map(|id| id.as_slice()));
            file.write_all(&bytes)?;
            if length > MAX_FILE { fs::rename(&self.0, self.0.with_extension("old")) } else { Ok(()) }
        };
        append().on("write", &self.0)
    }

    pub(in crate::project) fn read(&self) -> Result<HashSet<ObjectId>> {
        let mut entries = HashSet::new();
        for file in [self.0.clone(), self.0.with_extension("old")] {
            let bytes = unless_absent(read_limited(&file, 2 * MAX_FILE)).on("read", &file)?.unwrap_or_default();
            entries.extend(bytes.as_chunks::<ENTRY>().0.iter().map(|&entry| ObjectId::from(entry)));
        }
        Ok(entries)
    }
}
