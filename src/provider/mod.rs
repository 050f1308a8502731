//! Providers: each translates a boundary, starts the guest in it and returns the guest's stream.
//!
//! A provider keeps nothing about a sandbox or a command. What it cannot enforce it refuses.

mod abilities;
mod bwrap;
pub(crate) mod cgroups;
pub(crate) mod engine;
pub(crate) mod guest;
mod kernel;
pub(crate) mod limits;
mod linux;
mod order;
pub(crate) mod process;
mod seatbelt;
mod select;

use std::path::Path;

pub(crate) use abilities::abilities_of;
pub(crate) use bwrap::Bwrap;
use kernel::kernel_setting;
use order::HOSTNAME;
pub(crate) use order::{Diagnostics, Order, Started};
pub(crate) use select::{candidates, check, fallbacks};

use crate::boundary::{Abilities, Boundary, RootPowers};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::Confinement;
use crate::settings::{Host, ProviderKind};

pub(crate) enum Provider {
    Engine(Box<engine::Containers>),
    Bwrap(Bwrap),
    Linux,
    Seatbelt,
    None,
}

impl Provider {
    pub(crate) fn abilities(&self) -> Abilities {
        match self {
            Self::Engine(containers) => containers.abilities(),
            Self::Bwrap(bwrap) => Abilities { overlays: bwrap.overlays, ..abilities_of(ProviderKind::Bwrap) },
            Self::Linux => Abilities { overlays: linux::has_overlays(), ..abilities_of(ProviderKind::Linux) },
            Self::Seatbelt => abilities_of(ProviderKind::Seatbelt),
            Self::None => abilities_of(ProviderKind::None),
        }
    }

    pub(crate) async fn start(&self, order: &Order<'_>) -> Result<Started> {
        match self {
            Self::Engine(containers) => containers.start(order).await,
            Self::Bwrap(bwrap) => bwrap.start(order).await,
            Self::Linux => linux::start(order).await,
            Self::Seatbelt => seatbelt::start(order).await,
            Self::None => process::spawn(process::guest_command(order.state, "serve")?).await,
        }
    }

    /// Whether a mounted file keeps its inode number, as it does not across a virtual machine.
    pub(crate) fn shares_inodes(&self) -> bool {
        !matches!(self, Self::Engine(containers) if containers.engine.is_in_a_virtual_machine)
    }

    /// What the guest is to give up before it runs commands.
    pub(crate) fn confinement(&self, boundary: &Boundary) -> Option<Confinement> {
        let identity = &boundary.identity;
        match self {
            Self::Seatbelt | Self::None => None,
            _ if identity.administrator => Some(Confinement::Root),
            _ => Some(Confinement::User { uid: identity.uid, gid: identity.gid }),
        }
    }

    /// The default bound on processes, where the guest is to set it as a resource limit.
    pub(crate) fn default_processes(&self, boundary: &Boundary, host: &Host) -> Option<u64> {
        let has_user_namespace = match self {
            Self::Engine(containers) => containers.abilities().root != RootPowers::Real,
            Self::Bwrap(_) | Self::Linux => host.uid != 0,
            Self::Seatbelt | Self::None => false,
        };
        // Before Linux 5.14, everything else that the user runs would count against it.
        let release = kernel_setting("/proc/sys/kernel/osrelease")?;
        let version: Vec<u32> = release.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
        (has_user_namespace && boundary.limits.pids.is_none() && version >= vec![5, 14]).then_some(limits::DEFAULT_PIDS)
    }

    /// The error for a guest that ended before it was ready, having said `cause`.
    pub(crate) fn failed_start(&self, cause: &str) -> Error {
        let cause = if cause.is_empty() { "the guest ended without a word" } else { cause };
        let message = format!("the {} sandbox did not start: {cause}", self.abilities().name);
        match self {
            Self::Engine(_) => Error::unavailable(message, engine::start_remedy(cause)),
            Self::Bwrap(_) => Error::unavailable(message, bwrap::start_remedy(cause)),
            Self::Linux => Error::unavailable(message, linux::start_remedy(cause)),
            Self::Seatbelt => Error::unavailable(message, seatbelt::start_remedy(cause)),
            Self::None => Error::new(ErrorKind::Unavailable, message),
        }
    }

    /// The error for a mount that keeps showing another file than the host has.
    pub(crate) fn mismatch(&self, path: &Path) -> Error {
        match self {
            Self::Engine(containers) => containers.engine.cannot_see(path.display()),
            _ => Error::unavailable(
                format_args!("{} kept changing while the sandbox started", path.display()),
                "try again once nothing else is replacing it",
            ),
        }
    }
}
