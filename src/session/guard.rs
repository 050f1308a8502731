//! A sandbox together with the watch over what its mounts cannot prevent.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::folder::Owner;
use super::ground::Ground;
use super::job_table::Tie;
use super::sandbox::Sandbox;
use super::{bashrc, quarantine, seed};
use crate::boundary::{Boundary, Provenance, Surroundings, Suspect, Watch};
use crate::error::{Error, ErrorKind, Result};
use crate::locked;
use crate::notice::{Notice, Observer};
use crate::settings::{ExecutionPolicy, Settings};

/// A sandbox that ends this soon after a command may have had that command's jobs at work to the last.
const AFTERMATH: Duration = Duration::from_secs(1);

pub(super) struct Guarded {
    pub(super) sandbox: Sandbox,
    /// What `sandbox.bashrc` exported.
    pub(super) exports: ExecutionPolicy,
    ground: Arc<Ground>,
    provenance: Arc<Provenance>,
    vigil: Mutex<Vigil>,
    jobs: Mutex<Vec<Weak<Tie>>>,
}

struct Vigil {
    watch: Watch,
    commands: usize,
    last_end: Option<Instant>,
    outdated_by: Option<PathBuf>,
}

/// Whether the private home is still empty.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Turn {
    First,
    Later,
}

impl Guarded {
    pub(super) async fn start(
        ground: &Arc<Ground>,
        provenance: &Arc<Provenance>,
        settings: &Arc<Settings>,
        policy: ExecutionPolicy,
        turn: Turn,
        observer: &Observer,
    ) -> Result<Arc<Self>> {
        let inputs = (ground.clone(), provenance.clone(), settings.clone(), policy.clone());
        // The walk can be long, and other commands' output must keep flowing.
        let draw = tokio::task::spawn_blocking(move || {
            let (ground, provenance, settings, policy) = inputs;
            let (home, tmp) = (ground.folder.home(), ground.folder.tmp());
            let surroundings =
                Surroundings { abilities: &ground.abilities, provenance: &provenance, home: &home, tmp: &tmp };
            let (boundary, watch) = Boundary::new(&settings, &policy, surroundings)?;
            if turn == Turn::First {
                seed::plant(&home, &boundary.seeds, Owner::of(&boundary.identity, ground.host.uid))?;
            }
            Ok((boundary, watch))
        });
        let unreadable =
            |_| Error::new(ErrorKind::Io, "cannot read the project's git files").with_remedy("check `git status`");
        let (boundary, watch) = draw.await.map_err(unreadable).and_then(|drawn| drawn)?;
        let sandbox = Sandbox::start(ground, boundary).await?;
        let exports = match bashrc::run(&sandbox, settings, &policy, observer).await {
            Ok(exports) => exports,
            Err(error) => {
                sandbox.close().await;
                return Err(error);
            }
        };
        let vigil = Mutex::new(Vigil { watch, commands: 0, last_end: None, outdated_by: None });
        let guarded = Self {
            sandbox,
            exports,
            ground: ground.clone(),
            provenance: provenance.clone(),
            vigil,
            jobs: Mutex::default(),
        };
        if settings.values.bashrc.is_some() {
            guarded.command_ended(observer);
        }
        Ok(Arc::new(guarded))
    }

    /// Looks before a command. Returns a path that calls for a new sandbox, if there is one.
    pub(super) fn outdated_by(&self, observer: &Observer) -> Option<PathBuf> {
        let mut vigil = locked(&self.vigil);
        if vigil.outdated_by.is_none() {
            let suspect = if vigil.commands > 0 { Suspect::Command } else { Suspect::Host };
            self.look(&mut vigil, suspect, observer);
        }
        vigil.outdated_by.clone()
    }

    pub(super) fn adopt(&self, job: &Arc<Tie>) {
        let mut jobs = locked(&self.jobs);
        jobs.retain(|job| job.strong_count() > 0);
        jobs.push(Arc::downgrade(job));
    }

    /// Returns their labels.
    pub(super) fn cancel_jobs(&self) -> Vec<String> {
        locked(&self.jobs)
            .iter()
            .filter_map(Weak::upgrade)
            .inspect(|job| job.controller.cancel())
            .map(|job| job.label.clone())
            .collect()
    }

    pub(super) fn lease_begun(&self) {
        locked(&self.vigil).commands += 1;
    }

    pub(super) fn command_ended(&self, observer: &Observer) {
        let mut vigil = locked(&self.vigil);
        self.look(&mut vigil, Suspect::Command, observer);
        vigil.last_end = Some(Instant::now());
    }

    pub(super) fn lease_ended(&self) {
        locked(&self.vigil).commands -= 1;
    }

    /// Ends the sandbox, and takes a last look once nothing in it can act any more.
    pub(super) async fn close(&self, observer: &Observer) {
        let had_jobs = !self.sandbox.link.background_jobs().is_empty() || !locked(&self.jobs).is_empty();
        let is_aftermath = locked(&self.vigil).last_end.is_some_and(|end| end.elapsed() < AFTERMATH);
        self.sandbox.close().await;
        if had_jobs {
            self.look(&mut locked(&self.vigil), if is_aftermath { Suspect::Command } else { Suspect::Host }, observer);
        }
    }

    fn look(&self, vigil: &mut Vigil, suspect: Suspect, observer: &Observer) {
        let changes = vigil.watch.look(suspect, &self.sandbox.boundary.rules, &self.provenance);
        changes.intrusions.iter().for_each(|intrusion| observer(quarantine::impound(intrusion, &self.ground.state)));
        for path in &changes.arrivals {
            observer(Notice::warning(format_args!(
                "{} appeared between commands, and is protected from now on",
                path.display()
            )));
        }
        vigil.outdated_by = vigil.outdated_by.take().or(changes.outdated_by);
    }
}
