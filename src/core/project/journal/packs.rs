//! Files' contents, one after another in `packs/N`, and the file `index-N` that says where each is.
//!
//! A large content is cut into chunks, and stored as the list of their ids. So a new version takes room only for the
//! chunks that have changed.

use std::collections::HashMap;
use std::path::PathBuf;

use cofferdam_base::error::{Error, ErrorKind, Result};
use fastcdc::v2020::FastCDC;
use gix::objs::Kind::Blob;

use super::history::{read_part, write_after};
use super::model::{ContentId, Head};
use super::place::Place;
use crate::state;

/// An id, a pack, a length and an offset.
const ROW: usize = 36;
/// A trim copies or deletes whole packs.
const MAX_PACK: u64 = 16 << 20;
const MAX_UNWRITTEN: usize = 1 << 20;
/// The least size of a content that is cut into chunks.
pub(super) const LARGE: usize = 128 << 10;
const MIN_CHUNK: usize = 8 << 10;
const USUAL_CHUNK: usize = 32 << 10;
const MAX_CHUNK: usize = LARGE / 2;
/// In a row's offset.
const LIST_FLAG: u64 = 1 << 63;
/// In place of a pack, for a content that a trim has given up.
const NO_PACK: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub(super) struct Row {
    pub(super) pack: u32,
    pub(super) length: u32,
    offset: u64,
}

impl Row {
    pub(super) const GIVEN_UP: Self = Self { pack: NO_PACK, length: 0, offset: 0 };

    pub(super) fn is_given_up(self) -> bool {
        self.pack == NO_PACK
    }

    fn is_list(self) -> bool {
        self.offset & LIST_FLAG != 0
    }

    pub(super) fn is_large(self) -> bool {
        self.is_list() || self.is_given_up() || self.length as usize >= LARGE
    }
}

#[derive(Default)]
pub(super) struct Packs {
    pub(super) rows: HashMap<ContentId, Row>,
    /// Which index that is, and how much of it.
    read: (u64, u64),
    /// The end of the pack that is being filled, and of the index.
    unwritten: (Vec<u8>, Vec<u8>),
}

/// A content, a chunk, or a list of chunks.
struct Record<'a> {
    id: ContentId,
    bytes: &'a [u8],
    flags: u64,
}

fn read_record(place: &Place, row: Row) -> Result<Vec<u8>> {
    let start = row.offset & !LIST_FLAG;
    read_part(place, &folder(place).join(row.pack.to_string()), start, start + u64::from(row.length))
}

pub(super) fn id_of(content: &[u8]) -> Result<ContentId> {
    let id = gix::objs::compute_hash(gix::hash::Kind::Sha1, Blob, content).ok();
    id.and_then(|id| id.as_slice().try_into().ok())
        .ok_or_else(|| Error::new(ErrorKind::Io, "its content is part of an attack on SHA-1"))
}

pub(super) fn index_path(place: &Place, head: &Head) -> PathBuf {
    place.folder.join(format!("index-{}", head.generation))
}

pub(super) fn folder(place: &Place) -> PathBuf {
    place.folder.join("packs")
}

impl Packs {
    /// An empty index for a new generation.
    pub(super) fn start(head: &mut Head) -> Self {
        head.index_length = 0;
        Self { read: (head.generation, 0), ..Self::default() }
    }

    /// Reads what others have added to the index. All else needs this first.
    pub(super) fn catch_up(&mut self, place: &Place, head: &Head) -> Result<()> {
        if self.read.0 != head.generation {
            *self = Self { read: (head.generation, 0), ..Self::default() };
        }
        for row in read_part(place, &index_path(place, head), self.read.1, head.index_length)?.as_chunks::<ROW>().0 {
            let number =
                |from: usize, to: usize| row[from..to].iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
            let found = Row { pack: number(20, 24) as u32, length: number(24, 28) as u32, offset: number(28, ROW) };
            self.rows.insert(std::array::from_fn(|at| row[at]), found);
        }
        self.read.1 = head.index_length;
        Ok(())
    }

