//! The user's ssh agent, as far as commands may use it: to list its keys, and to sign.

use std::io;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::Stream;

const FAILURE: u8 = 5;
const LIST: u8 = 11;
const SIGN: u8 = 13;
/// OpenSSH's own limit.
const MAX_MESSAGE: usize = 256 << 10;

/// `on_signing` gets the fingerprint of each key that a signature is asked of.
pub async fn serve(mut client: impl Stream, agent: &Path, on_signing: impl Fn(String)) -> io::Result<()> {
    let mut agent = cofferdam_os::socket::connect(agent).await?;
    loop {
        let request = read_message(&mut client).await?;
        let reply = match &request[4..] {
            [LIST] => forward(&mut agent, &request).await?,
            [SIGN, rest @ ..] if let Some(key) = first_field(rest) => {
                on_signing(format!("SHA256:{}", BASE64_STANDARD_NO_PAD.encode(Sha256::digest(key))));
                forward(&mut agent, &request).await?
            }
            _ => vec![0, 0, 0, 1, FAILURE],
        };
        client.write_all(&reply).await?;
    }
}

async fn forward(agent: &mut impl Stream, request: &[u8]) -> io::Result<Vec<u8>> {
    agent.write_all(request).await?;
    read_message(agent).await
}

/// Reads one message, and returns it with its length prefix.
async fn read_message(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let length = stream.read_u32().await?;
    if length as usize > MAX_MESSAGE {
        return Err(io::Error::other("a message is over the limit of 256 KiB"));
    }
    let mut message = [&length.to_be_bytes()[..], &vec![0; length as usize]].concat();
    stream.read_exact(&mut message[4..]).await?;
    Ok(message)
}

fn first_field(fields: &[u8]) -> Option<&[u8]> {
    let (length, rest) = fields.split_first_chunk()?;
    rest.get(..u32::from_be_bytes(*length) as usize)
}
