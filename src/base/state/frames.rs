//! Records in a file that is only added to: a length, its checksum, the record's checksum, and the record.

use serde::Serialize;
use serde::de::DeserializeOwned;

pub const HEADER: usize = 12;

#[derive(Debug, PartialEq)]
pub enum Fault {
    /// The bytes end in the middle of a record, as after a kill or on a full disk.
    Torn,
    Damaged,
}

pub fn encode(record: &impl Serialize) -> std::io::Result<Vec<u8>> {
    let mut bytes = postcard::to_stdvec(&([0_u8; HEADER], record)).map_err(std::io::Error::other)?;
    let length = u32::try_from(bytes.len() - HEADER).map_err(std::io::Error::other)?.to_le_bytes();
    let sums = [crc32fast::hash(&length), crc32fast::hash(&bytes[HEADER..])].map(u32::to_le_bytes);
    bytes[..HEADER].copy_from_slice([length, sums[0], sums[1]].as_flattened());
    Ok(bytes)
}

/// That of the first record, with its header.
pub fn length(bytes: &[u8]) -> Result<usize, Fault> {
    match bytes.as_chunks().0 {
        [length, sum, _, ..] if crc32fast::hash(length).to_le_bytes() == *sum => {
            Ok(HEADER + u32::from_le_bytes(*length) as usize)
        }
        // A power cut can leave a file's new end empty.
        [_, _, _, ..] if bytes.iter().any(|&byte| byte != 0) => Err(Fault::Damaged),
        _ => Err(Fault::Torn),
    }
}

/// The first record, and what follows it.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, &[u8]), Fault> {
    let (frame, rest) = bytes.split_at_checked(length(bytes)?).ok_or(Fault::Torn)?;
    if crc32fast::hash(&frame[HEADER..]).to_le_bytes() != frame[8..HEADER] {
        return Err(Fault::Damaged);
    }
    Ok((postcard::from_bytes(&frame[HEADER..]).map_err(|_| Fault::Damaged)?, rest))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_cut_is_never_taken_for_damage_nor_damage_for_a_cut(record: Vec<String>, at: prop::sample::Index, bit in 0..8_u8) {
            let mut bytes = encode(&record).unwrap();
            let at = at.index(bytes.len());
            prop_assert_eq!(decode(&bytes), Ok((record, &[][..])));
            prop_assert_eq!(decode::<Vec<String>>(&bytes[..at]), Err(Fault::Torn));
            bytes[at] ^= 1 << bit;
            prop_assert_eq!(decode::<Vec<String>>(&bytes), Err(Fault::Damaged));
        }
    }
}
