//! Taking requests in their order, and seeing each through in a task of its own.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cofferdam::{Journal, TerminalSize};
use serde_json::{Value, json};
use tokio::sync::{OwnedRwLockReadGuard, RwLock, Semaphore, mpsc};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::answers::{self, Answer};
use super::commands::{self, Call, Handles};
use super::requests::{Message, Request, Start};
use super::sessions::Live;
use super::{files, values};
use crate::front::api::changes::{LaterChanges, UndoResult};
use crate::front::api::command::RunResult;
use crate::front::api::failure::{Failure, FailureKind};
use crate::front::api::jobs::{ListResult, ReadRequest, ReadResult, WriteRequest};
use crate::front::api::notices::Reader;
use crate::front::api::options::Workspace;
use crate::front::stdio::lines::{MAX_MESSAGE, Outgoing};
use crate::front::stdio::print;

const PROTOCOL: u32 = 1;
/// For all the requests that are under way. Each counts as its line, and as at least `LEAST_SIZE`.
const BUDGET: usize = 256 << 20;
const LEAST_SIZE: usize = 128 << 10;
const MAX_SESSIONS: usize = 1024;
/// For cancelled calls to be answered, which takes a client that reads.
const ANSWER_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Server {
    workspace: Workspace,
    outgoing: Outgoing,
    is_initialized: AtomicBool,
    sessions: Mutex<HashMap<u64, Slot>>,
    last_session: AtomicU64,
    unfinished_starts: AtomicUsize,
    /// By their ids, as JSON.
    calls: Mutex<HashMap<String, Arc<Handles>>>,
    budget: Arc<Semaphore>,
    tasks: TaskTracker,
    ending: CancellationToken,
    /// Drops the calls that are stuck behind a client which does not read.
    giving_up: CancellationToken,
}

#[derive(Clone)]
struct Slot {
    /// Taken away to close it, once no call is using it.
    live: Arc<RwLock<Option<Live>>>,
    closing: CancellationToken,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn no_session(number: u64) -> Failure {
    Failure::new(FailureKind::Lost, format_args!("the session {number} is closed, or was never started"))
        .with_remedy("start one")
}

impl Slot {
    async fn close(self, stop: bool) -> cofferdam::Result<Vec<cofferdam::Notice>> {
        self.closing.cancel();
        let live = self.live.write().await.take();
        futures::future::OptionFuture::from(live.map(|live| live.close(stop))).await.unwrap_or(Ok(Vec::new()))
    }
}

impl Server {
    pub(super) fn new(workspace: Workspace, outgoing: Outgoing) -> Arc<Self> {
        let (is_initialized, sessions, last_session, unfinished_starts, calls, tasks, ending, giving_up) =
            Default::default();
        let budget = Arc::new(Semaphore::new(BUDGET));
        Arc::new(Self {
            workspace,
            outgoing,
            is_initialized,
            sessions,
            last_session,
            unfinished_starts,
            calls,
            budget,
            tasks,
            ending,
            giving_up,
        })
    }

    /// Waits only to refuse, so a client that is writing need not be reading.
    pub(super) async fn take(self: &Arc<Self>, Message { id, request, size }: Message) {
        // These two must work however busy the server is.
        match &request {
            Request::Cancel { call } => self.handles(call).into_iter().for_each(|it| it.cancel.cancel()),
            Request::More { call, bytes } => self.handles(call).into_iter().for_each(|it| it.grant(*bytes)),
            _ => {}
        }
        if let Err(failure) = self.begin(id.clone(), request, size)
            && let Some(id) = id
        {
            self.outgoing.send(answers::response(&id, Err(failure))).await;
        }
    }

    fn handles(&self, call: &Value) -> Option<Arc<Handles>> {
        locked(&self.calls).get(&call.to_string()).cloned()
    }

