//! Waiting for a remote's answer, without the monitor's lock, and no longer than the command and the session last.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cofferdam_base::tasks::locked;
use tokio_util::sync::CancellationToken;

use crate::project::provenance::remote::Remotes;

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// What is done about a file for which a remote's answer is still missing.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IfRemotePending {
    /// Nothing yet. It is judged again later.
    Defer,
    Fail,
}

#[derive(Default)]
pub(super) struct RemoteWait {
    pub(super) remotes: Arc<Remotes>,
    pub(super) closing: CancellationToken,
    /// The end of the time-out of the command whose work is being judged.
    deadline: Mutex<Option<Instant>>,
}

impl RemoteWait {
    pub(super) fn new(remotes: Arc<Remotes>) -> Self {
        Self { remotes, ..Self::default() }
    }

    pub(super) fn set_deadline(&self, deadline: Option<Instant>) {
        *locked(&self.deadline) = deadline;
    }

    pub(super) async fn answered(&self) {
        while self.remotes.is_pending() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Returns when the remotes have answered or failed, or when waiting has to end.
    pub(super) fn wait(&self) {
        let deadline = *locked(&self.deadline);
        while self.remotes.is_pending() {
            if self.closing.is_cancelled() || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return;
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}
