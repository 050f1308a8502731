//! A session's state: its settings, and the sandbox that takes new commands.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::ground::Ground;
use super::link::Down;
use super::sandbox::Sandbox;
use super::{execution, locked, sweep};
use crate::boundary::Boundary;
use crate::error::{Error, ErrorKind, Result};
use crate::notice::{Notice, Observer};
use crate::provider;
use crate::settings::{ExecutionPolicy, GlobalSandboxOptions, ProviderKind, Settings};
use crate::state::State;

pub(super) struct Core {
    pub(super) ground: Arc<Ground>,
    /// Held while a sandbox is chosen or replaced.
    current: tokio::sync::Mutex<Current>,
    activity: Mutex<Activity>,
}

struct Current {
    settings: Arc<Settings>,
    /// None after a replacement has failed.
    sandbox: Option<Arc<Sandbox>>,
}

struct Activity {
    commands: usize,
    last: Instant,
}

/// A sandbox for one command.
pub(super) struct Lease {
    core: Arc<Core>,
    pub(super) sandbox: Arc<Sandbox>,
    pub(super) settings: Arc<Settings>,
    tenancy: Tenancy,
}

#[derive(PartialEq)]
enum Tenancy {
    Shared,
    /// The sandbox was made for this command, and ends with it.
    Sole,
}

impl Core {
    pub(super) async fn start(
        options: &GlobalSandboxOptions,
        name: Option<&str>,
        observer: &Observer,
    ) -> Result<Arc<Self>> {
        let settings = Settings::resolve(options)?;
        settings.notices.iter().for_each(|notice| observer(notice.clone()));
        let state = State::open(&settings.host)?;
        sweep::remove_orphans(&settings.host, &state).await?;

        let mut failures = Vec::new();
        let chosen = provider::candidates(settings.provider(), &settings);
        for kind in chosen
            .iter()
            .copied()
            .chain(provider::fallbacks(&settings).into_iter().filter(|kind| !chosen.contains(kind)))
        {
            match Self::start_on(kind, &settings, &state, name).await {
                Ok((ground, sandbox)) => {
                    if let Some(failure) = failures.first().filter(|_| !chosen.contains(&kind)) {
                        observer(Notice::warning(format_args!(
                            "fell back to {kind}, with this machine's own tools: {failure}"
                        )));
                    }
                    sandbox.boundary.notices.iter().for_each(|notice| observer(notice.clone()));
                    let current = Current { settings: Arc::new(settings), sandbox: Some(Arc::new(sandbox)) }.into();
                    let activity = Activity { commands: 0, last: Instant::now() }.into();
                    return Ok(Arc::new(Self { ground, current, activity }));
                }
                Err(error) if error.kind() == ErrorKind::Unavailable => failures.push(error),
                Err(error) => return Err(error),
            }
        }
        Err(Error::all_of(failures))
    }

    async fn start_on(
        kind: ProviderKind,
        settings: &Settings,
        state: &State,
        name: Option<&str>,
    ) -> Result<(Arc<Ground>, Sandbox)> {
        provider::check(kind, settings)?;
        let ground = Ground::lay(kind, settings, state, name).await?;
        match start_sandbox(&ground, settings, &settings.values.policy).await {
            Ok(sandbox) => Ok((ground, sandbox)),
            Err(error) => {
                ground.clear().await;
                Err(error)
            }
        }
    }

    pub(super) async fn settings(&self) -> Arc<Settings> {
        self.current.lock().await.settings.clone()
    }

    /// The sandbox for a command with this policy of its own.
    pub(super) async fn lease(self: &Arc<Self>, policy: &ExecutionPolicy, observer: &Observer) -> Result<Lease> {
        let mut current = self.current.lock().await;
        if self.ground.closing.is_cancelled() {
            return Err(execution::session_ended());
        }
        let settings = current.settings.clone();
        let session_policy = &settings.values.policy;
        if !policy.fits_in(session_policy) {
            drop(current);
            let sandbox = start_sandbox(&self.ground, &settings, &policy.over(session_policy)).await?;
            sandbox.boundary.notices.iter().for_each(|notice| observer(notice.clone()));
            return Ok(self.lease_of(Arc::new(sandbox), settings, Tenancy::Sole));
        }
        if let Some(Down::Lost(cause)) = current.sandbox.as_ref().and_then(|sandbox| sandbox.link.down()) {
            observer(Notice::info(format_args!("starting a new sandbox, since the last was lost: {cause}")));
            current.sandbox = None;
        }
        let sandbox = match &current.sandbox {
            Some(sandbox) => sandbox.clone(),
            None => {
                current.sandbox.insert(Arc::new(start_sandbox(&self.ground, &settings, session_policy).await?)).clone()
            }
        };
        Ok(self.lease_of(sandbox, settings, Tenancy::Shared))
    }

    fn lease_of(self: &Arc<Self>, sandbox: Arc<Sandbox>, settings: Arc<Settings>, tenancy: Tenancy) -> Lease {
        locked(&self.activity).commands += 1;
        Lease { core: self.clone(), sandbox, settings, tenancy }
    }

    /// Has `sandbox` take no new commands. It ends with the last one that is running in it.
    pub(super) async fn retire(&self, sandbox: &Arc<Sandbox>, why: &str, observer: &Observer) {
        let mut current = self.current.lock().await;
        if let Some(old) = current.sandbox.take_if(|held| Arc::ptr_eq(held, sandbox)) {
            announce_replacement(&old, why, observer);
        }
    }

    /// Since when the session has had no process, if it has none.
    pub(super) async fn idle_since(&self) -> Option<Instant> {
        let current = self.current.lock().await;
        let activity = locked(&self.activity);
        let sandbox = current.sandbox.as_ref().map_or(Some(activity.last), |sandbox| sandbox.link.idle_since())?;
        (activity.commands == 0).then_some(sandbox.max(activity.last))
    }

    pub(super) async fn close(&self) {
        self.ground.clear().await;
    }
}

async fn start_sandbox(ground: &Arc<Ground>, settings: &Settings, policy: &ExecutionPolicy) -> Result<Sandbox> {
    Sandbox::start(ground, Boundary::new(settings, policy, &ground.abilities)?).await
}

/// Says nothing unless the replacement costs the user something.
fn announce_replacement(old: &Sandbox, why: &str, observer: &Observer) {
    let jobs = old.link.background_jobs();
    if !jobs.is_empty() {
        let jobs = jobs.iter().map(|line| format!("`{line}`")).collect::<Vec<_>>().join(", ");
        observer(Notice::warning(format_args!(
            "{why}, so the sandbox was replaced; that ended the background jobs of {jobs}"
        )));
    }
}

impl Lease {
    pub(super) async fn end(self) {
        if self.tenancy == Tenancy::Sole {
            self.sandbox.close().await;
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut activity = locked(&self.core.activity);
        *activity = Activity { commands: activity.commands - 1, last: Instant::now() };
    }
}