    pub(super) fn has(&self, id: &ContentId) -> bool {
        self.rows.get(id).is_some_and(|row| !row.is_given_up())
    }

    pub(super) fn add(&mut self, place: &Place, head: &mut Head, id: ContentId, content: &[u8]) -> Result<()> {
        if content.len() < LARGE {
            return self.append(place, head, Record { id, bytes: content, flags: 0 });
        }
        let mut list = Vec::new();
        for chunk in FastCDC::new(content, MIN_CHUNK, USUAL_CHUNK, MAX_CHUNK) {
            let bytes = &content[chunk.offset..chunk.offset + chunk.length];
            let chunk_id = id_of(bytes)?;
            if !self.has(&chunk_id) {
                self.append(place, head, Record { id: chunk_id, bytes, flags: 0 })?;
            }
            list.extend(chunk_id);
        }
        self.append(place, head, Record { id, bytes: &list, flags: LIST_FLAG })
    }

    /// Copies the record of `id` from where `row` says it is.
    pub(super) fn copy(&mut self, place: &Place, head: &mut Head, id: ContentId, row: Row) -> Result<()> {
        self.append(place, head, Record { id, bytes: &read_record(place, row)?, flags: row.offset & LIST_FLAG })
    }

    fn append(&mut self, place: &Place, head: &mut Head, record: Record<'_>) -> Result<()> {
        let Record { id, bytes: content, flags } = record;
        if head.pack.1 >= MAX_PACK {
            self.flush(place, head)?;
            head.pack = (head.pack.0 + 1, 0);
        }
        let row = Row { pack: head.pack.0, length: content.len() as u32, offset: head.pack.1 | flags };
        self.unwritten.0.extend_from_slice(content);
        head.pack.1 += content.len() as u64;
        head.used += (content.len() + ROW) as u64;
        self.add_row(id, row);
        if self.unwritten.0.len() > MAX_UNWRITTEN { self.flush(place, head) } else { Ok(()) }
    }

    pub(super) fn add_row(&mut self, id: ContentId, row: Row) {
        let numbers = [&row.pack.to_le_bytes()[..], &row.length.to_le_bytes(), &row.offset.to_le_bytes()];
        self.unwritten.1.extend(id.iter().chain(numbers.into_iter().flatten()));
        self.rows.insert(id, row);
    }

    pub(super) fn flush(&mut self, place: &Place, head: &mut Head) -> Result<()> {
        let (contents, rows) = std::mem::take(&mut self.unwritten);
        if rows.is_empty() {
            return Ok(());
        }
        let from = head.pack.1 - contents.len() as u64;
        if from == 0 {
            state::private_folder(&folder(place))?;
        }
        write_after(place, &folder(place).join(head.pack.0.to_string()), from, &contents)?;
        write_after(place, &index_path(place, head), head.index_length, &rows)?;
        head.index_length += rows.len() as u64;
        self.read.1 = head.index_length;
        Ok(())
    }

    /// The chunks of a content that has been flushed. Empty if it is stored whole, or not at all.
    pub(super) fn chunks_of(&self, place: &Place, id: &ContentId) -> Result<Vec<ContentId>> {
        match self.rows.get(id) {
            Some(&row) if row.is_list() => Ok(read_record(place, row)?.as_chunks().0.to_vec()),
            Some(_) | None => Ok(Vec::new()),
        }
    }

    /// What has been flushed, unchecked. None if it, or a chunk of it, is missing.
    pub(super) fn read(&self, place: &Place, id: &ContentId) -> Result<Option<Vec<u8>>> {
        let row_of = |id| self.rows.get(id).copied().filter(|row| !row.is_given_up());
        let Some(row) = row_of(id) else { return Ok(None) };
        if !row.is_list() {
            return read_record(place, row).map(Some);
        }
        let chunks = self.chunks_of(place, id)?;
        let mut content = Vec::new();
        for chunk in &chunks {
            let Some(row) = row_of(chunk) else { return Ok(None) };
            content.extend(read_record(place, row)?);
        }
        Ok(Some(content))
    }
}
