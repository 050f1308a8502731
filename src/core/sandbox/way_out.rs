//! A sandbox's way to other machines as it stands now, and who hears of what it refuses.

use std::sync::{Arc, Mutex, Weak};

use cofferdam_base::tasks::{blocking, locked};
use cofferdam_egress::{Egress, Judge, Keyring, OnUse, Ruling, Target, Upstream};
use cofferdam_policy::settings::{Domain, Host, Network};
use tokio_util::task::TaskTracker;

use super::allowed::{Hosts, SessionHosts};
use crate::outcome::{Denial, DenialKind};

/// Hears of refused connections for as long as its owner keeps it, each with what `cofferdam allow` could be given.
pub(crate) type Watcher = Arc<dyn Fn(&Denial, Option<&Domain>) + Send + Sync>;
pub(super) type Watchers = Arc<Mutex<Vec<Weak<dyn Fn(&Denial, Option<&Domain>) + Send + Sync>>>>;

pub(super) struct WayOut {
    /// As the sandbox started.
    pub(super) judge: Judge,
    /// None if the user's own proxy command is the way.
    pub(super) host: Option<Host>,
    /// None for a sandbox that `cofferdam allow` does not widen.
    pub(super) allowed: Option<Arc<SessionHosts>>,
    pub(super) watchers: Watchers,
    pub(super) tasks: TaskTracker,
    pub(super) keyring: Option<Arc<Keyring>>,
    pub(super) on_use: OnUse,
    pub(super) last: Mutex<Option<(Hosts, Arc<Egress>)>>,
}

impl WayOut {
    pub(super) async fn current(&self) -> Arc<Egress> {
        let hosts = match self.allowed.clone().filter(|_| self.judge.network.value != Network::Open) {
            // A list that cannot be read allows no more. The next command reports it.
            Some(allowed) => blocking("read the allowed hosts", move || allowed.read()).await.unwrap_or_default(),
            None => Hosts::default(),
        };
        let last = &mut *locked(&self.last);
        match last {
            Some((known, egress)) if *known == hosts => egress.clone(),
            _ => last.insert((hosts.clone(), Arc::new(self.egress(self.judge.clone().allowing(&hosts))))).1.clone(),
        }
    }

    fn egress(&self, judge: Judge) -> Egress {
        let (own, watchers, allowed, tasks) =
            (judge.clone(), self.watchers.clone(), self.allowed.clone(), self.tasks.clone());
        let on_refusal = move |target: &Target, ruling: &Ruling| {
            let entry = allowed.as_ref().and_then(|_| own.entry_for(target));
            if let Some((allowed, host)) =
                allowed.clone().zip(entry.clone()).filter(|(allowed, host)| allowed.is_news(host))
            {
                tasks.spawn_blocking(move || {
                    allowed.refused.add(&host).inspect_err(|error| tracing::warn!(%error, "a refusal is not listed"))
                });
            }
            let (rule, remedy) =
                (format!("{} ({})", ruling.rule, ruling.origin), ruling.remedy().cloned().unwrap_or_default());
            let denial = Denial { kind: DenialKind::Network, target: target.to_string(), rule, remedy };
            locked(&watchers).iter().filter_map(Weak::upgrade).for_each(|watcher| watcher(&denial, entry.as_ref()));
        };
        let upstream = self.host.as_ref().map_or_else(Upstream::of_proxy_command, Upstream::of_host);
        Egress {
            judge,
            upstream,
            on_refusal: Box::new(on_refusal),
            keyring: self.keyring.clone(),
            on_use: self.on_use.clone(),
        }
    }
}
