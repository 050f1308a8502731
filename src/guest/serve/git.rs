//! Offering git's helper to commands, and taking its calls.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use crate::protocol::Environment;
use crate::protocol::git::{Offer, SOCKET};

#[derive(Default)]
pub(super) struct Offered {
    programs: Option<PathBuf>,
    listener: Option<UnixListener>,
}

impl Offered {
    pub(super) fn new(offer: Offer) -> io::Result<Self> {
        let listener = offer.listens.then(|| UnixListener::bind(SOCKET)).transpose()?;
        if let Some(listener) = &listener {
            listener.set_nonblocking(true)?;
            // A container's root may run git as another user.
            fs::set_permissions(SOCKET, Permissions::from_mode(0o666))?;
        }
        Ok(Self { programs: offer.programs, listener })
    }

    pub(super) fn listener(&self) -> Option<BorrowedFd<'_>> {
        self.listener.as_ref().map(AsFd::as_fd)
    }

    pub(super) fn accept(&self) -> Option<OwnedFd> {
        Some(self.listener.as_ref()?.accept().ok()?.0.into())
    }

    /// Not where there is no git, which a build may look for.
    pub(super) fn put_on_path(&self, variables: &mut Environment) {
        let (Some(programs), Some((_, path))) = (&self.programs, variables.iter_mut().find(|(name, _)| name == "PATH"))
        else {
            return;
        };
        let others: Vec<_> = std::env::split_paths(path).filter(|folder| folder != programs).collect();
        if others.iter().any(|folder| folder.join("git").is_file())
            && let Ok(joined) = std::env::join_paths([programs].into_iter().chain(&others))
        {
            *path = joined;
        }
    }
}
