//! A sandbox together with the watch over what its mounts cannot prevent.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::job_table::JobHandle;
use crate::boundary::{Boundary, Provenance, Surroundings, Suspect, Watch};
use crate::error::{Error, ErrorKind, Result};
use crate::locked;
use crate::notice::{Notice, Observer};
use crate::project::quarantine;
use crate::sandbox::shared::Shared;
use crate::sandbox::{Sandbox, bashrc, home};
use crate::settings::{ExecutionPolicy, Settings};
use crate::state::folder::Owner;

/// A sandbox that ends this soon after a command may have had that command's jobs at work to the last.
const AFTERMATH: Duration = Duration::from_secs(1);

pub(crate) struct Guarded {
    pub(crate) sandbox: Sandbox,
    /// What `sandbox.bashrc` exported.
    pub(crate) exports: ExecutionPolicy,
    shared: Arc<Shared>,
    provenance: Arc<Provenance>,
    watched: Mutex<WatchState>,
    jobs: Mutex<Vec<Weak<JobHandle>>>,
}

struct WatchState {
    watch: Watch,
    commands: usize,
    last_end: Option<Instant>,
    outdated_by: Option<PathBuf>,
}

/// Whether the private home is still empty.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Turn {
    First,
    Later,
}

impl Guarded {
    pub(crate) async fn start(
        shared: &Arc<Shared>,
        provenance: &Arc<Provenance>,
        settings: &Arc<Settings>,
        policy: ExecutionPolicy,
        turn: Turn,
        observer: &Observer,
    ) -> Result<Arc<Self>> {
        let inputs = (shared.clone(), provenance.clone(), settings.clone(), policy.clone());
        // The walk can be long, and other commands' output must keep flowing.
        let draw = tokio::task::spawn_blocking(move || {
            let (shared, provenance, settings, policy) = inputs;
            let (home, tmp) = (shared.folder.home(), shared.folder.tmp());
            let surroundings =
                Surroundings { abilities: &shared.abilities, provenance: &provenance, home: &home, tmp: &tmp };
            let (boundary, watch) = Boundary::new(&settings, &policy, surroundings)?;
            if turn == Turn::First {
                home::plant(&home, &boundary.seeds, Owner::of(&boundary.identity, shared.host.uid))?;
            }
            Ok((boundary, watch))
        });
        let unreadable =
            |_| Error::new(ErrorKind::Io, "cannot read the project's git files").with_remedy("check `git status`");
        let (boundary, watch) = draw.await.map_err(unreadable).and_then(|drawn| drawn)?;
        let sandbox = Sandbox::start(shared, boundary).await?;
        let exports = match bashrc::run(&sandbox, settings, &policy, observer).await {
            Ok(exports) => exports,
            Err(error) => {
                sandbox.close().await;
                return Err(error);
            }
        };
        let watched = Mutex::new(WatchState { watch, commands: 0, last_end: None, outdated_by: None });
        let guarded = Self {
            sandbox,
            exports,
            shared: shared.clone(),
            provenance: provenance.clone(),
            watched,
            jobs: Mutex::default(),
        };
        if settings.values.bashrc.is_some() {
            guarded.command_ended(observer);
        }
        Ok(Arc::new(guarded))
    }

    /// Looks before a command. Returns a path that calls for a new sandbox, if there is one.
    pub(crate) fn outdated_by(&self, observer: &Observer) -> Option<PathBuf> {
        let mut watched = locked(&self.watched);
        if watched.outdated_by.is_none() {
            let suspect = if watched.commands > 0 { Suspect::Command } else { Suspect::Host };
            self.look(&mut watched, suspect, observer);
        }
        watched.outdated_by.clone()
    }

    pub(crate) fn adopt(&self, job: &Arc<JobHandle>) {
        let mut jobs = locked(&self.jobs);
        jobs.retain(|job| job.strong_count() > 0);
        jobs.push(Arc::downgrade(job));
    }

    /// Returns their labels.
    pub(crate) fn cancel_jobs(&self) -> Vec<String> {
        locked(&self.jobs)
            .iter()
            .filter_map(Weak::upgrade)
            .inspect(|job| job.controller.cancel())
            .map(|job| job.label.clone())
            .collect()
    }

    pub(crate) fn lease_begun(&self) {
        locked(&self.watched).commands += 1;
    }

    pub(crate) fn command_ended(&self, observer: &Observer) {
        let mut watched = locked(&self.watched);
        self.look(&mut watched, Suspect::Command, observer);
        watched.last_end = Some(Instant::now());
    }

    pub(crate) fn lease_ended(&self) {
        locked(&self.watched).commands -= 1;
    }

    /// Ends the sandbox, and takes a last look once nothing in it can act any more.
    pub(crate) async fn close(&self, observer: &Observer) {
        let had_jobs = !self.sandbox.link.background_jobs().is_empty() || !locked(&self.jobs).is_empty();
        let is_aftermath = locked(&self.watched).last_end.is_some_and(|end| end.elapsed() < AFTERMATH);
        self.sandbox.close().await;
        if had_jobs {
            self.look(
                &mut locked(&self.watched),
                if is_aftermath { Suspect::Command } else { Suspect::Host },
                observer,
            );
        }
    }

    fn look(&self, watched: &mut WatchState, suspect: Suspect, observer: &Observer) {
        let changes = watched.watch.look(suspect, &self.sandbox.boundary.rules, &self.provenance);
        changes.intrusions.iter().for_each(|intrusion| observer(quarantine::hold_back(intrusion, &self.shared.state)));
        for path in &changes.arrivals {
            observer(Notice::warning(format_args!(
                "{} appeared between commands, and is protected from now on",
                path.display()
            )));
        }
        watched.outdated_by = watched.outdated_by.take().or(changes.outdated_by);
    }
}
