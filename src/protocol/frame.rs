//! Frames: a 12-byte header (magic, kind, channel, length), then raw bytes or one postcard message.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{CHUNK, Pipe};

pub const HEADER: usize = 12;
/// Above the kernel's usual limit on a command's arguments and environment together.
pub const MAX_MESSAGE: usize = 4 << 20;
/// For the messages that list a boundary's paths. Only the host sends those, and only the guest accepts this size.
pub const MAX_SETUP: usize = 128 << 20;
/// Lets stray output be told from a frame at once, instead of being awaited as a long one.
const MAGIC: [u8; 3] = [0xC0, 0xFF, 0xDA];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub channel: u32,
    /// The pipe that the bytes belong to; none for a message.
    pub pipe: Option<Pipe>,
    pub length: usize,
}

impl Header {
    pub fn encode(self) -> [u8; HEADER] {
        let mut bytes = [0; HEADER];
        bytes[..3].copy_from_slice(&MAGIC);
        bytes[3] = self.pipe.map_or(0, |pipe| pipe as u8 + 1);
        bytes[4..8].copy_from_slice(&self.channel.to_le_bytes());
        bytes[8..].copy_from_slice(&(self.length as u32).to_le_bytes());
        bytes
    }

    /// Reads the header at the start of `bytes`, or `None` if more bytes are needed.
    pub fn decode(bytes: &[u8]) -> io::Result<Option<Self>> {
        Self::decode_within(bytes, MAX_MESSAGE)
    }

    /// As [`Self::decode`], for the guest, which trusts the host.
    pub fn decode_from_host(bytes: &[u8]) -> io::Result<Option<Self>> {
        Self::decode_within(bytes, MAX_SETUP)
    }

    fn decode_within(bytes: &[u8], max_message: usize) -> io::Result<Option<Self>> {
        if bytes.iter().zip(MAGIC).any(|(&found, expected)| found != expected) {
            return Err(invalid("bytes that are not a message"));
        }
        let Some(&[_, _, _, kind, c0, c1, c2, c3, l0, l1, l2, l3]) = bytes.first_chunk::<HEADER>() else {
            return Ok(None);
        };
        let pipe = match kind {
            0 => None,
            1 => Some(Pipe::In),
            2 => Some(Pipe::Out),
            3 => Some(Pipe::Err),
            _ => return Err(invalid("a message of an unknown kind")),
        };
        let length = u32::from_le_bytes([l0, l1, l2, l3]) as usize;
        if length == 0 || length > pipe.map_or(max_message, |_| CHUNK) {
            return Err(invalid("a message that is empty or over the size limit"));
        }
        Ok(Some(Self { channel: u32::from_le_bytes([c0, c1, c2, c3]), pipe, length }))
    }
}

/// A whole frame that holds `message`.
pub fn encode_message(channel: u32, message: &impl Serialize) -> io::Result<Vec<u8>> {
    encode_within(channel, message, MAX_MESSAGE)
}

/// As [`encode_message`], for a message to the guest that lists a boundary's paths.
pub fn encode_setup(channel: u32, message: &impl Serialize) -> io::Result<Vec<u8>> {
    encode_within(channel, message, MAX_SETUP)
}

fn encode_within(channel: u32, message: &impl Serialize, limit: usize) -> io::Result<Vec<u8>> {
    let mut frame = postcard::to_extend(message, vec![0; HEADER]).map_err(io::Error::other)?;
    let length = frame.len() - HEADER;
    if length > limit {
        return Err(invalid(&format!("a message over the limit of {} MiB", limit >> 20)));
    }
    frame[..HEADER].copy_from_slice(&Header { channel, pipe: None, length }.encode());
    Ok(frame)
}

pub fn decode_message<M: DeserializeOwned>(body: &[u8]) -> io::Result<M> {
    postcard::from_bytes(body).map_err(|_| invalid("a malformed message"))
}

fn invalid(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::ToHost;
    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn headers_round_trip(channel: u32, kind in 0..4usize, length in 1..=CHUNK) {
            let pipe = [None, Some(Pipe::In), Some(Pipe::Out), Some(Pipe::Err)][kind];
            let header = Header { channel, pipe, length };
            prop_assert_eq!(Header::decode(&header.encode()).unwrap(), Some(header));
            prop_assert_eq!(Header::decode(&header.encode()[..HEADER - 1]).unwrap(), None);
        }

        #[test]
        fn no_accepted_header_is_over_the_limit(rest: [u8; 9]) {
            if let Ok(Some(header)) = Header::decode(&[&MAGIC[..], &rest].concat()) {
                prop_assert!(header.length <= MAX_MESSAGE);
            }
        }

        #[test]
        fn whatever_decodes_encodes_again(body: Vec<u8>) {
            if let Ok(message) = decode_message::<ToHost>(&body) {
                let frame = encode_message(1, &message).unwrap();
                prop_assert_eq!(decode_message::<ToHost>(&frame[HEADER..]).unwrap(), message);
            }
        }
    }

    #[test]
    fn stray_text_is_refused_at_its_first_byte() {
        assert!(Header::decode(b"h").is_err());
    }

    #[test]
    fn paths_need_not_be_text() {
        use cofferdam_os::portable::OsStrExt;
        let message = ToHost::Uncovered(std::ffi::OsStr::from_bytes(b"/a\xff").into());
        let frame = encode_message(0, &message).unwrap();
        assert_eq!(decode_message::<ToHost>(&frame[HEADER..]).unwrap(), message);
    }
}
