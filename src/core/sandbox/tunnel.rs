//! One relayed connection as an ordinary byte stream. Use it from one task at a time.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use cofferdam_base::wire::Frame;
use cofferdam_protocol::{Flow, Pipe, ToGuest, ToHost, WINDOW};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::link::Channel;

const CREDIT_BATCH: usize = WINDOW as usize / 4;

pub(super) struct Tunnel {
    channel: Channel,
    received: VecDeque<Bytes>,
    /// Bytes that have been read, and not yet given back as credit.
    taken: usize,
    credit: usize,
    has_ended: bool,
    is_refused: bool,
}

impl Tunnel {
    pub(super) fn new(channel: Channel) -> Self {
        Self {
            channel,
            received: VecDeque::new(),
            taken: 0,
            credit: WINDOW as usize,
            has_ended: false,
            is_refused: false,
        }
    }

    fn take_frames(&mut self, context: &mut Context<'_>) {
        while let Poll::Ready(frame) = self.channel.frames.poll_recv(context) {
            // The other direction may have just been told to wait for this very frame.
            if frame.is_some() {
                context.waker().wake_by_ref();
            }
            match frame {
                Some(Frame::Data(_, bytes)) => self.received.push_back(bytes),
                Some(Frame::Message(ToHost::Flow(Flow::Credit(_, bytes)))) => {
                    self.credit = (self.credit + bytes as usize).min(WINDOW as usize)
                }
                Some(Frame::Message(ToHost::Flow(Flow::End(_)))) => self.has_ended = true,
                Some(Frame::Message(_)) => self.is_refused = true,
                None => {
                    self.has_ended = true;
                    self.is_refused = true;
                    return;
                }
            }
        }
    }

    fn send(&self, flow: Flow) {
        self.channel.link.sender.send(self.channel.id, &ToGuest::Flow(flow));
    }
}

impl AsyncRead for Tunnel {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.take_frames(context);
        let Some(mut bytes) = self.received.pop_front() else {
            return if self.has_ended { Poll::Ready(Ok(())) } else { Poll::Pending };
        };
        let piece = bytes.split_to(bytes.len().min(buffer.remaining()));
        buffer.put_slice(&piece);
        if !bytes.is_empty() {
            self.received.push_front(bytes);
        }
        self.taken += piece.len();
        if self.taken >= CREDIT_BATCH {
            let taken = std::mem::take(&mut self.taken);
            self.channel.give_credit(taken);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Tunnel {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.take_frames(context);
        match self.credit.min(bytes.len()) {
            _ if self.is_refused => Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())),
            0 if !bytes.is_empty() => Poll::Pending,
            length => {
                self.credit -= length;
                self.channel.link.sender.send_data(self.channel.id, Pipe::In, Bytes::copy_from_slice(&bytes[..length]));
                Poll::Ready(Ok(length))
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.send(Flow::End(Pipe::In));
        Poll::Ready(Ok(()))
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.channel.hang_up();
    }
}
