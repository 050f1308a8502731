//! The running commands that hear what becomes of a sandbox's connections.
//!
//! A connection does not say whose it is, so all of them hear of each.

use std::sync::{Arc, Mutex, Weak};

use cofferdam_base::notice::Notice;
use cofferdam_base::tasks::locked;
use cofferdam_policy::settings::Domain;
use futures::future::BoxFuture;

use crate::outcome::Denial;

pub(crate) trait Watch: Send + Sync {
    /// `entry` is what `cofferdam allow` could be given.
    fn refused(&self, denial: &Denial, entry: Option<&Domain>);

    /// Returns whether somebody is sure to read it, which a job's output is not.
    fn tell(&self, notice: Notice) -> bool;

    fn can_ask(&self) -> bool;

    /// Whether its caller allows `host`.
    fn ask(&self, host: Domain) -> BoxFuture<'_, bool>;
}

/// It hears for as long as its owner keeps it.
pub(crate) type Watcher = Arc<dyn Watch>;

#[derive(Clone, Default)]
pub(super) struct Watchers(Arc<Mutex<Vec<Weak<dyn Watch>>>>);

impl Watchers {
    pub(super) fn add(&self, watcher: &Watcher) {
        let mut watchers = locked(&self.0);
        watchers.retain(|watcher| watcher.strong_count() > 0);
        watchers.push(Arc::downgrade(watcher));
    }

    /// Oldest first.
    pub(super) fn live(&self) -> Vec<Watcher> {
        locked(&self.0).iter().filter_map(Weak::upgrade).collect()
    }

    /// Returns whether somebody is sure to read it.
    pub(super) fn tell(&self, notice: &Notice) -> bool {
        let mut is_read = false;
        for watcher in self.live() {
            is_read |= watcher.tell(notice.clone());
        }
        is_read
    }
}
