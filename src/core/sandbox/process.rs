//! A command that the guest has been told to start.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use cofferdam_base::error::{Result, too_large};
use cofferdam_base::tasks::locked;
use cofferdam_base::wire::Frame;
use cofferdam_policy::boundary::FileDenial;
use cofferdam_protocol::{SUPPORT, Spawn, ToGuest, ToHost, Usage, UsageReport};
use tokio::time::Instant;

use super::guest::{Guest, ImposedEnds};
use super::link::{Channel, Down, Link};
use super::secrets::Secrets;
use super::streams::{self, End, RunLimits};
use crate::command::execution::{Controller, Controls, Sink};

const START_TIMEOUT: Duration = Duration::from_secs(60);
/// A start may take this long however short the time-out is.
const MIN_START_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) enum Spawned {
    Started(Process),
    /// The mount on this path has fallen off, so nothing was started.
    Uncovered(PathBuf),
}

pub(crate) struct Process {
    channel: Channel,
    is_job: bool,
    limits: RunLimits,
    imposed_ends: ImposedEnds,
}

/// What makes a command a job. It lives as long as the command runs.
pub(crate) struct JobHandle {
    pub(super) controller: Controller,
    pub(super) label: String,
    started: OnceLock<JobLocation>,
}

struct JobLocation {
    sandbox: usize,
    link: Weak<Link>,
    channel: u32,
}

impl Process {
    pub(super) async fn start(
        guest: &Guest,
        mut order: Spawn,
        label: String,
        job: Option<&JobHandle>,
        timeout: Option<Duration>,
    ) -> Result<Spawned> {
        Secrets::conceal(&guest.vault, &mut order);
        if guest.boundary().abilities.denies == FileDenial::ByName {
            locate_support(&mut order, &guest.places.support);
        }
        let label = guest.vault.concealed(label);
        let mut channel = guest.link.open();
        let mut began = Instant::now();
        guest.link.spawn(&channel, order, label, job.is_some()).map_err(|_| too_large())?;
        let start_timeout = timeout.map_or(START_TIMEOUT, |timeout| timeout.clamp(MIN_START_TIMEOUT, START_TIMEOUT));
        match tokio::time::timeout(start_timeout, channel.frames.recv()).await {
            Ok(Some(Frame::Message(ToHost::Uncovered(path)))) => return Ok(Spawned::Uncovered(path)),
            // Without an answer it may have started, so it must not be tried again: the relay reports the loss.
            Ok(Some(Frame::Message(ToHost::Started)) | None) => began = Instant::now(),
            // The command's own time-out has passed, which the relay reports.
            Err(_) if start_timeout < START_TIMEOUT => {}
            Ok(Some(_)) | Err(_) => guest.link.end(Down::Lost("it did not answer".to_owned())),
        }
        if let Some(job) = job {
            job.started.get_or_init(|| JobLocation {
                sandbox: guest.number,
                link: Arc::downgrade(&guest.link),
                channel: channel.id,
            });
        }
        let memory = guest.boundary().limits.memory.as_ref().map(|given| given.value);
        let limits = RunLimits { began, timeout, memory };
        Ok(Spawned::Started(Self { channel, is_job: job.is_some(), limits, imposed_ends: guest.imposed_ends.clone() }))
    }

    /// What the guest calls the command.
    pub(crate) fn channel(&self) -> u32 {
        self.channel.id
    }

    /// Relays the command's streams and signals until it ends.
    pub(crate) async fn run_to_completion(self, controls: &mut Controls, sink: &Sink) -> End {
        let link = self.channel.link.clone();
        let id = self.channel.id;
        let end = streams::relay(&link, self.channel, controls, sink, self.limits).await;
        if self.is_job {
            // A job's number is the only handle on the processes that it started, so they end with it.
            link.sender.send(id, &ToGuest::Kill);
        }
        locked(&self.imposed_ends).remove(&id).unwrap_or(end)
    }
}

/// Without mounts, the support folder is where the host has it.
fn locate_support(order: &mut Spawn, support: &Path) {
    let inside = format!("{SUPPORT}/");
    let real = format!("{}/", support.display());
    for (_, value) in &mut order.env {
        match value.to_str() {
            Some(path) if path.starts_with(&inside) => *value = path.replacen(&inside, &real, 1).into(),
            Some(options) => {
                *value = options.replace(&format!("trustStore={inside}"), &format!("trustStore={real}")).into()
            }
            None => {}
        }
    }
}

impl JobHandle {
    pub(crate) fn new(controller: Controller, label: String) -> Self {
        Self { controller, label, started: OnceLock::new() }
    }

    pub(crate) fn has_started(&self) -> bool {
        self.started.get().is_some()
    }

    /// `known` is a sandbox's number and its measures, which need not be taken again.
    pub(crate) async fn usage(&self, known: Option<(usize, &UsageReport)>) -> Option<Usage> {
        let location = self.started.get()?;
        let of_job =
            |all: &UsageReport| all.commands.iter().find(|(at, _)| *at == location.channel).map(|(_, used)| *used);
        match known {
            Some((sandbox, measures)) if sandbox == location.sandbox => of_job(measures),
            _ => of_job(&location.link.upgrade()?.measure().await?),
        }
    }
}
