//! A command that the guest has been told to start.

use std::path::Path;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use cofferdam_base::error::{Result, too_large};
use cofferdam_base::wire::Frame;
use cofferdam_policy::boundary::FileDenial;
use cofferdam_policy::settings::Memory;
use cofferdam_protocol::{Measures, SUPPORT, Spawn, ToGuest, ToHost, Usage};
use tokio::time::Instant;

use super::launch::Guest;
use super::link::{Channel, Down, Link};
use super::secrets::Secrets;
use super::streams::{self, End};
use crate::command::execution::{Controller, Controls, Sink};

const START_PATIENCE: Duration = Duration::from_secs(60);
/// A start may take this long however short the time-out is.
const LEAST_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) enum Spawned {
    Started(Process),
    /// The mount on this path has fallen off, so nothing was started.
    Uncovered(PathBuf),
}

pub(crate) struct Process {
    channel: Channel,
    /// The sandbox's limit.
    memory: Option<Memory>,
    is_job: bool,
    began: Instant,
    timeout: Option<Duration>,
}

/// What makes a command a job. It lives as long as the command runs.
pub(crate) struct JobHandle {
    pub(super) controller: Controller,
    pub(super) label: String,
    started: OnceLock<Address>,
}

struct Address {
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
        let (mut channel, mut began) = (guest.link.open(), Instant::now());
        guest.link.spawn(&channel, order, label, job.is_some()).map_err(|_| too_large())?;
        let patience = timeout.map_or(START_PATIENCE, |timeout| timeout.clamp(LEAST_PATIENCE, START_PATIENCE));
        match tokio::time::timeout(patience, channel.frames.recv()).await {
            Ok(Some(Frame::Message(ToHost::Uncovered(path)))) => return Ok(Spawned::Uncovered(path)),
            // Without an answer it may have started, so it must not be tried again: the relay reports the loss.
            Ok(Some(Frame::Message(ToHost::Started)) | None) => began = Instant::now(),
            // The relay finds its time used up.
            Err(_) if patience < START_PATIENCE => {}
            Ok(Some(_)) | Err(_) => guest.link.end(Down::Lost("it did not answer".to_owned())),
        }
        if let Some(job) = job {
            job.started.get_or_init(|| Address {
                sandbox: guest.number,
                link: Arc::downgrade(&guest.link),
                channel: channel.id,
            });
        }
        let memory = guest.boundary().limits.memory.as_ref().map(|given| given.value);
        Ok(Spawned::Started(Self { channel, memory, is_job: job.is_some(), began, timeout }))
    }

    /// Sees it through to its end.
    pub(crate) async fn attend(self, controls: &mut Controls, sink: &Sink) -> End {
        let (link, id) = (self.channel.link.clone(), self.channel.id);
        let end = streams::relay(&link, self.channel, controls, sink, (self.began, self.timeout), self.memory).await;
        if self.is_job {
            // Its number is the only handle on what it started.
            link.sender.send(id, &ToGuest::Kill);
        }
        end
    }
}

/// Without mounts, the support folder is where the host has it.
fn locate_support(order: &mut Spawn, support: &Path) {
    let (inside, real) = (format!("{SUPPORT}/"), format!("{}/", support.display()));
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
    pub(crate) async fn usage(&self, known: Option<(usize, &Measures)>) -> Option<Usage> {
        let address = self.started.get()?;
        let of_job = |all: &Measures| all.commands.iter().find(|(at, _)| *at == address.channel).map(|(_, used)| *used);
        match known {
            Some((sandbox, measures)) if sandbox == address.sandbox => of_job(measures),
            _ => of_job(&address.link.upgrade()?.measure().await?),
        }
    }
}
