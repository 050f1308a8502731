//! Keeping a session's jobs and the end of their output.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use cofferdam_base::error::{Error, Result};
use cofferdam_base::tasks::{blocking, locked};
use cofferdam_policy::rules::Verdict;
use cofferdam_policy::settings::GlobalSandboxOptions;
use cofferdam_protocol::Signal;
use tokio_util::sync::CancellationToken;

use super::call;
use super::run::Runner;
use crate::command::Command;
use crate::command::execution::{Controller, Event, Execution, Stdin};
use crate::command::jobs::{Activity, JobInfo, JobOutput, Reply, Request, unknown};
use crate::outcome::FAILED;
use crate::sandbox::JobHandle;

const MAX_OUTPUT: usize = 1 << 20;
/// Past this, the oldest finished job is forgotten.
const MAX_JOBS: usize = 128;
const STOP_GRACE_PERIOD: Duration = Duration::from_secs(2);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct JobTable(Mutex<BTreeMap<u32, Arc<Job>>>);

struct Job {
    label: String,
    handle: Weak<JobHandle>,
    controller: Controller,
    stdin: tokio::sync::Mutex<Option<Stdin>>,
    output: Mutex<OutputTail>,
    has_printed: tokio::sync::Notify,
    exit_code: OnceLock<u8>,
    ended: CancellationToken,
}

/// The end of a job's output.
#[derive(Default)]
struct OutputTail {
    kept: VecDeque<u8>,
    /// How many bytes came before `kept`.
    dropped: u64,
}

impl JobTable {
    pub(super) async fn serve(
        &self,
        runner: &Arc<Runner>,
        request: Request,
        options: Option<GlobalSandboxOptions>,
    ) -> Result<Reply> {
        let id = match request {
            Request::List => return Ok(Reply::Activity(self.activity(runner).await)),
            Request::Start(command) => return self.start(runner, *command, options).await.map(Reply::Job),
            Request::Read(id, _) | Request::Follow(id, _) | Request::Write(id, _) => id,
            Request::Wait(id) | Request::CloseInput(id) | Request::Stop(id) => id,
        };
        let job = self.find(id)?;
        match request {
            Request::Read(_, from) => return Ok(Reply::Output(job.read(id, from))),
            Request::Follow(_, from) => return Ok(Reply::Output(job.read_when_ready(id, from).await)),
            Request::Wait(_) => job.ended.cancelled().await,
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

    async fn start(
        &self,
        runner: &Arc<Runner>,
        command: Command,
        options: Option<GlobalSandboxOptions>,
    ) -> Result<JobInfo> {
        if let Err(full) = self.make_room() {
            let request = call::Request { command, options, job: None, is_logged: true };
            let resources = runner.manager.resources.clone();
            let entry = request.log_entry(&Verdict::UNMATCHED, &resources).failed(&full);
            blocking("log the job", move || entry.append(&resources.state, request.variables(&resources))).await?;
            return Err(full);
        }
        // One pipe keeps the order of stdout and stderr.
        let command = command.merge_output();
        let (execution, controls, sink) = Execution::new(&command);
        let controller = execution.controller();
        let line = command.line();
        // The label is made twice, since a job's own secret is known only once the job has started.
        let label = || Command::label_of(&runner.manager.resources.secrets.vault.concealed(line.clone()));
        let handle = Arc::new(JobHandle::new(controller.clone(), label()));
        runner.launch(call::Request { command, options, job: Some(handle.clone()), is_logged: true }, controls, sink);
        let mut execution = execution.started().await?;

        let job = Arc::new(Job {
            label: label(),
            handle: Arc::downgrade(&handle),
            controller,
            stdin: execution.stdin().into(),
            output: Mutex::default(),
            has_printed: Default::default(),
            exit_code: OnceLock::new(),
            ended: CancellationToken::new(),
        });
        tokio::spawn(job.clone().follow(execution));
        if !handle.has_started() {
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
            // Never the last job, from which the next number is counted.
            let finished = jobs.iter().take(MAX_JOBS - 1).find(|(_, job)| job.ended.is_cancelled()).map(|(&id, _)| id);
            let Some(id) = finished else {
                return Err(Error::invalid(format_args!("{MAX_JOBS} jobs are running"), "stop some of them"));
            };
            jobs.remove(&id);
        }
        Ok(())
    }

    async fn activity(&self, runner: &Runner) -> Activity {
        let jobs = locked(&self.0).clone();
        let measured = runner.manager.measure().await;
        let known = measured.as_ref().map(|(sandbox, measures)| (*sandbox, measures));
        let mut activity = Activity { usage: known.and_then(|(_, measures)| measures.whole), jobs: Vec::new() };
        for (id, job) in jobs {
            let mut info = job.info(id);
            if let Some(handle) = job.handle.upgrade() {
                info.usage = handle.usage(known).await;
            }
            activity.jobs.push(info);
        }
        activity
    }
}

impl Job {
    fn info(&self, id: u32) -> JobInfo {
        JobInfo { id, command: self.label.clone(), exit_code: self.exit_code.get().copied(), usage: None }
    }

    async fn follow(self: Arc<Self>, mut execution: Execution) {
        while let Some(event) = execution.next().await {
            let OutputTail { kept, dropped } = &mut *locked(&self.output);
            match event {
                Event::Output(_, bytes) => kept.extend(&bytes[..]),
                Event::Notice(notice) => kept.extend(format!("cofferdam: {notice}\n").bytes()),
                Event::Question(_) => execution.controller().answer(false),
            }
            let excess = kept.len().saturating_sub(MAX_OUTPUT);
            kept.drain(..excess);
            *dropped += excess as u64;
            self.has_printed.notify_waiters();
        }
        let _ = self.exit_code.set(execution.wait().await.map_or(FAILED, |outcome| outcome.exit_code));
        self.ended.cancel();
    }

    fn read(&self, id: u32, from: u64) -> JobOutput {
        // The status is read first, so that a job which is reported as ended has nothing more to read.
        let job = self.info(id);
        let OutputTail { kept, dropped } = &*locked(&self.output);
        let bytes = kept.iter().skip(from.saturating_sub(*dropped) as usize).copied().collect();
        JobOutput { bytes, next: dropped + kept.len() as u64, skipped: dropped.saturating_sub(from), job }
    }

    async fn read_when_ready(&self, id: u32, from: u64) -> JobOutput {
        loop {
            let more = self.has_printed.notified();
            let output = self.read(id, from);
            if !output.bytes.is_empty() || output.job.exit_code.is_some() {
                return output;
            }
            self.ended.run_until_cancelled(more).await;
        }
    }

    async fn write(&self, id: u32, bytes: &[u8]) -> Result<()> {
        let write = async { self.stdin.lock().await.as_mut()?.write(bytes).await.ok() };
        match tokio::time::timeout(WRITE_TIMEOUT, write).await {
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
        if tokio::time::timeout(STOP_GRACE_PERIOD, self.ended.cancelled()).await.is_err() {
            self.controller.cancel();
            self.ended.cancelled().await;
        }
    }
}
