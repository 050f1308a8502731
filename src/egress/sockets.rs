//! Connecting, and copying between two connections.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use cofferdam_protocol::CHUNK;
use futures::StreamExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

/// How long one address of a name is tried before the next is tried as well.
const HEAD_START: Duration = Duration::from_millis(250);

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

/// Connects to whichever of `addresses` answers first.
pub async fn connect(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let attempt = async |turn: u32, address: SocketAddr| {
        if turn > 0 && !address.ip().is_loopback() {
            tokio::time::sleep(HEAD_START * turn).await;
        }
        TcpStream::connect(address).await
    };
    let mut attempts = futures::stream::FuturesUnordered::new();
    for (turn, &address) in addresses.iter().enumerate() {
        attempts.push(attempt(turn as u32, address));
    }
    let mut failure = io::Error::new(io::ErrorKind::NotFound, "it has no address");
    while let Some(result) = attempts.next().await {
        match result {
            Ok(stream) => {
                stream.set_nodelay(true)?;
                return Ok(stream);
            }
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

/// Copies both ways until both have ended.
pub async fn splice(mut one: impl Stream, mut other: impl Stream) {
    let _ = tokio::io::copy_bidirectional_with_sizes(&mut one, &mut other, CHUNK, CHUNK).await;
}
