//! The one `exec` into a pod, as the guest's stream. Each message of its WebSocket starts with its stream's number.

use std::io;

use bytes::{BufMut, Bytes, BytesMut};
use cofferdam_base::error::Result;
use futures::{SinkExt, StreamExt, future};
use hyper::Method;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio_util::io::StreamReader;

use super::api::Api;
use super::spec::{CONTAINER, LOADER_PATH};
use crate::Diagnostics;

const INPUT: u8 = 0;
const OUTPUT: u8 = 1;
const MAX_MESSAGE: usize = 256 << 10;

/// Opens the stream to `pod`. `first` is sent ahead of all that the caller writes.
pub(super) async fn open(
    api: &Api,
    pod: &str,
    first: Vec<u8>,
    diagnostics: Diagnostics,
) -> Result<(impl AsyncRead + Send + Unpin + use<>, impl AsyncWrite + Send + Unpin + use<>)> {
    let exec =
        format!("pods/{pod}/exec?container={CONTAINER}&command={LOADER_PATH}&stdin=true&stdout=true&stderr=true");
    let connection = api.client.connect(api.request(Method::GET, &exec, None)?).await;
    let (mut sink, messages) = connection.map_err(|error| api.failure("reach the pod", &error))?.into_stream().split();
    let (writer, written) = tokio::io::duplex(MAX_MESSAGE);
    tokio::spawn(async move {
        let mut input = io::Cursor::new(first).chain(written);
        loop {
            let mut message = BytesMut::with_capacity(MAX_MESSAGE);
            message.put_u8(INPUT);
            if !matches!(input.read_buf(&mut message).await, Ok(1..))
                || sink.send(message.freeze().into()).await.is_err()
            {
                return;
            }
        }
    });
    let output = messages.filter_map(move |message| {
        future::ready(match message {
            Ok(message) if message.is_binary() => match message.into_data() {
                data if data.first() == Some(&OUTPUT) => Some(Ok::<Bytes, _>(data.slice(1..))),
                data => {
                    diagnostics.record(data.get(1..).unwrap_or_default());
                    None
                }
            },
            Ok(_) => None,
            Err(error) => Some(Err(io::Error::other(error))),
        })
    });
    Ok((StreamReader::new(output), writer))
}
