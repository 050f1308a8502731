//! A session's state: its settings, and the sandbox that takes new commands.

use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime};

use super::job_table::{JobHandle, JobTable};
use super::lease::{Guarded, Turn};
use super::shells::Shells;
use super::{conflict, sweep};
use crate::boundary::Provenance;
use crate::command::execution;
use crate::error::{Error, ErrorKind, Result};
use crate::notice::{Notice, Observer};
use crate::rules::Rules;
use crate::sandbox::Sandbox;
use crate::sandbox::link::{Down, Link};
use crate::sandbox::proxy_command::ProxyCommand;
use crate::sandbox::shared::Shared;
use crate::settings::{ExecutionPolicy, GlobalSandboxOptions, ProviderKind, Settings};
use crate::state::State;
use crate::{locked, provider};

pub(crate) struct Core {
    pub(crate) shared: Arc<Shared>,
    pub(crate) shells: Shells,
    pub(crate) jobs: JobTable,
    options: GlobalSandboxOptions,
    proxy: Mutex<Option<ProxyCommand>>,
    provenance: Arc<Provenance>,
    /// Held while a sandbox is chosen or replaced.
    current: tokio::sync::Mutex<Current>,
    activity: Mutex<Activity>,
}

struct Current {
    settings: Arc<Settings>,
    rules: Arc<Rules>,
    /// None until the next command once it has been retired.
    guarded: Option<Arc<Guarded>>,
}

struct Activity {
    commands: usize,
    last: Instant,
}

/// A sandbox for one command. The last lease of a retired or one-off sandbox ends it.
pub(crate) struct Lease {
    core: Arc<Core>,
    guarded: Arc<Guarded>,
    pub(crate) settings: Arc<Settings>,
    began: SystemTime,
    is_job: bool,
}

