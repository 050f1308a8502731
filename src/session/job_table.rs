//! Keeping a session's jobs and the end of their output.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::current::Core;
use super::run;
use crate::command::Command;
use crate::command::execution::{Controller, Event, Execution, Stdin};
use crate::command::jobs::{Activity, JobInfo, JobOutput, Reply, Request};
use crate::error::{Error, Result};
use crate::locked;
use crate::protocol::Signal;
use crate::sandbox::link::Link;

const MAX_OUTPUT: usize = 1 << 20;
/// Past this, the oldest finished job is forgotten.
const MAX_JOBS: usize = 128;
const GRACE: Duration = Duration::from_secs(2);
const WRITE_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct JobTable(Mutex<BTreeMap<u32, Arc<Job>>>);

/// What makes a command a job. It lives as long as the command runs.
pub(crate) struct JobHandle {
    pub(crate) controller: Controller,
    pub(crate) label: String,
    /// Its sandbox and its channel, once it has started.
    pub(crate) place: OnceLock<(Weak<Link>, u32)>,
}

struct Job {
    label: String,
    handle: Weak<JobHandle>,
    controller: Controller,
    stdin: tokio::sync::Mutex<Option<Stdin>>,
    /// The end of its output, and how much came before that.
    output: Mutex<(VecDeque<u8>, u64)>,
    exit_code: OnceLock<u8>,
    ended: CancellationToken,
}

impl JobTable {
    pub(crate) async fn serve(&self, core: &Arc<Core>, request: Request) -> Result<Reply> {
        let id = match request {
            Request::List => return Ok(Reply::Activity(self.activity(core).await)),
            Request::Start(command) => return self.start(core, *command).await.map(Reply::Job),
            Request::Read(id, _) | Request::Write(id, _) | Request::CloseInput(id) | Request::Stop(id) => id,
        };
        let job = self.find(id)?;
        match request {
            Request::Read(_, from) => return Ok(Reply::Output(job.read(id, from))),
            Request::Write(_, bytes) => job.write(id, &bytes).await?,
            Request::CloseInput(_) => *job.stdin.lock().await = None,
            _ => job.stop().await,
        }
        Ok(Reply::Job(job.info(id)))
    }

    fn find(&self, id: u32) -> Result<Arc<Job>> {
        let jobs = locked(&self.0);
        jobs.get(&id).cloned().ok_or_else(|| unknown(id, jobs.keys().copied()))
    }

    async fn start(&self, core: &Arc<Core>, mut command: Command) -> Result<JobInfo> {
        self.make_room()?;
        let (execution, controls, sink) = Execution::new(&command);
        let (controller, label) = (execution.controller(), command.label());
        let handle =
            Arc::new(JobHandle { controller: controller.clone(), label: label.clone(), place: OnceLock::new() });
        command.job = Some(handle.clone());
        run::launch(core, command, controls, sink);
        let mut execution = execution.started().await?;
        let (stdin, (output, exit_code, ended)) = (execution.stdin().into(), Default::default());
        let job = Arc::new(Job { label, handle: Arc::downgrade(&handle), controller, stdin, output, exit_code, ended });
        tokio::spawn(job.clone().follow(execution));
        if handle.place.get().is_none() {
            // A rule refused it.
            job.ended.cancelled().await;
        }
        let mut jobs = locked(&self.0);
        let id = jobs.last_key_value().map_or(1, |(last, _)| last + 1);
        Ok(jobs.entry(id).or_insert(job).info(id))
    }

    fn make_room(&self) -> Result<()> {
        let mut jobs = locked(&self.0);
        if jobs.len() >= MAX_JOBS {
            // Never the last, from which the next number is counted.
            let finished = jobs.iter().take(MAX_JOBS - 1).find(|(_, job)| job.ended.is_cancelled()).map(|(&id, _)| id);
            jobs.remove(
                &finished
                    .ok_or_else(|| Error::invalid(format_args!("{MAX_JOBS} jobs are running"), "stop some of them"))?,
            );
        }
        Ok(())
    }

    async fn activity(&self, core: &Core) -> Activity {
        let jobs = locked(&self.0).clone();
        let main = core.link().await;
        let measured = futures::future::OptionFuture::from(main.as_ref().map(Link::measure)).await.flatten();
        let mut activity = Activity { usage: measured.as_ref().and_then(|it| it.whole), jobs: Vec::new() };
        for (id, job) in jobs {
            let mut info = job.info(id);
            if let Some((link, channel)) = job
                .handle
                .upgrade()
                .and_then(|handle| handle.place.get().and_then(|(link, at)| Some((link.upgrade()?, *at))))
            {
                let is_in_main = main.as_ref().is_some_and(|main| Arc::ptr_eq(main, &link));
                let measured = if is_in_main { measured.clone() } else { link.measure().await };
                info.usage = measured
                    .and_then(|it| it.commands.into_iter().find(|(at, _)| *at == channel))
                    .map(|(_, usage)| usage);
            }
            activity.jobs.push(info);
        }
        activity
    }
}

pub(crate) fn unknown(id: u32, known: impl Iterator<Item = u32>) -> Error {
    let known: Vec<_> = known.map(|id| id.to_string()).collect();
    let remedy = if known.is_empty() {
        "this session has no jobs: start one first".to_owned()
    } else {
        format!("use one of: {}", known.join(", "))
    };
    Error::invalid(format_args!("there is no job {id}"), remedy)
}

impl Job {
    fn info(&self, id: u32) -> JobInfo {
        JobInfo { id, command: self.label.clone(), exit_code: self.exit_code.get().copied(), usage: None }
    }

    async fn follow(self: Arc<Self>, mut execution: Execution) {
        while let Some(event) = execution.next().await {
            let (kept, dropped) = &mut *locked(&self.output);
            match event {
                Event::Output(_, bytes) => kept.extend(&bytes[..]),
                Event::Notice(notice) => kept.extend(format!("cofferdam: {notice}\n").bytes()),
            }
            let excess = kept.len().saturating_sub(MAX_OUTPUT);
            kept.drain(..excess);
            *dropped += excess as u64;
        }
        let _ = self
            .exit_code
            .set(execution.wait().await.map_or(crate::session::ending::FAILED, |outcome| outcome.exit_code));
        self.ended.cancel();
    }

    fn read(&self, id: u32, from: u64) -> JobOutput {
        // First, so that a job which is reported as ended has nothing more to read.
        let job = self.info(id);
        let (kept, dropped) = &*locked(&self.output);
        let bytes = kept.iter().skip(from.saturating_sub(*dropped) as usize).copied().collect();
        JobOutput { bytes, next: dropped + kept.len() as u64, skipped: dropped.saturating_sub(from), job }
    }

    async fn write(&self, id: u32, bytes: &[u8]) -> Result<()> {
        let write = async { self.stdin.lock().await.as_mut()?.write(bytes).await.ok() };
        match tokio::time::timeout(WRITE_PATIENCE, write).await {
            Ok(Some(())) => Ok(()),
            Ok(None) => Err(Error::invalid(
                format_args!("job {id} takes no more input"),
                "it has ended, or its input is closed",
            )),
            Err(_) => Err(Error::invalid(
                format_args!("job {id} is not reading its input, and only part was written"),
                "stop it, or wait",
            )),
        }
    }

    async fn stop(&self) {
        self.controller.signal(Signal::Terminate);
        if tokio::time::timeout(GRACE, self.ended.cancelled()).await.is_err() {
            self.controller.cancel();
            self.ended.cancelled().await;
        }
    }
}
