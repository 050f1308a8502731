//! The bytes of one reftable, as git's `Documentation/technical/reftable` describes them. Its indexes are not needed.

use std::io::Read;

use flate2::bufread::ZlibDecoder;
use gix::ObjectId;
use gix::bstr::BString;

use crate::boundary::git::refs::target::Target;

/// After its copy of the header, the footer has five positions and a checksum.
const FOOTER_TAIL_BYTES: usize = 44;
pub(super) const REF_BLOCK: u8 = b'r';
pub(super) const LOG_BLOCK: u8 = b'g';
const MAX_KEY_BYTES: usize = 4096;

/// Git may be able to read the table, but this decoder cannot.
pub(super) struct UnknownForm;

pub(super) struct Table<'a> {
    /// The whole file but for its footer. The first block includes the header.
    blocks: &'a [u8],
    header_bytes: usize,
    /// What ref blocks are padded to, if they are.
    block_size: usize,
    id_bytes: usize,
    /// Where the first log block starts, if there is one. The first ref block always starts at 0.
    pub(super) log_start: usize,
    /// The number of the last update that it holds.
    pub(super) last_update: u64,
}

pub(super) struct Block {
    records: Vec<u8>,
    id_bytes: usize,
    /// Where the following block starts.
    pub(super) next: usize,
}

/// A value of None takes away what an older table has under that key.
pub(super) struct Record<T> {
    pub(super) key: BString,
    pub(super) value: Option<T>,
}

/// One entry of a reflog.
pub(super) struct LogEntry {
    /// What the ref was set to.
    pub(super) new: ObjectId,
    /// All of it, as a table holds it.
    pub(super) bytes: Vec<u8>,
}

impl<'a> Table<'a> {
    /// None if the header or the footer is missing, so that git would not take it for a table either.
    pub(super) fn open(file: &'a [u8]) -> Result<Option<Self>, UnknownForm> {
        let header_bytes = match file {
            [b'R', b'E', b'F', b'T', 1, ..] => 24,
            [b'R', b'E', b'F', b'T', 2, ..] => 28,
            [b'R', b'E', b'F', b'T', _, ..] => return Err(UnknownForm),
            _ => return Ok(None),
        };
        let Some(footer_start) = file.len().checked_sub(header_bytes + FOOTER_TAIL_BYTES) else { return Ok(None) };
        let (blocks, footer) = file.split_at(footer_start);
        let header = &file[..header_bytes];
        let Some(positions) = footer.strip_prefix(header) else { return Ok(None) };
        let id_bytes = match &header[24..] {
            b"" | b"sha1" => 20,
            b"s256" => 32,
            _ => return Err(UnknownForm),
        };
        let block_size = big_endian(&header[5..8]);
        let log_start = big_endian(&positions[24..32]);
        let last_update = big_endian(&header[16..24]) as u64;
        Ok(Some(Self { blocks, header_bytes, block_size, id_bytes, log_start, last_update }))
    }

    /// The ref block at `start`. None if the ref blocks end there.
    pub(super) fn ref_block(&self, start: usize) -> Result<Option<Block>, UnknownForm> {
        let Some(header) = self.block_header(start, REF_BLOCK) else { return Ok(None) };
        let end = start + header.length;
        let body = self.blocks.get(header.body_start..end).ok_or(UnknownForm)?;
        let is_padded = header.length < self.block_size && self.blocks.get(end) == Some(&0);
        let next = if is_padded { start + self.block_size } else { end };
        self.block(body, next).map(Some)
    }

    /// The log block at `start`, whose body is compressed. None if the log blocks end there.
    pub(super) fn log_block(&self, start: usize) -> Result<Option<Block>, UnknownForm> {
        let Some(header) = self.block_header(start, LOG_BLOCK) else { return Ok(None) };
        let mut decoder = ZlibDecoder::new(&self.blocks[header.body_start..]);
        let mut body = Vec::new();
        (&mut decoder).take(header.length as u64).read_to_end(&mut body).map_err(|_| UnknownForm)?;
        self.block(&body, header.body_start + decoder.total_in() as usize).map(Some)
    }

    /// None unless a block of this type is at `start`.
    fn block_header(&self, start: usize, wanted_type: u8) -> Option<BlockHeader> {
        let place = if start == 0 { self.header_bytes } else { start };
        let [block_type, length @ ..] = self.blocks.get(place..)?.first_chunk::<4>()?;
        (*block_type == wanted_type).then(|| BlockHeader { length: big_endian(length), body_start: place + 4 })
    }

