//! A WebSocket to a secret's host, after its handshake. The server's messages are scrubbed like any reply.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::Stream;
use super::scrub::Scrubber;

pub(super) const FINAL: u8 = 0x80;
const EXTENSIONS: u8 = 0x70;
pub(super) const CONTROL: u8 = 0x08;
/// The opcode of each frame of a message but the first.
const CONTINUATION: u8 = 0;
const MASKED: u8 = 0x80;
const MAX_CONTROL: u64 = 125;
/// A longer frame is passed on as several.
const MAX_PIECE: u64 = 64 << 10;

/// Relays both ways until the server has ended.
pub(super) async fn relay(client: impl Stream, server: impl Stream, scrubber: &Scrubber) {
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let (from_server, mut to_server) = tokio::io::split(server);
    let copy_to_server = async {
        tokio::io::copy(&mut from_client, &mut to_server).await?;
        to_server.shutdown().await?;
        std::future::pending::<io::Result<()>>().await
    };
    let ended = tokio::select! {
        ended = copy_to_server => ended,
        ended = copy_to_client(from_server, &mut to_client, scrubber) => ended,
    };
    tracing::trace!(?ended, "a WebSocket has ended");
    let _ = to_client.shutdown().await;
}

/// Copies the server's frames to the client, scrubbed.
pub(super) async fn copy_to_client(
    mut server: impl AsyncRead + Unpin,
    client: &mut (impl AsyncWrite + Unpin),
    scrubber: &Scrubber,
) -> io::Result<()> {
    let mut held = Vec::new();
    loop {
        let [start, short_length] = server.read_u16().await?.to_be_bytes();
        if short_length & MASKED != 0 || start & EXTENSIONS != 0 {
            return Err(io::Error::other("a frame cannot be checked"));
        }
        let mut remaining = match short_length {
            126 => server.read_u16().await?.into(),
            127 => server.read_u64().await?,
            length => length.into(),
        };
        let mut opcode = start & !FINAL;
        if opcode & CONTROL != 0 && remaining > MAX_CONTROL {
            return Err(io::Error::other("a control frame is too long"));
        }
        loop {
            let mut piece = vec![0; remaining.min(MAX_PIECE) as usize];
            remaining -= server.read_exact(&mut piece).await? as u64;
            let is_last = remaining == 0 && start & FINAL != 0;
            let data = if opcode & CONTROL != 0 {
                scrubber.scrub_all(&piece)
            } else if is_last {
                scrubber.scrub_all(&[std::mem::take(&mut held), piece].concat())
            } else {
                scrubber.push(&mut held, piece.into()).into()
            };
            let first_byte = if is_last { opcode | FINAL } else { opcode };
            client.write_all(&frame(first_byte, &data)).await?;
            opcode = CONTINUATION;
            if remaining == 0 {
                break;
            }
        }
        client.flush().await?;
    }
}

fn frame(start: u8, data: &[u8]) -> Vec<u8> {
    let length = match data.len() {
        length @ ..126 => vec![length as u8],
        length @ ..65_536 => [&[126][..], &(length as u16).to_be_bytes()].concat(),
        length => [&[127][..], &(length as u64).to_be_bytes()].concat(),
    };
    [&[start][..], &length, data].concat()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::scrub::forms;
    use super::*;

    fn relayed(sent: &[u8]) -> Vec<u8> {
        let (scrubber, mut got) = (Scrubber::new(forms(b"the-secret", b"XXXXXXXXXX")).unwrap(), Vec::new());
        futures::executor::block_on(copy_to_client(sent, &mut got, &scrubber)).unwrap_err();
        got
    }

    #[test]
    fn a_secret_is_found_across_frames_and_a_ping() {
        let sent = [frame(1, b"a the-se"), frame(FINAL | 9, b"the-secret"), frame(FINAL, b"cret")].concat();
        assert_eq!(
            relayed(&sent),
            [frame(1, b"a "), frame(FINAL | 9, b"XXXXXXXXXX"), frame(FINAL, b"XXXXXXXXXX")].concat()
        );
        assert_eq!(relayed(&frame(FINAL | 0x41, b"compressed")), b"");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_bytes_let_the_secret_through(start in prop::collection::vec(prop::sample::select(&[0, 1, 2, 9, 10, 12, 126, 127, 129, 137][..]), 0..12)) {
            // Too little follows for the `t` to pass as a frame's length, which is no part of a message.
            prop_assert!(!relayed(&[&start[..], b"the-secret", &[b' '; 100]].concat()).windows(10).any(|it| it == b"the-secret"));
        }
    }
}
