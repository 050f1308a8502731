//! The socket between a proxy and its runner.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use serde::{Deserialize, Serialize};

/// The socket's descriptor in both processes.
pub(super) const NUMBER: i32 = 990;
const MAX_MESSAGE_BYTES: usize = 16;

#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    /// From the proxy: the program is to have the attached descriptor under this number. The numbers ascend.
    Descriptor(i32),
    /// From the proxy: there are no more descriptors.
    Start,
    /// From the proxy: it was sent this signal.
    Signal(i32),
    /// From the runner: the program has exited with this status.
    Exited(u8),
    /// From the runner: this signal has ended the program.
    Killed(i32),
}

pub(super) struct Received {
    pub(super) message: Message,
    pub(super) attached: Option<OwnedFd>,
}

pub(super) struct Link(pub(super) OwnedFd);

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Link {
    pub(super) fn pair() -> io::Result<(Self, Self)> {
        let (one, other) = net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        Ok((Self(one), Self(other)))
    }

    pub(super) fn send(&self, message: &Message, attached: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let mut buffer = [0; MAX_MESSAGE_BYTES];
        let bytes = postcard::to_slice(message, &mut buffer).map_err(io::Error::other)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if attached.is_some() {
            control.push(SendAncillaryMessage::ScmRights(attached.as_slice()));
        }
        net::sendmsg(self, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    /// None once the other process has ended.
    pub(super) fn receive(&self) -> io::Result<Option<Received>> {
        let mut buffer = [0; MAX_MESSAGE_BYTES];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let length = loop {
            match net::recvmsg(self, &mut [IoSliceMut::new(&mut buffer)], &mut control, RecvFlags::empty()) {
                Ok(received) => break received.bytes,
                // The other process has ended with a message unread. What it sent before that still follows.
                Err(rustix::io::Errno::CONNRESET) => {}
                Err(error) => return Err(error.into()),
            }
        };
        if length == 0 {
            return Ok(None);
        }
        let attached = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
            _ => None,
        });
        let message = postcard::from_bytes(&buffer[..length]).map_err(io::Error::other)?;
        Ok(Some(Received { message, attached }))
    }
}
