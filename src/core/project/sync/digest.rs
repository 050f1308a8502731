//! Telling whether two files say the same.

use std::path::Path;
use std::sync::Arc;

use gix::hash::Kind;
use sha2::{Digest as _, Sha256};

use crate::project::git_paths::GitPart;

/// A larger index is compared byte by byte.
const MAX_INDEX: usize = 64 << 20;
const MAX_REF: usize = 4096;
const MAX_PACKED_REFS: usize = 256 << 20;
/// The least that an index spends on an entry.
const MIN_INDEX_ENTRY: usize = 62;

#[derive(Clone, Debug)]
pub(super) struct Digest {
    hash: [u8; 32],
    /// The whole of a file that holds refs, which are compared by their values. None past the limit.
    pub(super) text: Option<Arc<[u8]>>,
}

impl PartialEq for Digest {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash
    }
}

pub(super) struct Digester {
    hasher: Sha256,
    is_index: bool,
    /// All bytes so far, while they are needed and within `limit`.
    bytes: Option<Vec<u8>>,
    limit: usize,
}

impl Digester {
    pub(super) fn new(path: &Path, part: Option<GitPart>) -> Self {
        let is_index = part == Some(GitPart::Checkout) && path.ends_with("index");
        let limit = match part {
            _ if is_index => MAX_INDEX,
            Some(GitPart::Checkout) if path.ends_with("HEAD") => MAX_REF,
            Some(GitPart::Ref) => MAX_REF,
            Some(GitPart::PackedRefs) => MAX_PACKED_REFS,
            _ => 0,
        };
        Self { hasher: Sha256::new(), is_index, bytes: (limit > 0).then(Vec::new), limit }
    }

    pub(super) fn add(&mut self, piece: &[u8]) {
        self.hasher.update(piece);
        match &mut self.bytes {
            Some(bytes) if bytes.len() + piece.len() <= self.limit => bytes.extend_from_slice(piece),
            _ => self.bytes = None,
        }
    }

    pub(super) fn finish(self) -> Digest {
        if !self.is_index {
            return Digest { hash: self.hasher.finalize().into(), text: self.bytes.map(Arc::from) };
        }
        let hasher = self.bytes.as_deref().and_then(what_is_staged).unwrap_or(self.hasher);
        Digest { hash: hasher.finalize().into(), text: None }
    }
}

/// `git status` rewrites the index with its own side's stamps, which is no change.
fn what_is_staged(index: &[u8]) -> Option<Sha256> {
    // The room for its entries is set aside before any is read.
    let count = u32::from_be_bytes(index.get(8..12)?.try_into().ok()?);
    if count as usize > index.len() / MIN_INDEX_ENTRY {
        return None;
    }
    let options = gix::index::decode::Options { thread_limit: Some(1), ..Default::default() };
    let time = std::time::UNIX_EPOCH.into();
    let (state, _) = gix::index::State::from_bytes(index, time, hash_of_index(index), options).ok()?;
    // A split index does not have all entries.
    if state.link().is_some() {
        return None;
    }
    let mut staged = Sha256::new_with_prefix("index");
    for entry in state.entries() {
        staged.update(entry.path(&state));
        staged.update([0]);
        staged.update(entry.id.as_slice());
        staged.update(entry.mode.bits().to_le_bytes());
        staged.update(entry.flags.bits().to_le_bytes());
    }
    Some(staged)
}

/// An index does not name its repository's hash function, but ends with a checksum by it, or with as many zeros.
fn hash_of_index(index: &[u8]) -> Kind {
    match index.split_last_chunk::<32>() {
        Some((body, checksum)) if *checksum == [0; 32] || Sha256::digest(body)[..] == checksum[..] => Kind::Sha256,
        _ => Kind::Sha1,
    }
}
