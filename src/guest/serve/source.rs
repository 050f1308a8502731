//! What the event loop waits for.

use std::net::SocketAddr;

use rustix::process;

use crate::streams::PipeId;

/// Something that the event loop waits for.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Host,
    Listener(SocketAddr),
    Resolver,
    Git,
    SshAgent,
    Keeper(u32),
    /// By its keeper's id.
    Shell(process::Pid),
    Inlet(u32),
    Outlet(PipeId),
}
