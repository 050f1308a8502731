//! Telling whether two files say the same, and keeping those that have come from the copy until they are in place.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;

use cofferdam_os::portable::FileExt;
use cofferdam_protocol::sync::BATCH;
use sha2::{Digest as _, Sha256};

use super::model::{Digest, ToGit};
use crate::state;

/// A larger index is compared byte by byte.
const MAX_INDEX: usize = 64 << 20;

pub(super) struct Digester {
    bytes: Sha256,
    index: Option<Vec<u8>>,
}

impl Digester {
    pub(super) fn new(to_git: ToGit) -> Self {
        Self { bytes: Sha256::new(), index: (to_git == ToGit::Index).then(Vec::new) }
    }

    pub(super) fn add(&mut self, piece: &[u8]) {
        self.bytes.update(piece);
        self.index.take_if(|index| index.len() + piece.len() > MAX_INDEX);
        self.index.iter_mut().for_each(|index| index.extend_from_slice(piece));
    }

    pub(super) fn finish(self) -> Digest {
        self.index.as_deref().and_then(what_is_staged).unwrap_or(self.bytes).finalize().into()
    }
}

/// `git status` rewrites the index with its own side's stamps, which is no change.
fn what_is_staged(index: &[u8]) -> Option<Sha256> {
    let options = gix::index::decode::Options { thread_limit: Some(1), ..Default::default() };
    // The room for its entries is set aside before any is read.
    let count = u32::from_be_bytes(index.get(8..12)?.try_into().ok()?);
    if count as usize > index.len() / 62 {
        return None;
    }
    let time = std::time::UNIX_EPOCH.into();
    // The index does not name its hash function, but its layout fits only one.
    let decode = |&hash| gix::index::State::from_bytes(index, time, hash, options).ok();
    let (state, _) = [gix::hash::Kind::Sha1, gix::hash::Kind::Sha256].iter().find_map(decode)?;
    let mut staged = Sha256::new_with_prefix("index");
    for entry in state.entries() {
        staged.update(entry.path(&state));
        staged.update([0]);
        staged.update(entry.id.as_slice());
        staged.update([entry.mode.bits(), entry.flags.bits()].map(u32::to_le_bytes).as_flattened());
    }
    state.link().is_none().then_some(staged)
}

/// A file without a name.
pub(super) struct Spool {
    file: File,
    pub(super) length: u64,
}

impl Spool {
    pub(super) fn create(folder: &Path) -> io::Result<Self> {
        let path = folder.join(format!("spool-{}", state::random_id()));
        let file = File::options().read(true).write(true).create_new(true).open(&path)?;
        std::fs::remove_file(path).map(|()| Self { file, length: 0 })
    }

    pub(super) fn add(&mut self, piece: &[u8]) -> io::Result<()> {
        self.length += piece.len() as u64;
        self.file.write_all(piece)
    }

    pub(super) fn pieces(&self, range: Range<u64>) -> impl Iterator<Item = io::Result<Vec<u8>>> {
        range.clone().step_by(BATCH).map(move |start| {
            let mut piece = vec![0; (range.end - start).min(BATCH as u64) as usize];
            self.file.read_exact_at(&mut piece, start).map(|()| piece)
        })
    }
}
