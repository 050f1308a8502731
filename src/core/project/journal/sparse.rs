//! Storing a file with holes as its size and its blocks that are not all zeros. Equal files get equal encodings.

use std::fs::File;
use std::io;

use cofferdam_os::holes;
use cofferdam_os::portable::FileExt;

/// A shorter file is stored whole.
pub(super) const MIN_SIZE: u64 = 64 << 10;
const BLOCK: usize = 4096;
const READ_SIZE: u64 = 1 << 20;

/// The size, and then each block after its offset. None if more than `max_data` bytes would have to be read.
pub(super) fn encode(file: &File, size: u64, max_data: u64) -> io::Result<Option<Vec<u8>>> {
    let mut encoded = size.to_le_bytes().to_vec();
    let mut position = 0;
    let mut bytes_read = 0;
    while position < size
        && let Some(data) = holes::next_data(file, position)?
        && data.start < size
    {
        let start = data.start - data.start % BLOCK as u64;
        position = data.end.next_multiple_of(BLOCK as u64).min(start + READ_SIZE).min(size);
        bytes_read += position - start;
        if bytes_read > max_data {
            return Ok(None);
        }
        let mut bytes = vec![0; (position - start) as usize];
        file.read_exact_at(&mut bytes, start)?;
        for (block, offset) in bytes.chunks(BLOCK).zip((start..).step_by(BLOCK)) {
            if block.iter().any(|&byte| byte != 0) {
                encoded.extend(offset.to_le_bytes());
                encoded.extend(block);
            }
        }
    }
    Ok(Some(encoded))
}

/// Fills the empty `file`.
pub(super) fn decode_into(encoded: &[u8], file: &File) -> io::Result<()> {
    let (size, blocks) = encoded.split_first_chunk().ok_or(io::ErrorKind::InvalidData)?;
    for record in blocks.chunks(size_of::<u64>() + BLOCK) {
        let (offset, block) = record.split_first_chunk().ok_or(io::ErrorKind::InvalidData)?;
        file.write_all_at(block, u64::from_le_bytes(*offset))?;
    }
    file.set_len(u64::from_le_bytes(*size))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 32, failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_file_comes_back_with_the_same_bytes_and_encoding(
            writes in prop::collection::vec((0..3_000_000_u64, 1..9_000_usize, 0..2_u8), 0..6),
            size in 0..3_000_000_u64,
        ) {
            let [original, copy] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
            for (offset, length, byte) in writes {
                original.as_file().write_all_at(&vec![byte; length], offset).unwrap();
            }
            original.as_file().set_len(size).unwrap();
            let encoded = encode(original.as_file(), size, u64::MAX).unwrap().unwrap();
            decode_into(&encoded, copy.as_file()).unwrap();
            prop_assert!(std::fs::read(&original).unwrap() == std::fs::read(&copy).unwrap());
            prop_assert!(encode(copy.as_file(), size, u64::MAX).unwrap() == Some(encoded));
        }
    }
}
