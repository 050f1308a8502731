//! Providers: each translates a boundary, starts the guest in it and returns the guest's stream.
//!
//! A provider keeps nothing about a sandbox or a command. What it cannot enforce it refuses.

mod bwrap;
pub(crate) mod cgroups;
pub(crate) mod engine;
pub(crate) mod guest;
pub(crate) mod limits;
mod linux;
pub(crate) mod process;
mod seatbelt;
mod select;

use std::path::Path;
use std::sync::{Arc, Mutex};

pub(crate) use bwrap::Bwrap;
use futures::future::BoxFuture;
pub(crate) use select::{candidates, check, fallbacks};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::boundary::{Abilities, Boundary, Layout, Places, RootPowers, Tools};
use crate::error::{Error, ErrorKind, Result};
use crate::locked;
use crate::protocol::Confinement;
use crate::settings::{Host, ProviderKind};
use crate::state::State;

/// The name that every sandbox has for itself.
const HOSTNAME: &str = "cofferdam";

pub(crate) enum Provider {
    Engine(Box<engine::Containers>),
    Bwrap(Bwrap),
    Linux,
    Seatbelt,
    None,
}

/// One sandbox to start.
pub(crate) struct Order<'a> {
    pub(crate) boundary: &'a Boundary,
    pub(crate) layout: &'a Layout,
    pub(crate) places: &'a Places,
    pub(crate) host: &'a Host,
    pub(crate) state: &'a State,
    pub(crate) session: &'a str,
    /// Unique on this machine.
    pub(crate) name: &'a str,
}

/// A guest that has been started, and has yet to answer.
pub(crate) struct Started {
    pub(crate) reader: Box<dyn AsyncRead + Send + Unpin>,
    pub(crate) writer: Box<dyn AsyncWrite + Send + Unpin>,
    pub(crate) diagnostics: Diagnostics,
    /// To await once the stream is closed. Says whether nothing of the sandbox is left.
    pub(crate) teardown: BoxFuture<'static, bool>,
}

/// The start of what the guest, or the program that starts it, wrote to standard error.
#[derive(Clone, Default)]
pub(crate) struct Diagnostics(Arc<Mutex<Vec<u8>>>);

impl Diagnostics {
    const LIMIT: usize = 4096;

    fn record(&self, bytes: &[u8]) {
        let mut kept = locked(&self.0);
        let room = Self::LIMIT - kept.len();
        kept.extend(bytes.iter().take(room));
    }

    pub(crate) fn text(&self) -> String {
        let kept = locked(&self.0);
        String::from_utf8_lossy(&kept)
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty())
            .collect::<Vec<_>>()
            .join("; ")
    }
}

impl Provider {
    pub(crate) fn abilities(&self) -> Abilities {
        match self {
            Self::Engine(containers) => containers.abilities(),
            Self::Bwrap(bwrap) => Abilities { overlays: bwrap.overlays, ..native_abilities(ProviderKind::Bwrap) },
            Self::Linux => Abilities { overlays: linux::has_overlays(), ..native_abilities(ProviderKind::Linux) },
            Self::Seatbelt => native_abilities(ProviderKind::Seatbelt),
            Self::None => Abilities { tools: Tools::Unconfined, ..native_abilities(ProviderKind::None) },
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
        let message = format!("the {} sandbox did not start: {cause}", self.abilities().provider);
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

fn native_abilities(provider: ProviderKind) -> Abilities {
    Abilities { provider, tools: Tools::Host, root: RootPowers::None, overlays: false }
}

/// A kernel setting, where this kernel has it.
fn kernel_setting(path: &str) -> Option<String> {
    std::fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}
