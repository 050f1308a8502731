//! One live sandbox. Only this folder speaks to the guest.

mod allowed;
mod bashrc;
mod copy;
mod drawing;
mod git_calls;
mod home;
mod host_files;
mod host_links;
mod launch;
mod link;
mod loopback;
mod network;
mod process;
mod proxy_command;
mod resources;
mod secrets;
mod streams;
mod tunnel;
mod way_out;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant, SystemTime};

use cofferdam_base::error::Result;
use cofferdam_base::notice::{Notice, Observer};
use cofferdam_base::tasks::{blocking, locked};
use cofferdam_policy::boundary::Boundary;
use cofferdam_policy::settings::{ExecutionPolicy, Settings};
use cofferdam_protocol::{Environment, Measures, Spawn};
pub(crate) use link::Down;
pub(crate) use network::Sharing;
pub(crate) use process::{JobHandle, Process, Spawned};
pub(crate) use proxy_command::ProxyCommand;
pub(crate) use resources::{SessionResources, remove_private};
pub(crate) use streams::End;
pub(crate) use way_out::Watcher;

use self::launch::Guest;
use crate::project::{Direction, Findings, Guard, Outdated, Processes};
use crate::state::folder::Owner;

pub(crate) struct Sandbox {
    guest: Guest,
    /// What `sandbox.bashrc` exported.
    pub(crate) exports: ExecutionPolicy,
    pub(crate) guard: Arc<Guard>,
    shared: Arc<SessionResources>,
    /// What it was drawn from.
    source: (Arc<Settings>, ExecutionPolicy),
    jobs: Mutex<Vec<Weak<JobHandle>>>,
    /// Whether the journal has a span for the processes that its commands have left behind.
    pub(crate) has_leftover_span: AtomicBool,
}

/// Whether the private home is still empty.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Turn {
    First,
    Later,
}

impl Sandbox {
    pub(crate) async fn start(
        shared: &Arc<SessionResources>,
        settings: &Arc<Settings>,
        policy: ExecutionPolicy,
        (turn, sharing): (Turn, Sharing),
        observer: &Observer,
    ) -> Result<Arc<Self>> {
        let keyring = if shared.abilities.confines() { shared.secrets.keyring(&policy, settings).await? } else { None };
        let inputs = (shared.clone(), settings.clone(), policy.clone(), keyring.clone());
        let drawn_at = SystemTime::now();
        let draw = blocking("work out the sandbox's paths", move || {
            let (shared, settings, policy, keyring) = inputs;
            let (mut boundary, watch) = drawing::draw(&shared, &settings, &policy, keyring.as_deref())?;
            let (home, owner) = (shared.folder.home(), Owner::of(boundary.identity.ids(), shared.host.uid));
            if turn == Turn::First {
                home::plant(&home, &boundary.seeds, owner)?;
            }
            let said = shared.linker.prepare(&boundary, &home, &shared.cache, owner)?;
            boundary.notices.extend(said);
            Ok((boundary, watch))
        });
        let (boundary, watch) = draw.await?;
        let ((guest, guard), began) =
            (Guest::start(shared, boundary, (watch, drawn_at), (sharing, keyring), observer).await?, SystemTime::now());
        let exports = match bashrc::run(&guest, settings, &policy, observer).await {
            Ok(exports) => exports,
            Err(error) => {
                guest.close().await;
                return Err(error);
            }
        };
        if settings.values.bashrc.is_some() {
            let guard = guard.clone();
            launch::check(&shared.notices, move || guard.after_command(began, "").notices).await;
        }
        Ok(Arc::new(Self {
            guest,
            exports,
            guard,
            shared: shared.clone(),
            source: (settings.clone(), policy),
            jobs: Mutex::default(),
            has_leftover_span: AtomicBool::default(),
        }))
    }

    /// Tells it from the session's other sandboxes.
    pub(crate) fn number(&self) -> usize {
        self.guest.number
    }

    pub(crate) fn boundary(&self) -> Arc<Boundary> {
        self.guest.boundary()
    }

    /// Gives it the mounts that it lacks, where the provider can.
    pub(crate) async fn renew(&self) -> Result<()> {
        drawing::renew((&self.guest, &self.guard), &self.shared, self.source.clone()).await
    }

    /// Whether it has no process at all, not even a named shell.
    pub(crate) fn is_unused(&self) -> bool {
        !self.guest.link.census().has_processes
    }