impl Core {
    pub(crate) async fn start(
        options: &GlobalSandboxOptions,
        name: Option<&str>,
        observer: &Observer,
    ) -> Result<Arc<Self>> {
        let settings = Arc::new(Settings::resolve(options)?);
        let rules = Arc::new(Rules::of(&settings)?);
        settings.notices.iter().chain(rules.notices()).for_each(|notice| observer(notice.clone()));
        let state = State::open(&settings.host)?;
        sweep::remove_orphans(&settings.host, &state).await?;

        let mut failures = Vec::new();
        let chosen = provider::candidates(settings.provider(), &settings);
        let fallbacks = provider::fallbacks(&settings).into_iter().filter(|kind| !chosen.contains(kind));
        for kind in chosen.iter().copied().chain(fallbacks) {
            match Self::start_on(kind, options, (&settings, &rules), &state, name, observer).await {
                Ok(core) => {
                    if let Some(failure) = failures.first().filter(|_| !chosen.contains(&kind)) {
                        observer(Notice::warning(format_args!(
                            "fell back to {kind}, with this machine's own tools: {failure}"
                        )));
                    }
                    return Ok(Arc::new(core));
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
        let proxy =
            if kind == ProviderKind::None { None } else { ProxyCommand::start(settings, state, observer).await? };
        let shared = Shared::create(kind, settings, state, name, observer).await?;
        let provenance = Arc::new(Provenance::new());
        match Guarded::start(&shared, &provenance, settings, settings.values.policy.clone(), Turn::First, observer)
            .await
        {
            Ok(guarded) => {
                announce(&guarded, observer);
                let current =
                    Current { settings: settings.clone(), rules: rules.clone(), guarded: Some(guarded) }.into();
                Ok(Self {
                    shared,
                    shells: Shells::default(),
                    jobs: JobTable::default(),
                    options: options.clone(),
                    proxy: proxy.into(),
                    provenance,
                    current,
                    activity: Activity { commands: 0, last: Instant::now() }.into(),
                })
            }
            Err(error) => {
                shared.clear().await;
                futures::future::OptionFuture::from(proxy.map(ProxyCommand::stop)).await;
                Err(error)
            }
        }
    }

    pub(crate) async fn settings(&self) -> Arc<Settings> {
        self.current.lock().await.settings.clone()
    }

    /// The settings and rules as they now stand on disk.
    pub(crate) async fn refresh(&self, observer: &Observer) -> Result<(Arc<Settings>, Arc<Rules>)> {
        let mut current = self.current.lock().await;
        if current.settings.is_stale() {
            self.reload(&mut current, observer).await?;
        }
        Ok((current.settings.clone(), current.rules.clone()))
    }

    /// The sandbox for a command with this policy of its own.
    pub(crate) async fn lease(self: &Arc<Self>, policy: &ExecutionPolicy, observer: &Observer) -> Result<Lease> {
        let mut current = self.current.lock().await;
        if self.shared.closing.is_cancelled() {
            return Err(execution::session_ended());
        }
        let settings = current.settings.clone();
        let start = |policy| Guarded::start(&self.shared, &self.provenance, &settings, policy, Turn::Later, observer);
        if !policy.fits_in(&settings.values.policy) {
            drop(current);
            let guarded = start(policy.beside(&settings.values.policy)).await?;
            announce(&guarded, observer);
            return Ok(self.lease_of(guarded, settings.clone()));
        }
        if let Some(Down::Lost(cause)) = current.guarded.as_ref().and_then(|guarded| guarded.sandbox.link.down()) {
            observer(Notice::info(format_args!("starting a new sandbox, since the last was lost: {cause}")));
            current.guarded = None;
        }
        if let Some(path) = current.guarded.as_ref().and_then(|guarded| guarded.outdated_by(observer)) {
            current.retire(&format!("{} is new or has changed", path.display()), observer).await;
        }
        let guarded = match &current.guarded {
            Some(guarded) => guarded.clone(),
            None => current.guarded.insert(start(settings.values.policy.clone()).await?).clone(),
        };
        Ok(self.lease_of(guarded, settings.clone()))
    }

    async fn reload(&self, current: &mut Current, observer: &Observer) -> Result<()> {
        let (old, new) = (current.settings.clone(), Settings::resolve(&self.options)?);
        conflict::check_reload(&old, &new, &self.shared.info)?;
        let rules = Rules::of(&new)?;
        let is_news = |notice: &&Notice| !old.notices.contains(notice) && !current.rules.notices().contains(notice);
        new.notices.iter().chain(rules.notices()).filter(is_news).for_each(|notice| observer(notice.clone()));
        if new.values != old.values {
            current.retire("the settings have changed", observer).await;
        }
        (current.settings, current.rules) = (Arc::new(new), Arc::new(rules));
        Ok(())
    }

    fn lease_of(self: &Arc<Self>, guarded: Arc<Guarded>, settings: Arc<Settings>) -> Lease {
        locked(&self.activity).commands += 1;
        guarded.lease_begun();
        Lease { core: self.clone(), guarded, settings, began: SystemTime::now(), is_job: false }
    }

    pub(crate) async fn link(&self) -> Option<Arc<Link>> {
        self.current.lock().await.guarded.as_ref().map(|guarded| guarded.sandbox.link.clone())
    }

    /// Since when the session has had no process, if it has none.
    pub(crate) async fn idle_since(&self) -> Option<Instant> {
        let current = self.current.lock().await;
        let activity = locked(&self.activity);
        let sandbox =
            current.guarded.as_ref().map_or(Some(activity.last), |guarded| guarded.sandbox.link.idle_since())?;
        (activity.commands == 0).then_some(sandbox.max(activity.last))
    }

    pub(crate) async fn close(&self, observer: &Observer) {
        let guarded = self.current.lock().await.guarded.take();
        if let Some(guarded) = guarded {
            guarded.close(observer).await;
        }
        self.shared.clear().await;
        let proxy = locked(&self.proxy).take();
        if let Some(proxy) = proxy {
            proxy.stop().await;
        }
    }
}

fn announce(guarded: &Guarded, observer: &Observer) {
    guarded.sandbox.boundary.notices.iter().for_each(|notice| observer(notice.clone()));
}

impl Current {
    /// Has the sandbox take no new commands. It ends with the last one that is running in it.
    async fn retire(&mut self, why: &str, observer: &Observer) {
        let Some(old) = self.guarded.take() else { return };
        old.sandbox.network.stop_publishing();
        let jobs = [old.sandbox.link.background_jobs(), old.cancel_jobs()].concat();
        if !jobs.is_empty() {
            let jobs = jobs.iter().map(|line| format!("`{line}`")).collect::<Vec<_>>().join(", ");
            observer(Notice::warning(format_args!(
                "{why}, so the sandbox was replaced; that ended the background jobs of {jobs}"
            )));
        }
        release(old, observer).await;
    }
}

async fn release(guarded: Arc<Guarded>, observer: &Observer) {
    if let Some(last) = Arc::into_inner(guarded) {
        last.close(observer).await;
    }
}

impl Lease {
    pub(crate) fn sandbox(&self) -> &Sandbox {
        &self.guarded.sandbox
    }

    pub(crate) fn exports(&self) -> &ExecutionPolicy {
        &self.guarded.exports
    }

    /// A job is background work: it does not keep a retired sandbox alive, and the user's own
    /// changes to the project are not blamed on it.
    pub(crate) fn detach(&mut self, handle: &Arc<JobHandle>, channel: u32) {
        let _ = handle.place.set((Arc::downgrade(&self.sandbox().link), channel));
        self.guarded.adopt(handle);
        self.guarded.lease_ended();
        self.is_job = true;
    }

    /// For a command that has run.
    pub(crate) async fn end(self, observer: &Observer) {
        if !self.is_job {
            self.core.provenance.command_ran(self.began);
            self.guarded.command_ended(observer);
        }
        self.give_back(observer).await;
    }

    /// For a command that the sandbox turned away, since it no longer matches the host's files.
    pub(crate) async fn retire(self, why: &str, observer: &Observer) {
        let mut current = self.core.current.lock().await;
        if current.guarded.as_ref().is_some_and(|held| Arc::ptr_eq(held, &self.guarded)) {
            current.retire(why, observer).await;
        }
        drop(current);
        self.give_back(observer).await;
    }

    async fn give_back(self, observer: &Observer) {
        let guarded = self.guarded.clone();
        drop(self);
        release(guarded, observer).await;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.is_job {
            self.guarded.lease_ended();
        }
        let mut activity = locked(&self.core.activity);
        *activity = Activity { commands: activity.commands - 1, last: Instant::now() };
    }
}
