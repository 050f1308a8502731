//! A session's settings as they now stand, and the sandbox that takes new commands.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::conflict;
use super::lease::{Lease, Leases, release};
use crate::error::{Error, ErrorKind, Result, session_ended};
use crate::notice::{Notice, Observer};
use crate::protocol::Measures;
use crate::provider;
use crate::rules::{Rules, allow_rules};
use crate::sandbox::{ProxyCommand, Sandbox, Shared, Turn};
use crate::settings::{ExecutionPolicy, GlobalSandboxOptions, ProviderKind, Settings};
use crate::state::State;
use crate::tasks::locked;

pub(super) struct Current {
    pub(super) shared: Arc<Shared>,
    options: GlobalSandboxOptions,
    proxy: Mutex<Option<ProxyCommand>>,
    /// Held while a sandbox is chosen or replaced.
    standing: tokio::sync::Mutex<Standing>,
    leases: Arc<Mutex<Leases>>,
}

struct Standing {
    settings: Arc<Settings>,
    rules: Arc<Rules>,
    /// None until the next command once it has been retired.
    sandbox: Option<Arc<Sandbox>>,
}

impl Current {
    pub(super) async fn start(options: &GlobalSandboxOptions, name: Option<&str>, observer: &Observer) -> Result<Self> {
        let settings = Arc::new(Settings::resolve(options, allow_rules)?);
        let rules = Arc::new(Rules::of(&settings)?);
        settings.notices.iter().chain(rules.notices()).for_each(|notice| observer(notice.clone()));
        let state = State::open(&settings.host)?;
        super::sweep::remove_orphans(&settings.host, &state).await?;

        let mut failures = Vec::new();
        let chosen = provider::candidates(settings.provider(), &settings);
        let fallbacks = provider::fallbacks(&settings).into_iter().filter(|kind| !chosen.contains(kind));
        for kind in chosen.iter().copied().chain(fallbacks) {
            match Self::start_on(kind, options, (&settings, &rules), &state, name, observer).await {
                Ok(current) => {
                    if !chosen.contains(&kind)
                        && let Some(failure) = failures.first()
                    {
                        observer(Notice::warning(format_args!(
                            "fell back to {kind}, with this machine's own tools: {failure}"
                        )));
                    }
                    return Ok(current);
                }
                Err(error) if error.kind() == ErrorKind::Unavailable => failures.push(error),
                Err(error) => return Err(error),
            }
        }
        Err(Error::all_of(failures))
    }

    async fn start_on(
        kind: ProviderKind,
        options: &GlobalSandboxOptions,
        (settings, rules): (&Arc<Settings>, &Arc<Rules>),
        state: &State,
        name: Option<&str>,
        observer: &Observer,
    ) -> Result<Self> {
        provider::check(kind, settings)?;
        let confines = provider::abilities_of(kind).confines();
        let proxy = if confines { ProxyCommand::start(settings, state, observer).await? } else { None };
        let shared = Shared::create(kind, settings, state, name, observer).await?;
        match Sandbox::start(&shared, settings, settings.values.policy.clone(), Turn::First, observer).await {
            Ok(sandbox) => {
                announce(&sandbox, observer);
                let standing = Standing { settings: settings.clone(), rules: rules.clone(), sandbox: Some(sandbox) };
                let leases = Arc::new(Mutex::new(Leases { count: 0, last_end: Instant::now() }));
                Ok(Self { shared, options: options.clone(), proxy: proxy.into(), standing: standing.into(), leases })
            }
            Err(error) => {
                shared.clear().await;
                futures::future::OptionFuture::from(proxy.map(ProxyCommand::stop)).await;
                Err(error)
            }
        }
    }

    pub(super) async fn settings(&self) -> Arc<Settings> {
        self.standing.lock().await.settings.clone()
    }

    /// The settings and rules as they now stand on disk.
    pub(super) async fn refresh(&self, observer: &Observer) -> Result<(Arc<Settings>, Arc<Rules>)> {
        let mut standing = self.standing.lock().await;
        if standing.settings.is_stale() {
            self.reload(&mut standing, observer).await?;
        }
        Ok((standing.settings.clone(), standing.rules.clone()))
    }

