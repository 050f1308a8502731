//! Files set aside while the sandbox is paused, so that its processes need not wait for the transfer.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use cofferdam_os::tree::Reading;
use cofferdam_protocol::sync::{BATCH, Stat, Trouble};

/// More would hold up the guest's one thread, and take the room that commands need.
const MAX_SIZE: u64 = 256 << 20;
/// No listing shows a name that starts so.
const NAME: &str = ".cofferdam-draft-snapshot";

pub(crate) struct Snapshot {
    /// Has no name, and holds one file's bytes after another's.
    store: File,
    size: u64,
    files: HashMap<PathBuf, SavedFile>,
}

pub(crate) struct SavedFile {
    unsent: Range<u64>,
    pub(crate) stat: Stat,
}

impl Snapshot {
    /// On the disk of `folder`, since `/tmp` may count as memory.
    pub(crate) fn create(folder: &Path) -> io::Result<Self> {
        let path = folder.join(NAME);
        let store = File::options().read(true).write(true).create_new(true).open(&path)?;
        fs::remove_file(path)?;
        Ok(Self { store, size: 0, files: HashMap::new() })
    }

    /// After an error the snapshot is of no use.
    pub(crate) fn add(&mut self, path: PathBuf, mut reading: Reading) -> Result<(), Trouble> {
        let start = self.size;
        loop {
            let piece = reading.piece()?;
            if piece.is_empty() {
                break;
            }
            self.size += piece.len() as u64;
            if self.size > MAX_SIZE {
                return Err(Trouble::Failed("the changes are too large to set aside".to_owned()));
            }
            self.store.write_all(&piece)?;
        }
        let stat = reading.finish()?;
        self.files.insert(path, SavedFile { unsent: start..self.size, stat });
        Ok(())
    }

    pub(crate) fn take(&mut self, path: &Path) -> Option<SavedFile> {
        self.files.remove(path)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// The next piece of `file`. Empty at the end.
    pub(crate) fn piece(&self, file: &mut SavedFile) -> Result<Vec<u8>, Trouble> {
        let length = (file.unsent.end - file.unsent.start).min(BATCH as u64);
        let mut piece = vec![0; length as usize];
        self.store.read_exact_at(&mut piece, file.unsent.start)?;
        file.unsent.start += length;
        Ok(piece)
    }
}