    fn begin(self: &Arc<Self>, id: Option<Value>, request: Request, size: usize) -> Result<(), Failure> {
        match request {
            Request::Initialize { protocol: PROTOCOL } => self.is_initialized.store(true, Ordering::Relaxed),
            _ if self.is_initialized.load(Ordering::Relaxed) && !matches!(request, Request::Initialize { .. }) => {}
            _ => {
                let message = format_args!("this server speaks the protocol {PROTOCOL}, and has not been asked for it");
                return Err(Failure::invalid(message, format!("begin with initialize {{\"protocol\": {PROTOCOL}}}")));
            }
        }
        let Ok(share) = self.budget.clone().try_acquire_many_owned(size.max(LEAST_SIZE) as u32) else {
            let message = "the requests under way are over the limit of 2,048, or of 256 MiB";
            return Err(Failure::new(FailureKind::Busy, message).with_remedy("wait for some of their answers"));
        };
        let key = id.as_ref().map(Value::to_string);
        if key.as_ref().is_some_and(|key| locked(&self.calls).contains_key(key)) {
            return Err(Failure::invalid("a request with this id is under way", "give each its own"));
        }
        let mut call = Call::new(id.clone().unwrap_or_default(), self.outgoing.clone(), self.ending.child_token());
        locked(&self.calls).extend(key.clone().map(|key| (key, call.handles.clone())));
        let server = self.clone();
        let see_through = async move {
            let answer = server.answer(&mut call, request).await;
            key.map(|key| locked(&server.calls).remove(&key));
            drop(call);
            if let Some(id) = id {
                server.outgoing.send(answers::response(&id, answer)).await;
            }
            drop(share);
        };
        // It runs here until it first has to wait, so that requests take their places in the order in which they came.
        let mut task =
            Box::pin(self.giving_up.clone().run_until_cancelled_owned(tokio::task::unconstrained(see_through)));
        if futures::FutureExt::now_or_never(task.as_mut()).is_none() {
            self.tasks.spawn(task);
        }
        Ok(())
    }

    /// Closing the session cancels `call`.
    fn session(&self, number: u64, call: &Call) -> Result<Used, Failure> {
        let Slot { live, closing } = locked(&self.sessions).get(&number).cloned().ok_or_else(|| no_session(number))?;
        let live = live.try_read_owned().ok().and_then(|live| OwnedRwLockReadGuard::try_map(live, Option::as_ref).ok());
        let live = live.ok_or_else(|| no_session(number))?;
        let cancel = call.handles.cancel.clone();
        let passing_on = tokio::spawn(async move {
            closing.cancelled().await;
            cancel.cancel();
        });
        Ok(Used { live, _passing_on: tokio_util::task::AbortOnDropHandle::new(passing_on) })
    }

    async fn answer(&self, call: &mut Call, request: Request) -> Answer {
        match request {
            Request::Initialize { .. } => {
                Ok(json!({ "protocol": PROTOCOL, "version": env!("CARGO_PKG_VERSION"), "max_message": MAX_MESSAGE }))
            }
            Request::Start(start) => self.start(call, start).await,
            Request::Close { session, stop } => {
                let slot = locked(&self.sessions).remove(&session).ok_or_else(|| no_session(session))?;
                // In a task of its own, so that it is seen through even if the client leaves.
                let closed = self.tasks.spawn(slot.close(stop == Some(true))).await.map_err(anyhow::Error::from)?;
                Ok(json!({ "notices": Reader::Program.notices(&closed?) }))
            }
            Request::Run(run) => {
                let (used, window) = (self.session(run.session, call)?, run.window);
                let execution = call.spawn(&used.live, commands::command(*run, &used.live.project)?).await?;
                if window.is_some() {
                    call.notify("started", json!({})).await;
                }
                let outcome = call.attend(execution, window, |_, _| false).await?;
                Ok(json!(RunResult::streamed(&outcome)))
            }
            Request::File(file) => {
                let used = self.session(file.session, call)?;
                let (command, prepared) = files::prepare(*file, &used.live.project)?;
                let execution = call.spawn(&used.live, command).await?;
                prepared.finish(call, execution).await
            }
            Request::Input { call: other, data, close } => match self.handles(&other) {
                Some(other) => {
                    call.unless_cancelled(other.write(&data.unwrap_or_default().0, close == Some(true))).await
                }
                None => Ok(json!({ "taken": false })),
            },
            Request::Signal { call: other, signal } => self.steer(call, &other, |it| it.signal(signal.into())).await,
            Request::Resize { call: other, rows, columns } => {
                self.steer(call, &other, |it| it.resize(TerminalSize::new(rows, columns))).await
            }
            Request::Cancel { .. } | Request::More { .. } => Ok(json!({})),
            Request::StartJob(run) => {
                let used = self.session(run.session, call)?;
                let command = commands::command(*run, &used.live.project)?;
                Ok(json!(call.unless_cancelled(used.live.jobs().start(command)).await?))
            }
            Request::ListJobs { session } => {
                let jobs = call.unless_cancelled(self.session(session, call)?.live.jobs().list()).await?;
                Ok(json!(ListResult { jobs }))
            }
            Request::ReadJob { session, job, from, follow } => {
                let request = ReadRequest { job, from: from.unwrap_or(0), follow: follow == Some(true) };
                let output = call.unless_cancelled(request.send(&self.session(session, call)?.live.jobs())).await?;
                Ok(json!(ReadResult::new(output, |bytes| json!({ "data": values::bytes(bytes) }))))
            }
            Request::WriteJob { session, job, data, close } => {
                let request = WriteRequest { job, data: data.unwrap_or_default().0, close: close == Some(true) };
                call.unless_cancelled(request.send(&self.session(session, call)?.live.jobs())).await?;
                Ok(json!({}))
            }
            Request::WaitJob { session, job } => {
                Ok(json!(call.unless_cancelled(self.session(session, call)?.live.jobs().wait(job)).await?))
            }
            Request::StopJob { session, job } => {
                Ok(json!(call.unless_cancelled(self.session(session, call)?.live.jobs().stop(job)).await?))
            }
            Request::ListChanges { session } => {
                self.with_journal(session, call, |journal| Ok(json!({ "entries": journal.entries()? }))).await
            }
            Request::Diff(which) => {
                let session = which.session;
                let diff = move |journal: &Journal| Ok(json!(which.into_request().diff(journal, Reader::Program)?));
                self.with_journal(session, call, diff).await
            }
            Request::Undo(which) => {
                let session = which.session;
                let later_changes = LaterChanges::of_force_flag(which.force);
                let undo = move |journal: &Journal| {
                    let undone = which.into_request().undo(journal, later_changes)?;
                    Ok(json!(UndoResult::new(undone, Reader::Program)))
                };
                self.with_journal(session, call, undo).await
            }
        }
    }