    /// The session's own sandbox, or a new one with `own_policy`.
    pub(super) async fn lease(&self, own_policy: Option<ExecutionPolicy>, observer: &Observer) -> Result<Lease> {
        let mut standing = self.standing.lock().await;
        if self.shared.closing.is_cancelled() {
            return Err(session_ended());
        }
        let settings = standing.settings.clone();
        let start = |policy| Sandbox::start(&self.shared, &settings, policy, Turn::Later, observer);
        if let Some(policy) = own_policy {
            drop(standing);
            let sandbox = start(policy).await?;
            announce(&sandbox, observer);
            return Ok(Lease::new(sandbox, settings.clone(), &self.leases));
        }
        if let Some(cause) = standing.sandbox.as_ref().and_then(|sandbox| sandbox.loss()) {
            observer(Notice::info(format_args!("starting a new sandbox, since the last was lost: {cause}")));
            standing.sandbox = None;
        }
        if let Some(path) = standing.sandbox.as_ref().and_then(|sandbox| sandbox.outdated_by(observer)) {
            standing.retire(&format!("{} is new or has changed", path.display()), observer).await;
        }
        let sandbox = match &standing.sandbox {
            Some(sandbox) => sandbox.clone(),
            None => standing.sandbox.insert(start(settings.values.policy.clone()).await?).clone(),
        };
        Ok(Lease::new(sandbox, settings.clone(), &self.leases))
    }

    /// For a command that the sandbox turned away, since it no longer matches the host's files.
    pub(super) async fn retire(&self, lease: Lease, why: &str, observer: &Observer) {
        let mut standing = self.standing.lock().await;
        if standing.sandbox.as_ref().is_some_and(|held| Arc::ptr_eq(held, &lease.sandbox)) {
            standing.retire(why, observer).await;
        }
        drop(standing);
        lease.give_back(observer).await;
    }

    async fn reload(&self, standing: &mut Standing, observer: &Observer) -> Result<()> {
        let (old, new) = (standing.settings.clone(), Settings::resolve(&self.options, allow_rules)?);
        conflict::check_reload(&old, &new, &self.shared.info)?;
        let rules = Rules::of(&new)?;
        let is_news = |notice: &&Notice| !old.notices.contains(notice) && !standing.rules.notices().contains(notice);
        new.notices.iter().chain(rules.notices()).filter(is_news).for_each(|notice| observer(notice.clone()));
        if new.values != old.values {
            standing.retire("the settings have changed", observer).await;
        }
        (standing.settings, standing.rules) = (Arc::new(new), Arc::new(rules));
        Ok(())
    }

    /// The number of the session's own sandbox, and what its processes use.
    pub(super) async fn measure(&self, observer: &Observer) -> Option<(usize, Measures)> {
        let sandbox = self.standing.lock().await.sandbox.clone()?;
        let measured = sandbox.measure().await.map(|measures| (sandbox.number(), measures));
        release(sandbox, observer).await;
        measured
    }

    /// Since when the session has had no process, if it has none.
    pub(super) async fn idle_since(&self) -> Option<Instant> {
        let standing = self.standing.lock().await;
        let leases = locked(&self.leases);
        let sandbox = standing.sandbox.as_ref().map_or(Some(leases.last_end), |sandbox| sandbox.idle_since())?;
        (leases.count == 0).then_some(sandbox.max(leases.last_end))
    }

    pub(super) async fn close(&self, observer: &Observer) {
        let sandbox = self.standing.lock().await.sandbox.take();
        if let Some(sandbox) = sandbox {
            sandbox.close(observer).await;
        }
        self.shared.clear().await;
        let proxy = locked(&self.proxy).take();
        if let Some(proxy) = proxy {
            proxy.stop().await;
        }
    }
}

fn announce(sandbox: &Sandbox, observer: &Observer) {
    sandbox.boundary().notices.iter().for_each(|notice| observer(notice.clone()));
}

impl Standing {
    /// Has the sandbox take no new commands. It ends with the last one that is running in it.
    async fn retire(&mut self, why: &str, observer: &Observer) {
        let Some(old) = self.sandbox.take() else { return };
        let jobs = old.retire();
        if !jobs.is_empty() {
            let jobs = jobs.iter().map(|line| format!("`{line}`")).collect::<Vec<_>>().join(", ");
            observer(Notice::warning(format_args!(
                "{why}, so the sandbox was replaced; that ended the background jobs of {jobs}"
            )));
        }
        release(old, observer).await;
    }
}
