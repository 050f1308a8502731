//! A sandbox in use by one command.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime};

use crate::notice::Observer;
use crate::sandbox::{JobHandle, Sandbox};
use crate::settings::Settings;
use crate::tasks::locked;

/// How many leases a session has, and when the last one ended.
pub(super) struct Leases {
    pub(super) count: usize,
    pub(super) last_end: Instant,
}

/// The last lease of a retired or one-off sandbox ends it.
pub(super) struct Lease {
    pub(super) sandbox: Arc<Sandbox>,
    pub(super) settings: Arc<Settings>,
    leases: Arc<Mutex<Leases>>,
    pub(super) began: SystemTime,
    is_job: bool,
}

impl Lease {
    pub(super) fn new(sandbox: Arc<Sandbox>, settings: Arc<Settings>, leases: &Arc<Mutex<Leases>>) -> Self {
        locked(leases).count += 1;
        sandbox.guard.commands.fetch_add(1, Ordering::SeqCst);
        Self { sandbox, settings, leases: leases.clone(), began: SystemTime::now(), is_job: false }
    }

    /// A job is background work: it does not keep a retired sandbox alive, and the user's own
    /// changes to the project are not blamed on it.
    pub(super) fn detach(&mut self, job: &Arc<JobHandle>) {
        self.sandbox.adopt(job);
        self.sandbox.guard.commands.fetch_sub(1, Ordering::SeqCst);
        self.is_job = true;
    }

    pub(super) async fn give_back(self, observer: &Observer) {
        let sandbox = self.sandbox.clone();
        drop(self);
        release(sandbox, observer).await;
    }
}

pub(super) async fn release(sandbox: Arc<Sandbox>, observer: &Observer) {
    if let Some(last) = Arc::into_inner(sandbox) {
        last.close(observer).await;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.is_job {
            self.sandbox.guard.commands.fetch_sub(1, Ordering::SeqCst);
        }
        let mut leases = locked(&self.leases);
        *leases = Leases { count: leases.count - 1, last_end: Instant::now() };
    }
}