    pub(crate) async fn has_servers(&self) -> bool {
        !self.is_unused() && !self.guest.link.ports().await.is_empty()
    }

    /// The variables that the image sets.
    pub(crate) fn image_variables(&self) -> &Environment {
        &self.guest.image_variables
    }

    /// `watcher` hears of the connections that are refused from now on.
    pub(crate) async fn spawn(
        &self,
        (order, label): (Spawn, String),
        job: Option<&Arc<JobHandle>>,
        timeout: Option<Duration>,
        watcher: &Watcher,
    ) -> Result<Spawned> {
        if let Some(copy) = &self.guest.copy {
            copy.synchronise(Direction::Out).await?;
            if let Some(Outdated::Uncovered(path)) = self.guard.outdated() {
                return Ok(Spawned::Uncovered(path));
            }
        }
        self.guest.network.watch(watcher);
        self.shared.ports.loopback.update().await;
        let spawned = Process::start(&self.guest, order, label, job.map(Arc::as_ref), timeout).await?;
        if let (Spawned::Started(_), Some(job)) = (&spawned, job) {
            let mut jobs = locked(&self.jobs);
            jobs.retain(|job| job.strong_count() > 0);
            jobs.push(Arc::downgrade(job));
        }
        Ok(spawned)
    }

    /// Brings back what has changed in its copy of the project, if it has one, and says what did not come.
    pub(crate) async fn bring_back(&self, direction: Direction, line: impl FnOnce() -> String) -> Result<Findings> {
        let Some(copy) = self.guest.copy.clone() else { return Ok(Findings::default()) };
        copy.synchronise(direction).await?;
        let line = line();
        blocking("read what was held back", move || copy.take_findings(&line)).await
    }

    /// The same, where no caller is waiting.
    pub(crate) async fn save(&self) {
        if self.guest.copy.is_some() && self.guest.link.down().is_none() && !self.shared.closing.is_cancelled() {
            let failed = |error| vec![Notice::warning(format_args!("a sandbox's last changes are lost: {error}"))];
            let notices =
                self.bring_back(Direction::Both, String::new).await.map_or_else(failed, |findings| findings.notices);
            let guard = self.guard.clone();
            launch::check(&self.shared.notices, move || [notices, guard.meanwhile()].concat()).await;
        }
    }

    /// Looks at the project while the guest can still say what its processes have been doing.
    pub(crate) async fn look_if_busy(&self) {
        if self.idle_since().is_none() {
            let guard = self.guard.clone();
            launch::check(&self.shared.notices, move || guard.meanwhile()).await;
        }
    }

    /// Why it has ended, if nobody asked for that.
    pub(crate) fn loss(&self) -> Option<&str> {
        match self.guest.link.down() {
            Some(Down::Lost(cause)) => Some(cause),
            Some(Down::Closed) | None => None,
        }
    }

    /// Since when it has had no process, if it has none.
    pub(crate) fn idle_since(&self) -> Option<Instant> {
        self.guest.link.idle_since()
    }

    /// None if the guest does not answer.
    pub(crate) async fn measure(&self) -> Option<Measures> {
        self.guest.link.measure().await
    }

    /// Gives up its published ports, since new commands go to another sandbox.
    pub(crate) fn retire(&self) {
        self.guest.network.stop_publishing();
    }

    /// The lines of the commands that have ended, and whose processes have not.
    pub(crate) fn leftovers(&self) -> Vec<String> {
        if self.idle_since().is_none() { self.guest.link.background_jobs() } else { Vec::new() }
    }

    /// The lines of its jobs, and of the commands that have left processes behind.
    pub(crate) fn jobs(&self) -> Vec<String> {
        let mut lines = self.guest.link.background_jobs();
        lines.extend(
            locked(&self.jobs)
                .iter()
                .filter_map(Weak::upgrade)
                .map(|job| self.guest.vault.concealed(job.label.clone())),
        );
        lines
    }

    pub(crate) fn cancel_jobs(&self) {
        locked(&self.jobs).iter().filter_map(Weak::upgrade).for_each(|job| job.controller.cancel());
    }

    /// Ends it, and waits for the last look at the project. What that finds is kept for the next caller.
    pub(crate) async fn close(&self) {
        self.save().await;
        self.guest.close().await;
    }
}
