//! What a provider is given, and what it gives back.

use crate::boundary::{Boundary, Layout, Places};
use crate::notice::Observer;
use crate::protocol::MountCheck;
use crate::protocol::failure::FailedStep;
use crate::settings::Host;
use crate::state::State;
use crate::tasks::locked;
use futures::future::BoxFuture;
use std::sync::{Arc, Mutex};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::task::TaskTracker;

/// The name that every sandbox has for itself.
pub(super) const HOSTNAME: &str = "cofferdam";

/// One sandbox to start.
#[derive(Clone, Copy)]
pub(crate) struct Order<'a> {
    pub(crate) boundary: &'a Boundary,
    pub(crate) layout: &'a Layout,
    pub(crate) places: &'a Places,
    pub(crate) host: &'a Host,
    pub(crate) state: &'a State,
    pub(crate) session: &'a str,
    /// Unique on this machine.
    pub(crate) name: &'a str,
    #[cfg_attr(not(feature = "kubernetes"), allow(dead_code))]
    pub(crate) observer: &'a Observer,
    /// What is spawned here is waited for when the session ends.
    #[cfg_attr(not(feature = "kubernetes"), allow(dead_code))]
    pub(crate) tasks: &'a TaskTracker,
}

/// A guest that has been started, and has yet to answer.
pub(crate) struct Started {
    pub(crate) reader: Box<dyn AsyncRead + Send + Unpin>,
    pub(crate) writer: Box<dyn AsyncWrite + Send + Unpin>,
    pub(crate) diagnostics: Diagnostics,
    pub(crate) mounts: MountCheck,
    /// If not, the guest has to find that they hold.
    pub(crate) are_limits_seen: bool,
    /// The id of the process that we started for it.
    pub(crate) launcher: Option<u32>,
    /// To await once the stream is closed. Says whether nothing of the sandbox is left.
    pub(crate) teardown: BoxFuture<'static, bool>,
}

/// What is known of a guest that never became ready.
pub(crate) enum FailedStart {
    Reported(FailedStep),
    /// It ended, and this is what it, or the program that starts it, wrote to standard error.
    Ended(String),
    Silent,
}

/// The start of what the guest, or the program that starts it, wrote to standard error.
#[derive(Clone, Default)]
pub(crate) struct Diagnostics(Arc<Mutex<Vec<u8>>>);

impl Diagnostics {
    const LIMIT: usize = 4096;

    pub(super) fn record(&self, bytes: &[u8]) {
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
