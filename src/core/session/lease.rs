//! A sandbox in use by one command.

use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime};

use cofferdam_base::tasks::{boxed, locked};
use cofferdam_policy::settings::Settings;

use crate::sandbox::Sandbox;

/// How many leases a session has, and when the last one ended.
pub(super) struct Leases {
    pub(super) count: usize,
    pub(super) last_end: Instant,
}

/// Keeps a sandbox alive for a command. The last lease of a retired or one-off sandbox ends it.
pub(super) struct Lease {
    pub(super) sandbox: Arc<Sandbox>,
    pub(super) settings: Arc<Settings>,
    leases: Arc<Mutex<Leases>>,
    pub(super) began: SystemTime,
}

impl Lease {
    pub(super) fn new(sandbox: Arc<Sandbox>, settings: Arc<Settings>, leases: &Arc<Mutex<Leases>>) -> Self {
        locked(leases).count += 1;
        Self { sandbox, settings, leases: leases.clone(), began: SystemTime::now() }
    }

    pub(super) async fn give_back(self) {
        let sandbox = self.sandbox.clone();
        drop(self);
        release(sandbox).await;
    }
}

/// Drops a handle on a sandbox, and closes the sandbox if that was the last.
pub(super) async fn release(sandbox: Arc<Sandbox>) {
    if let Some(last) = Arc::into_inner(sandbox) {
        boxed(|| last.close()).await;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut leases = locked(&self.leases);
        *leases = Leases { count: leases.count - 1, last_end: Instant::now() };
    }
}
