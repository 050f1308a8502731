//! Writing one small reftable: a block of refs, perhaps a block of reflog entries, and no index.

use std::collections::BTreeMap;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::ZlibEncoder;
use gix::hash::Kind;

use super::table::{LOG_BLOCK, REF_BLOCK};
use crate::boundary::git::refs::target::Target;

/// A block's length has three bytes.
const MAX_BLOCK_BYTES: usize = (1 << 24) - 1;
const BLOCK_HEADER_BYTES: usize = 4;

/// A table for the top of a stack. A value of None takes away what older tables have under that key.
pub struct NewTable {
    pub hash: Kind,
    /// Higher than that of any table below it.
    pub update: u64,
    /// By name. There must be at least one.
    pub refs: BTreeMap<String, Option<Target>>,
    pub log_records: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
}

impl NewTable {
    /// `unique` tells it from another writer's table for the same update.
    pub fn file_name(&self, unique: u32) -> String {
        format!("0x{0:012x}-0x{0:012x}-{unique:08x}.ref", self.update)
    }

    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let header = self.header();
        let mut file = header.clone();
        // The first block counts the file's header as its own.
        file.extend(block(REF_BLOCK, &self.ref_records(), header.len())?);
        let mut log_start = 0;
        if !self.log_records.is_empty() {
            log_start = file.len() as u64;
            let plain = block(LOG_BLOCK, &self.encoded_log_records(), 0)?;
            let (block_header, body) = plain.split_at(BLOCK_HEADER_BYTES);
            file.extend(block_header);
            let mut encoder = ZlibEncoder::new(&mut file, Compression::default());
            encoder.write_all(body)?;
            encoder.finish()?;
        }
        let mut footer = header;
        // Of the ref index, the objects, their index, the logs and their index.
        for position in [0, 0, 0, log_start, 0] {
            footer.extend(position.to_be_bytes());
        }
        let mut checksum = flate2::Crc::new();
        checksum.update(&footer);
        file.extend(footer);
        file.extend(checksum.sum().to_be_bytes());
        Ok(file)
    }

    fn header(&self) -> Vec<u8> {
        let is_sha1 = self.hash == Kind::Sha1;
        let mut header = b"REFT".to_vec();
        header.push(if is_sha1 { 1 } else { 2 });
        // Blocks are not padded.
        header.extend([0; 3]);
        header.extend(self.update.to_be_bytes());
        header.extend(self.update.to_be_bytes());
        if !is_sha1 {
            header.extend(b"s256");
        }
        header
    }

    fn ref_records(&self) -> Vec<u8> {
        let mut records = Vec::new();
        for (name, target) in &self.refs {
            let value_type = match target {
                None => 0,
                Some(Target::Object(_)) => 1,
                Some(Target::Symbolic(_)) => 3,
            };
            push_key(&mut records, name.as_bytes(), value_type);
            // Its update, counted from the table's first.
            push_varint(&mut records, 0);
            match target {
                None => {}
                Some(Target::Object(id)) => records.extend(id.as_slice()),
                Some(Target::Symbolic(other)) => {
                    push_varint(&mut records, other.len());
                    records.extend(other.iter());
                }
            }
        }
        records
    }

    fn encoded_log_records(&self) -> Vec<u8> {
        let mut records = Vec::new();
        for (key, entry) in &self.log_records {
            push_key(&mut records, key, usize::from(entry.is_some()));
            records.extend(entry.iter().flatten());
        }
        records
    }
}

/// A block with one restart point. `offset` bytes before it count as part of it.
fn block(block_type: u8, records: &[u8], offset: usize) -> io::Result<Vec<u8>> {
    let three_bytes = |number: usize| (number as u32).to_be_bytes()[1..].to_vec();
    let first_record = offset + BLOCK_HEADER_BYTES;
    let restarts = [three_bytes(first_record), vec![0, 1]].concat();
    let length = first_record + records.len() + restarts.len();
    if length > MAX_BLOCK_BYTES {
        return Err(io::Error::other("the refs are over the limit of 16 MiB for one table"));
    }
    Ok([&[block_type], &three_bytes(length)[..], records, &restarts].concat())
}

/// No key shares its start with the one before.
fn push_key(records: &mut Vec<u8>, key: &[u8], value_type: usize) {
    push_varint(records, 0);
    push_varint(records, key.len() << 3 | value_type);
    records.extend(key);
}

fn push_varint(bytes: &mut Vec<u8>, mut value: usize) {
    let mut reversed = vec![(value & 0x7f) as u8];
    while value >= 0x80 {
        value = (value >> 7) - 1;
        reversed.push(0x80 | (value & 0x7f) as u8);
    }
    bytes.extend(reversed.iter().rev());
}

#[cfg(test)]
mod tests {
    use gix::ObjectId;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::Stack;
    use super::*;

    fn target() -> impl Strategy<Value = Option<Target>> {
        prop_oneof![
            Just(None),
            any::<[u8; 20]>().prop_map(|id| Some(Target::Object(ObjectId::from(id)))),
            "[a-z/]{1,200}".prop_map(|name| Some(Target::Symbolic(name.into()))),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_table_reads_as_it_was_written(refs in prop::collection::btree_map("[a-z/]{1,300}", target(), 1..9), update: u32) {
            let table = NewTable { hash: Kind::Sha1, update: update.into(), refs, log_records: BTreeMap::new() };
            let mut stack = Stack::default();
            stack.add(&table.encode().unwrap()).unwrap();
            let expected = table.refs.into_iter().filter_map(|(name, target)| Some((name.into(), target?)));
            prop_assert_eq!(stack.refs, expected.collect());
            prop_assert_eq!(stack.last_update, table.update);
        }
    }
}
