//! A sandbox's gateway to other machines: the egress rules in force now, and who is told of a refusal.

use std::sync::{Arc, Mutex, Weak};

use cofferdam_base::tasks::{blocking, locked};
use cofferdam_egress::{Egress, Judge, Keyring, OnSecretUse, Ruling, Target, Upstream};
use cofferdam_policy::settings::{Domain, Host, Network};
use tokio_util::task::TaskTracker;

use super::allowed::{Hosts, SessionHosts};
use crate::outcome::{Denial, DenialKind};

/// Hears of refused connections for as long as its owner keeps it, each with what `cofferdam allow` could be given.
pub(crate) type Watcher = Arc<dyn Fn(&Denial, Option<&Domain>) + Send + Sync>;
pub(super) type Watchers = Arc<Mutex<Vec<Weak<dyn Fn(&Denial, Option<&Domain>) + Send + Sync>>>>;

pub(super) struct Gateway {
    /// The rules that the sandbox started with.
    pub(super) judge: Judge,
    /// None if connections go through the user's own proxy command.
    pub(super) host: Option<Host>,
    /// None for a sandbox that `cofferdam allow` does not widen.
    pub(super) allowed: Option<Arc<SessionHosts>>,
    pub(super) watchers: Watchers,
    pub(super) tasks: TaskTracker,
    pub(super) keyring: Option<Arc<Keyring>>,
    pub(super) on_secret_use: OnSecretUse,
    /// The last egress that was built, and the allowed hosts that it was built for.
    pub(super) cached: Mutex<Option<(Hosts, Arc<Egress>)>>,
}

impl Gateway {
    pub(super) async fn current(&self) -> Arc<Egress> {
        let hosts = match self.allowed.clone() {
            Some(allowed) if self.judge.network.value != Network::Open => {
                // A list that cannot be read allows no more. The next command reports it.
                blocking("read the allowed hosts", move || allowed.read()).await.unwrap_or_default()
            }
            _ => Hosts::default(),
        };
        let mut cached = locked(&self.cached);
        if let Some((known, egress)) = &*cached
            && *known == hosts
        {
            return egress.clone();
        }
        let egress = Arc::new(self.egress(self.judge.clone().allowing(&hosts)));
        *cached = Some((hosts, egress.clone()));
        egress
    }

    fn egress(&self, judge: Judge) -> Egress {
        let refusing_judge = judge.clone();
        let watchers = self.watchers.clone();
        let allowed = self.allowed.clone();
        let tasks = self.tasks.clone();
        let on_refusal = move |target: &Target, ruling: &Ruling| {
            let entry = if allowed.is_some() { refusing_judge.allowlist_entry_for(target) } else { None };
            if let Some(allowed) = allowed.clone()
                && let Some(host) = entry.clone()
                && allowed.should_record(&host)
            {
                tasks.spawn_blocking(move || {
                    if let Err(error) = allowed.refused.add(&host) {
                        tracing::warn!(%error, "a refusal is not listed");
                    }
                });
            }
            let denial = Denial {
                kind: DenialKind::Network,
                target: target.to_string(),
                rule: format!("{} ({})", ruling.rule, ruling.origin),
                remedy: ruling.remedy().cloned().unwrap_or_default(),
            };
            for watcher in locked(&watchers).iter().filter_map(Weak::upgrade) {
                watcher(&denial, entry.as_ref());
            }
        };
        let upstream = self.host.as_ref().map_or_else(Upstream::of_proxy_command, Upstream::of_host);
        Egress {
            judge,
            upstream,
            on_refusal: Box::new(on_refusal),
            keyring: self.keyring.clone(),
            on_secret_use: self.on_secret_use.clone(),
        }
    }
}
