//! Sandboxes that take no new commands, and live on for what is running in them.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use cofferdam_base::tasks::{blocking, locked};
use tokio_util::sync::CancellationToken;

use super::lease::Lease;
use crate::project::ProtectionMonitor;
use crate::sandbox::{Sandbox, SessionResources};

/// Past this, the jobs of the oldest are ended.
const MAX_RETIRED: usize = 16;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct RetiredSandboxes(Mutex<Vec<Retired>>);

struct Retired {
    sandbox: Weak<Sandbox>,
    /// Cancelled to stop waiting for the sandbox's processes.
    ending: CancellationToken,
}

impl RetiredSandboxes {
    /// Holds `lease` until its sandbox has no process. Returns the lines of any older jobs that had to end for it.
    pub(super) fn keep(&self, lease: Lease, resources: &SessionResources) -> Vec<String> {
        let ending = resources.closing.child_token();
        let mut all = locked(&self.0);
        all.retain(|retired| retired.sandbox.strong_count() > 0 && !retired.ending.is_cancelled());
        all.push(Retired { sandbox: Arc::downgrade(&lease.sandbox), ending: ending.clone() });
        resources.tasks.spawn(async move {
            let guard = lease.sandbox.guard.clone();
            let leave = move || {
                guard.leave();
                Ok(())
            };
            // If this fails, the user's new files stay under suspicion, which is safe.
            let _ = blocking("leave the sandbox to its jobs", leave).await;
            let idle = async {
                while lease.sandbox.idle_since().is_none() {
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
            };
            ending.run_until_cancelled(idle).await;
            lease.give_back().await;
        });
        let excess = all.len().saturating_sub(MAX_RETIRED);
        all.drain(..excess).flat_map(Retired::end).collect()
    }

    pub(super) fn sandboxes(&self) -> Vec<Arc<Sandbox>> {
        locked(&self.0).iter().filter_map(|retired| retired.sandbox.upgrade()).collect()
    }

    pub(super) fn guards(&self) -> Vec<Arc<ProtectionMonitor>> {
        self.sandboxes().iter().map(|sandbox| sandbox.guard.clone()).collect()
    }

    /// Returns the lines of the jobs that this ends.
    pub(super) fn end_all(&self) -> Vec<String> {
        locked(&self.0).drain(..).flat_map(Retired::end).collect()
    }
}

impl Retired {
    /// Ends the sandbox's jobs, and returns their lines.
    fn end(self) -> Vec<String> {
        let mut lines = Vec::new();
        if let Some(sandbox) = self.sandbox.upgrade() {
            lines = sandbox.jobs();
            sandbox.cancel_jobs();
        }
        self.ending.cancel();
        lines
    }
}
