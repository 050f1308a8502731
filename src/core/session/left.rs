//! Sandboxes that take no new commands, and live on for what is running in them.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use cofferdam_base::tasks::{blocking, locked};
use tokio_util::sync::CancellationToken;

use super::lease::Lease;
use crate::project::Guard;
use crate::sandbox::{Sandbox, SessionResources};

/// Past this, the jobs of the oldest are ended.
const MAX_LEFT: usize = 16;
const INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Left(Mutex<Vec<(Weak<Sandbox>, CancellationToken)>>);

impl Left {
    /// Holds `lease` until its sandbox has no process. Returns the lines of any older jobs that had to end for it.
    pub(super) fn keep(&self, lease: Lease, shared: &SessionResources) -> Vec<String> {
        let (ending, mut all) = (shared.closing.child_token(), locked(&self.0));
        all.retain(|(sandbox, ending)| sandbox.strong_count() > 0 && !ending.is_cancelled());
        all.push((Arc::downgrade(&lease.sandbox), ending.clone()));
        shared.tasks.spawn(async move {
            let guard = lease.sandbox.guard.clone();
            let leave = move || {
                guard.leave();
                Ok(())
            };
            // If this fails, the user's new files stay under suspicion, which is safe.
            let _ = blocking("leave the sandbox to its jobs", leave).await;
            let idle = async {
                while lease.sandbox.idle_since().is_none() {
                    tokio::time::sleep(INTERVAL).await;
                }
            };
            ending.run_until_cancelled(idle).await;
            lease.give_back().await;
        });
        let excess = all.len().saturating_sub(MAX_LEFT);
        all.drain(..excess).flat_map(end).collect()
    }

    pub(super) fn sandboxes(&self) -> Vec<Arc<Sandbox>> {
        locked(&self.0).iter().filter_map(|(sandbox, _)| sandbox.upgrade()).collect()
    }

    pub(super) fn guards(&self) -> Vec<Arc<Guard>> {
        self.sandboxes().iter().map(|sandbox| sandbox.guard.clone()).collect()
    }

    /// Returns the lines of the jobs that this ends.
    pub(super) fn end_all(&self) -> Vec<String> {
        locked(&self.0).drain(..).flat_map(end).collect()
    }
}

fn end((sandbox, ending): (Weak<Sandbox>, CancellationToken)) -> Vec<String> {
    let lines = sandbox.upgrade().map(|sandbox| {
        let lines = sandbox.jobs();
        sandbox.cancel_jobs();
        lines
    });
    ending.cancel();
    lines.unwrap_or_default()
}
