//! Jobs: commands that run on by themselves, with a number to read, feed and stop them by.

use cofferdam_base::error::{Error, Result, session_ended};
use cofferdam_protocol::Usage;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::Command;

/// A job as it stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobInfo {
    /// Its number within the session.
    pub id: u32,
    /// The start of its line.
    pub command: String,
    /// None while it runs.
    pub exit_code: Option<u8>,
    /// What its processes use, where the provider can tell. Only lists have this.
    pub usage: Option<Usage>,
}

/// A piece of a job's output: stdout, stderr and notices together, as they came.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobOutput {
    /// From the position that was asked for, to the end so far.
    pub bytes: Vec<u8>,
    /// The position to read from next time.
    pub next: u64,
    /// Bytes before these that are no longer kept. A job keeps its last 1 MiB.
    pub skipped: u64,
    /// The job.
    pub job: JobInfo,
}

/// What a session is doing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Activity {
    /// What the processes of its sandbox use, where the provider can tell.
    pub usage: Option<Usage>,
    /// Its jobs, finished ones too.
    pub jobs: Vec<JobInfo>,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Start(Box<Command>),
    List,
    Read(u32, u64),
    /// As `Read`, once there is something to read or the job has ended.
    Follow(u32, u64),
    Wait(u32),
    Write(u32, Vec<u8>),
    CloseInput(u32),
    Stop(u32),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Job(JobInfo),
    Activity(Activity),
    Output(JobOutput),
}

/// The jobs of one session. They end with it, or when its settings take access away.
pub struct Jobs<'a>(pub &'a dyn JobService);

/// Whoever has a session's jobs: the session itself, or its holder.
pub trait JobService: Sync {
    fn ask(&self, request: Request) -> BoxFuture<'_, Result<Reply>>;
}

impl std::fmt::Debug for Jobs<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Jobs").finish_non_exhaustive()
    }
}

impl Jobs<'_> {
    /// Starts a job. With [`in_shell`](Command::in_shell) it takes that shell's folder and exported
    /// variables. Only its own time-out applies, not the session's. One that a rule refuses is
    /// returned as ended, with 126.
    pub async fn start(&self, command: Command) -> Result<JobInfo> {
        self.ask_about_job(Request::Start(Box::new(command))).await
    }

    /// All jobs, oldest first.
    pub async fn list(&self) -> Result<Vec<JobInfo>> {
        let Reply::Activity(activity) = self.0.ask(Request::List).await? else { return Err(session_ended()) };
        Ok(activity.jobs)
    }

    /// What a job has printed since the position `from`, which starts at 0.
    pub async fn read(&self, id: u32, from: u64) -> Result<JobOutput> {
        let Reply::Output(output) = self.0.ask(Request::Read(id, from)).await? else {
            return Err(session_ended());
        };
        Ok(output)
    }

    /// As [`read`](Self::read), but waits until the job has printed more or has ended.
    pub async fn follow(&self, id: u32, from: u64) -> Result<JobOutput> {
        let Reply::Output(output) = self.0.ask(Request::Follow(id, from)).await? else {
            return Err(session_ended());
        };
        Ok(output)
    }

    /// Waits for a job's end. Dropping the future leaves the job alone.
    pub async fn wait(&self, id: u32) -> Result<JobInfo> {
        self.ask_about_job(Request::Wait(id)).await
    }

    /// Writes to the input of a job that was given [one](Command::piped_stdin).
    pub async fn write(&self, id: u32, bytes: &[u8]) -> Result<()> {
        for piece in bytes.chunks(1 << 20) {
            self.ask_about_job(Request::Write(id, piece.to_vec())).await?;
        }
        Ok(())
    }

    /// Ends a job's input.
    pub async fn close_input(&self, id: u32) -> Result<()> {
        self.ask_about_job(Request::CloseInput(id)).await?;
        Ok(())
    }

    /// Sends a job `SIGTERM`, kills it and all that it started if it is still there 2 seconds later,
    /// and waits for its end.
    pub async fn stop(&self, id: u32) -> Result<JobInfo> {
        self.ask_about_job(Request::Stop(id)).await
    }

    async fn ask_about_job(&self, request: Request) -> Result<JobInfo> {
        let Reply::Job(job) = self.0.ask(request).await? else { return Err(session_ended()) };
        Ok(job)
    }
}

pub fn unknown(id: u32, known: impl Iterator<Item = u32>) -> Error {
    let known: Vec<_> = known.map(|id| id.to_string()).collect();
    let remedy = if known.is_empty() {
        "this session has no jobs: start one first".to_owned()
    } else {
        format!("use one of: {}", known.join(", "))
    };
    Error::invalid(format_args!("there is no job {id}"), remedy)
}
