//! Offering git's helper to commands, and taking its calls.

use std::io;
use std::path::PathBuf;

use cofferdam_protocol::Environment;
use cofferdam_protocol::git::{Offer, SOCKET};

use super::local_socket::LocalSocket;

#[derive(Default)]
pub(super) struct GitHelper {
    programs: Option<PathBuf>,
    pub(super) socket: LocalSocket,
}

impl GitHelper {
    pub(super) fn new(offer: Offer) -> io::Result<Self> {
        let socket = if offer.listens { LocalSocket::listen(SOCKET)? } else { LocalSocket::default() };
        Ok(Self { programs: offer.programs, socket })
    }

    /// Puts the helper first on `PATH`, but only if that has a git: a build may test whether git is installed.
    pub(super) fn put_on_path(&self, variables: &mut Environment) {
        let Some(programs) = &self.programs else { return };
        let Some((_, path)) = variables.iter_mut().find(|(name, _)| name == "PATH") else { return };
        let others: Vec<_> = std::env::split_paths(path).filter(|folder| folder != programs).collect();
        if others.iter().any(|folder| folder.join("git").is_file())
            && let Ok(joined) = std::env::join_paths([programs].into_iter().chain(&others))
        {
            *path = joined;
        }
    }
}