    /// A command that has ended takes no harm from it.
    async fn steer(&self, call: &Call, other: &Value, action: impl FnOnce(&cofferdam::Controller)) -> Answer {
        match self.handles(other) {
            Some(other) => call.unless_cancelled(other.steer(action)).await,
            None => Ok(json!({})),
        }
    }

    /// An undo that has begun is seen through, even if its client leaves.
    async fn with_journal(
        &self,
        session: u64,
        call: &Call,
        work: impl FnOnce(&Journal) -> Answer + Send + 'static,
    ) -> Answer {
        let used = self.session(session, call)?;
        let work = self.tasks.spawn_blocking(move || work(&Journal::of(&used.live.options)));
        work.await.map_err(anyhow::Error::from)?
    }

    async fn start(&self, call: &Call, start: Start) -> Answer {
        if locked(&self.sessions).len() >= MAX_SESSIONS {
            return Err(Failure::new(FailureKind::Busy, "there are 1,024 sessions, which is the limit")
                .with_remedy("close some"));
        }
        let (said, mut notices) = mpsc::unbounded_channel();
        // A named session keeps its observer, and may have more to say later.
        let (outgoing, id) = (call.outgoing.clone(), call.id.clone());
        tokio::spawn(async move {
            while let Some(notice) = notices.recv().await {
                outgoing.send(answers::notification("notice", &id, json!(Reader::Program.notice(&notice)))).await;
            }
        });
        self.unfinished_starts.fetch_add(1, Ordering::Relaxed);
        let starting = Live::start(start, &self.workspace, move |notice| drop(said.send(notice)));
        let started = call.handles.cancel.run_until_cancelled(starting).await.ok_or_else(Failure::cancelled)?;
        self.unfinished_starts.fetch_sub(1, Ordering::Relaxed);
        let ((live, mut told), number) = (started?, self.last_session.fetch_add(1, Ordering::Relaxed) + 1);
        let slot = Slot { live: Arc::new(RwLock::new(Some(live))), closing: CancellationToken::new() };
        locked(&self.sessions).insert(number, slot);
        told["session"] = number.into();
        Ok(told)
    }

    pub(super) fn has_abandoned_a_start(&self) -> bool {
        self.unfinished_starts.load(Ordering::Relaxed) > 0
    }

    /// Ends every command and every session that has no name.
    pub(super) async fn end(&self) {
        self.ending.cancel();
        self.tasks.close();
        let _ = tokio::time::timeout(ANSWER_PATIENCE, self.tasks.wait()).await;
        self.giving_up.cancel();
        self.tasks.wait().await;
        let sessions = std::mem::take(&mut *locked(&self.sessions));
        let closed = futures::future::join_all(sessions.into_values().map(|slot| slot.close(false))).await;
        closed.into_iter().flatten().flatten().for_each(print::notice);
    }
}

/// A session that a call is using.
struct Used {
    live: OwnedRwLockReadGuard<Option<Live>, Live>,
    _passing_on: tokio_util::task::AbortOnDropHandle<()>,
}
