//! One live sandbox. Only this folder speaks to the guest.

mod bashrc;
mod home;
mod host_files;
mod launch;
mod link;
mod network;
mod process;
mod proxy_command;
mod shared;
mod streams;
mod tunnel;

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant, SystemTime};

pub(crate) use link::Down;
pub(crate) use network::Watcher;
pub(crate) use process::{JobHandle, Process, Spawned};
pub(crate) use proxy_command::ProxyCommand;
pub(crate) use shared::{Shared, remove_private};
pub(crate) use streams::End;

use self::launch::Guest;
use crate::boundary::{Boundary, Surroundings};
use crate::error::Result;
use crate::notice::{Notice, Observer};
use crate::project::Guard;
use crate::protocol::{Environment, Measures, Spawn};
use crate::settings::{ExecutionPolicy, Settings};
use crate::state::folder::Owner;
use crate::tasks::{blocking, locked};

pub(crate) struct Sandbox {
    guest: Guest,
    /// What `sandbox.bashrc` exported.
    pub(crate) exports: ExecutionPolicy,
    pub(crate) guard: Arc<Guard>,
    jobs: Mutex<Vec<Weak<JobHandle>>>,
}

/// Whether the private home is still empty.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Turn {
    First,
    Later,
}

impl Sandbox {
    pub(crate) async fn start(
        shared: &Arc<Shared>,
        settings: &Arc<Settings>,
        policy: ExecutionPolicy,
        turn: Turn,
        observer: &Observer,
    ) -> Result<Arc<Self>> {
        let inputs = (shared.clone(), settings.clone(), policy.clone());
        let draw = blocking("draw the boundary", move || {
            let (shared, settings, policy) = inputs;
            let (home, tmp) = (shared.folder.home(), shared.folder.tmp());
            let surroundings =
                Surroundings { abilities: &shared.abilities, provenance: &shared.provenance, home: &home, tmp: &tmp };
            let (boundary, found) = Boundary::new(&settings, &policy, surroundings)?;
            if turn == Turn::First {
                home::plant(&home, &boundary.seeds, Owner::of(boundary.identity.ids(), shared.host.uid))?;
            }
            let guard = Guard::new(Arc::new(boundary.clone()), found, shared.provenance.clone(), shared.state.clone());
            Ok((boundary, Arc::new(guard)))
        });
        let (boundary, guard) = draw.await?;
        let (guest, began) = (Guest::start(shared, boundary).await?, SystemTime::now());
        let exports = match bashrc::run(&guest, settings, &policy, observer).await {
            Ok(exports) => exports,
            Err(error) => {
                guest.close().await;
                return Err(error);
            }
        };
        if settings.values.bashrc.is_some() {
            let (guard, observer) = (guard.clone(), observer.clone());
            let look = move || {
                guard.after_command(began, &observer);
                Ok(())
            };
            blocking("check the project", look).await?;
        }
        Ok(Arc::new(Self { guest, exports, guard, jobs: Mutex::default() }))
    }

    /// Tells it from the session's other sandboxes.
    pub(crate) fn number(&self) -> usize {
        self.guest.number
    }

    pub(crate) fn boundary(&self) -> &Arc<Boundary> {
        &self.guest.boundary
    }

    /// The variables that the image sets.
    pub(crate) fn image_variables(&self) -> &Environment {
        &self.guest.image_variables
    }

    /// `watcher` hears of the connections that are refused from now on.
    pub(crate) async fn spawn(
        &self,
        order: Spawn,
        label: String,
        timeout: Option<Duration>,
        watcher: &Watcher,
    ) -> Result<Spawned> {
        self.guest.network.watch(watcher);
        Process::start(&self.guest, order, label, timeout).await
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

    pub(crate) fn adopt(&self, job: &Arc<JobHandle>) {
        let mut jobs = locked(&self.jobs);
        jobs.retain(|job| job.strong_count() > 0);
        jobs.push(Arc::downgrade(job));
    }

    /// Gives up its published ports and cancels its jobs. Returns the lines of all that this will end.
    pub(crate) fn retire(&self) -> Vec<String> {
        self.guest.network.stop_publishing();
        let mut ended = self.guest.link.background_jobs();
        for job in locked(&self.jobs).iter().filter_map(Weak::upgrade) {
            job.controller.cancel();
            ended.push(job.label.clone());
        }
        ended
    }

    /// Ends it, and takes a last look once nothing in it can act any more.
    pub(crate) async fn close(&self, observer: &Observer) {
        let had_jobs = !self.guest.link.background_jobs().is_empty() || !locked(&self.jobs).is_empty();
        let ending = Instant::now();
        self.guest.close().await;
        if had_jobs {
            let (guard, told) = (self.guard.clone(), observer.clone());
            let look = move || {
                guard.after_jobs(ending, &told);
                Ok(())
            };
            if let Err(error) = blocking("check the project", look).await {
                observer(Notice::warning(error));
            }
        }
    }
}