    /// A block's body is its records, three bytes for each restart point, and the count of those.
    fn block(&self, body: &[u8], next: usize) -> Result<Block, UnknownForm> {
        let (rest, restart_count) = body.split_last_chunk::<2>().ok_or(UnknownForm)?;
        let length = rest.len().checked_sub(3 * big_endian(restart_count)).ok_or(UnknownForm)?;
        Ok(Block { records: rest[..length].to_vec(), id_bytes: self.id_bytes, next })
    }
}

struct BlockHeader {
    /// From the block's start, and before compression.
    length: usize,
    body_start: usize,
}

impl Block {
    pub(super) fn size(&self) -> usize {
        self.records.len()
    }

    /// For a ref block. The keys are the refs' names.
    pub(super) fn refs(&self) -> impl Iterator<Item = Result<Record<Target>, UnknownForm>> {
        self.records(|input, value_type| {
            let _update_index = input.varint()?;
            Some(match value_type {
                0 => None,
                1 => Some(Target::Object(input.id()?)),
                2 => {
                    let tag = input.id()?;
                    let _commit = input.id()?;
                    Some(Target::Object(tag))
                }
                3 => Some(Target::Symbolic(input.text()?.into())),
                _ => return None,
            })
        })
    }

    /// For a log block: what refs were set to. A key is a ref's name, a zero, and a number that falls with time.
    pub(super) fn log_entries(&self) -> impl Iterator<Item = Result<Record<LogEntry>, UnknownForm>> {
        self.records(|input, value_type| match value_type {
            0 => Some(None),
            1 => {
                let start = input.rest;
                let _old = input.id()?;
                let new = input.id()?;
                let _name = input.text()?;
                let _email = input.text()?;
                let _time = input.varint()?;
                let _zone = input.bytes(2)?;
                let _message = input.text()?;
                Some(Some(LogEntry { new, bytes: start[..start.len() - input.rest.len()].to_vec() }))
            }
            _ => None,
        })
    }

    /// `read_value` returns None for a value that it cannot read, and `Some(None)` for a deletion.
    fn records<T>(
        &self,
        read_value: impl Fn(&mut Input<'_>, usize) -> Option<Option<T>>,
    ) -> impl Iterator<Item = Result<Record<T>, UnknownForm>> {
        let mut input = Input { rest: &self.records, id_bytes: self.id_bytes };
        let mut key = BString::default();
        std::iter::from_fn(move || {
            if input.rest.is_empty() {
                return None;
            }
            let value = input.key(&mut key).and_then(|value_type| read_value(&mut input, value_type));
            Some(value.map(|value| Record { key: key.clone(), value }).ok_or(UnknownForm))
        })
    }
}

/// What is left of a block's records. Each method takes one field off it.
struct Input<'a> {
    rest: &'a [u8],
    id_bytes: usize,
}

impl<'a> Input<'a> {
    /// Turns the last record's `key` into the next one's, which begins with a part of it. Returns the value's type.
    fn key(&mut self, key: &mut BString) -> Option<usize> {
        let shared_length = self.varint()?;
        let length_and_type = self.varint()?;
        let suffix = self.bytes(length_and_type >> 3)?;
        if shared_length > key.len() || shared_length + suffix.len() > MAX_KEY_BYTES {
            return None;
        }
        key.truncate(shared_length);
        key.extend_from_slice(suffix);
        Some(length_and_type & 7)
    }

    fn bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..length)
    }

    fn id(&mut self) -> Option<ObjectId> {
        ObjectId::try_from(self.bytes(self.id_bytes)?).ok()
    }

    fn text(&mut self) -> Option<&'a [u8]> {
        let length = self.varint()?;
        self.bytes(length)
    }

    fn varint(&mut self) -> Option<usize> {
        let mut value = 0_usize;
        loop {
            let byte = *self.rest.split_off_first()?;
            value = value.checked_add(usize::from(byte & 0x7f))?;
            if byte & 0x80 == 0 {
                return Some(value);
            }
            value = value.checked_add(1)?.checked_mul(128)?;
        }
    }
}

fn big_endian(bytes: &[u8]) -> usize {
    bytes.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte))
}
