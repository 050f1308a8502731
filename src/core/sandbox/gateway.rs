//! A sandbox's gateway to other machines: the egress rules in force now, and who is told of a refusal.

use std::sync::{Arc, Mutex};

use cofferdam_base::notice::Notice;
use cofferdam_base::tasks::{blocking, locked};
use cofferdam_egress::{Egress, Judge, Keyring, Listener, Ruling, SecretUse, Target, Upstream};
use cofferdam_policy::settings::{Domain, Host, Network};
use futures::future::BoxFuture;
use tokio_util::task::TaskTracker;

use super::allowed::{Hosts, SessionHosts};
use super::secrets::OnSecretUse;
use super::watchers::{Watcher, Watchers};
use crate::outcome::{Denial, DenialKind};

pub(super) struct Gateway {
    /// The rules that the sandbox started with.
    pub(super) judge: Judge,
    /// None if connections go through the user's own proxy command.
    pub(super) host: Option<Host>,
    pub(super) keyring: Option<Arc<Keyring>>,
    pub(super) reporter: Arc<Reporter>,
    /// The last egress that was built, and the allowed hosts that it was built for.
    pub(super) cached: Mutex<Option<(Hosts, Arc<Egress>)>>,
}

/// Passes on what the egress has to say: to the running commands, the list of refused hosts and the log.
pub(super) struct Reporter {
    /// None for a sandbox that neither `cofferdam allow` nor an answer widens.
    pub(super) allowed: Option<Arc<SessionHosts>>,
    pub(super) watchers: Watchers,
    pub(super) tasks: TaskTracker,
    pub(super) on_secret_use: OnSecretUse,
}

impl Gateway {
    pub(super) async fn current(&self) -> Arc<Egress> {
        let hosts = match self.reporter.allowed.clone() {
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
        let egress = Arc::new(Egress {
            judge: self.judge.clone().allowing(&hosts),
            upstream: self.host.as_ref().map_or_else(Upstream::of_proxy_command, Upstream::of_host),
            keyring: self.keyring.clone(),
            listener: self.reporter.clone(),
        });
        *cached = Some((hosts, egress.clone()));
        egress
    }
}

impl Reporter {
    /// Of the commands that have somebody to ask, the one that started last.
    fn asker(&self) -> Option<Watcher> {
        self.allowed.as_ref()?;
        self.watchers.live().into_iter().rfind(|watcher| watcher.can_ask())
    }
}

impl Listener for Reporter {
    fn refused(&self, target: &Target, ruling: &Ruling, entry: Option<Domain>) {
        let entry = if self.allowed.is_some() { entry } else { None };
        if let Some(allowed) = self.allowed.clone()
            && let Some(host) = entry.clone()
            && allowed.should_record(&host)
        {
            self.tasks.spawn_blocking(move || {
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
        for watcher in self.watchers.live() {
            watcher.refused(&denial, entry.as_ref());
        }
    }

    fn hint(&self, notice: Notice) {
        self.watchers.tell(&notice);
    }

    fn secret_used(&self, used: SecretUse) {
        (self.on_secret_use)(used);
    }

    fn can_ask(&self) -> bool {
        self.asker().is_some()
    }

    fn ask(&self, host: Domain) -> BoxFuture<'_, bool> {
        Box::pin(async move {
            let (Some(asker), Some(allowed)) = (self.asker(), self.allowed.clone()) else { return false };
            if !asker.ask(host).await {
                return false;
            }
            let marked = blocking("note that the project has had a network", move || allowed.mark_networked()).await;
            marked.inspect_err(|error| self.hint(Notice::warning(error))).is_ok()
        })
    }
}
