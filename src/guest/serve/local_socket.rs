//! A socket file whose connections go to the host.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

/// The default listens nowhere.
#[derive(Default)]
pub(super) struct LocalSocket(Option<UnixListener>);

impl LocalSocket {
    pub(super) fn listen(path: &str) -> io::Result<Self> {
        let listener = UnixListener::bind(path)?;
        listener.set_nonblocking(true)?;
        // A container's root may run a client as another user.
        fs::set_permissions(path, Permissions::from_mode(0o666))?;
        Ok(Self(Some(listener)))
    }

    pub(super) fn listener(&self) -> Option<BorrowedFd<'_>> {
        self.0.as_ref().map(AsFd::as_fd)
    }

    pub(super) fn accept(&self) -> Option<OwnedFd> {
        Some(self.0.as_ref()?.accept().ok()?.0.into())
    }
}
