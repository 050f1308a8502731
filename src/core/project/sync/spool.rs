//! Keeping files' bytes on the host until they can be put in place.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use cofferdam_os::portable::FileExt;
use cofferdam_protocol::sync::BATCH;

use crate::state;

/// One file without a name, which is made when it is first needed.
pub(super) struct Spool {
    folder: PathBuf,
    file: Option<File>,
    length: u64,
}

impl Spool {
    pub(super) fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), file: None, length: 0 }
    }

    pub(super) fn length(&self) -> u64 {
        self.length
    }

    pub(super) fn add(&mut self, piece: &[u8]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(create_unnamed(&self.folder)?),
        };
        // On Windows a read moves the position too.
        file.seek(SeekFrom::Start(self.length))?;
        file.write_all(piece)?;
        self.length += piece.len() as u64;
        Ok(())
    }

    /// Gives the disk back all that was added after the first `length` bytes.
    pub(super) fn truncate(&mut self, length: u64) {
        self.length = length;
        if let Some(file) = &self.file
            && let Err(error) = file.set_len(length)
        {
            tracing::debug!(%error, "the spool keeps its room until it is closed");
        }
    }

    /// Nothing if there is no `range`.
    pub(super) fn pieces(&self, range: Option<Range<u64>>) -> impl Iterator<Item = io::Result<Vec<u8>>> {
        let range = range.unwrap_or_default();
        range.clone().step_by(BATCH).map(move |start| {
            let file = self.file.as_ref().ok_or(io::ErrorKind::UnexpectedEof)?;
            let mut piece = vec![0; (range.end - start).min(BATCH as u64) as usize];
            file.read_exact_at(&mut piece, start)?;
            Ok(piece)
        })
    }
}

fn create_unnamed(folder: &Path) -> io::Result<File> {
    let path = folder.join(format!("spool-{}", state::random_id()));
    let file = File::options().read(true).write(true).create_new(true).open(&path)?;
    fs::remove_file(path)?;
    Ok(file)
}
