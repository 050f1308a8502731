//! A named session as its clients see it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cofferdam_base::error::{Error, ErrorKind, IoContext, Result, session_ended};
use cofferdam_base::lock::Lock;
use cofferdam_base::notice::{Notice, Observer};
use cofferdam_base::tasks::{blocking, boxed, sleep_awake};
use cofferdam_base::wire::{Frame, Reader};
use cofferdam_core::audit::AuditLog;
use cofferdam_core::command::Command;
use cofferdam_core::command::execution::{Execution, Update};
use cofferdam_core::command::jobs::{self, Activity, JobService, Jobs, Reply};
use cofferdam_core::session::sweep;
use cofferdam_core::state::State;
use cofferdam_core::state::folder::{self, SessionInfo};
use cofferdam_core::state::notices::KeptNotices;
use cofferdam_core::state::sockets::{self, DEFAULT_NAME, lock_path, socket_name, socket_path, starting_path};
use cofferdam_os::processes;
use cofferdam_os::socket::{self, LocalStream};
use cofferdam_os::stamp::FileId;
use cofferdam_policy::boundary::{Explanation, path};
use cofferdam_policy::settings::GlobalSandboxOptions;
use futures::future::BoxFuture;
use tokio::io::AsyncWriteExt;

use super::launch::launch;
use super::messages::{BUILD, Caller, Greeting, Purpose, Request, StartOrder, encode};
use super::relay::{PING_PATIENCE, relay};
use super::{Holder, kept, trace};

const MAX_NAME: usize = 128;
const ACTIVITY_PATIENCE: Duration = Duration::from_secs(5);
const DESCRIPTION_PATIENCE: Duration = Duration::from_secs(30);
const DEATH_PATIENCE: Duration = Duration::from_secs(2);
const STOP_PATIENCE: Duration = Duration::from_secs(120);

/// A session that outlives the calling process, known by its project and its name.
///
/// Its commands inherit the options that it was started with. Path, network and environment options
/// given here later apply to this caller's commands alone; another provider, image or limit is a
/// [`Conflict`](ErrorKind::Conflict).
#[derive(Clone)]
pub struct NamedSession {
    options: GlobalSandboxOptions,
    name: String,
    holder: Holder,
    state: State,
    socket: PathBuf,
    notices: KeptNotices,
    observer: Observer,
    may_start: bool,
}

impl std::fmt::Debug for NamedSession {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("NamedSession").field("name", &self.name).field("options", &self.options).finish_non_exhaustive()
    }
}

impl NamedSession {
    /// The name of a project's default session.
    pub const DEFAULT: &str = DEFAULT_NAME;

    /// Names a session, which need not exist yet. `observer` gets the notices of a start or a stop.
    pub fn new(
        options: GlobalSandboxOptions,
        name: &str,
        holder: Holder,
        observer: impl Fn(Notice) + Send + Sync + 'static,
    ) -> Result<Self> {
        if !(1..=MAX_NAME).contains(&name.len()) || !name.chars().all(|c| c.is_alphanumeric() || "._-".contains(c)) {
            let remedy = format!("use up to {MAX_NAME} letters, digits, dots, dashes and underscores");
            return Err(Error::invalid(format_args!("{name:?} is not a session's name"), remedy));
        }
        let state = options.host.open_state()?;
        let workspace = match options.real_workspace() {
            Ok(workspace) => workspace,
            // A session outlives its project's folder, and can still be stopped.
            Err(missing) => match path::resolve(&options.workspace) {
                Ok(former) if is_known(&socket_path(&state, &socket_name(&former.real, name))) => former.real,
                Ok(_) | Err(_) => return Err(missing),
            },
        };
        let notices = KeptNotices::of(&state, &workspace);
        let socket = socket_path(&state, &socket_name(&workspace, name));
        let (name, observer) = (name.to_owned(), Arc::new(observer));
        Ok(Self { options, name, holder, state, socket, notices, observer, may_start: true })
    }

    /// Makes every call fail, as [`Lost`](ErrorKind::Lost), that would have to start the session.
    pub fn existing(self) -> Self {
        Self { may_start: false, ..self }
    }

    /// Starts the session unless it is live, and keeps it until it is stopped.
    pub async fn start(&self) -> Result<()> {
        match answer(self.request(Purpose::Keep).await?).await {
            (Some(Update::Started(_)), _) => Ok(()),
            (Some(Update::Failed(error)), _) => Err(error),
            _ => Err(session_ended()),
        }
    }

    /// Starts the session unless it is live, as a command would.
    pub async fn wake(&self) -> Result<()> {
        match answer(self.request(Purpose::Describe).await?).await {
            (Some(Update::Described(_)), _) => Ok(()),
            (Some(Update::Failed(error)), _) => Err(error),
            _ => Err(session_ended()),
        }
    }

    /// Starts a command. A session that this has to start ends after 30 minutes without a process.
    pub async fn spawn(&self, command: Command) -> Result<Execution> {
        let (execution, controls, sink) = Execution::new(&command);
        let timeout = command.timeout.or(self.options.given.timeout.as_ref().map(|given| given.value));
        let stream = match self.request(Purpose::Run(Box::new(command.clone()))).await {
            Ok(stream) => stream,
            Err(error) => return Err(self.clone().log_failure(command, error).await),
        };
        let session = self.clone();
        let unlogged = move |error| async move { drop(session.log_failure(command, error).await) };
        let session = self.clone();
        tokio::spawn(relay(stream, (controls, sink), timeout, unlogged, move || session.check_after_loss()));
        execution.started().await
    }

    /// For a command that no holder has logged.
    async fn log_failure(self, command: Command, error: Error) -> Error {
        let failure = error.clone();
        let log = move || AuditLog::record_failure_in(&self.name, &self.options, &command, &failure);
        if let Err(error) = blocking("log the command", log).await {
            tracing::warn!(%error, "this command is missing from the audit log");
        }
        error
    }

    /// Finishes the check that a killed holder left undone, so that this caller hears of it.
    async fn check_after_loss(self) -> Vec<Notice> {
        // A dying process may close its socket before it lets go of its folder.
        let _ = tokio::time::timeout(DEATH_PATIENCE, self.while_dying()).await;
        let swept = sweep::remove_orphans(&self.options.host, &self.state).await;
        self.notices.take().into_iter().chain(swept.err().map(Notice::warning)).collect()
    }

    async fn while_dying(&self) -> Result<()> {
        let is_ours = |record: folder::Record| record.socket.is_some_and(|name| self.socket.ends_with(name));
        while folder::live(&self.state)?.any(is_ours) && connect(&self.socket).await?.is_none() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(())
    }

    fn pass_on_notices(&self) {
        self.notices.take().into_iter().for_each(&*self.observer);
    }

    /// Ends the session and waits until nothing of it is left. Returns whether it was live.
    pub async fn stop(&self) -> Result<bool> {
        let stopped = stop(&self.socket, &self.observer).await?;
        // A holder that was killed left its folder.
        sweep::remove_orphans(&self.options.host, &self.state).await?;
        self.pass_on_notices();
        Ok(stopped)
    }

    /// Ends this user's named sessions in all projects, and returns how many there were.
    pub async fn stop_all(
        options: &GlobalSandboxOptions,
        observer: impl Fn(Notice) + Send + Sync + 'static,
    ) -> Result<usize> {
        let observer: Observer = Arc::new(observer);
        let state = options.host.open_state()?;
        let sockets = sockets::all(&state)?;
        let stopped = futures::future::join_all(sockets.iter().map(|socket| stop(socket, &observer))).await;
        sweep::remove_orphans(&options.host, &state).await?;
        stopped.into_iter().map(|stopped| stopped.map(usize::from)).sum()
    }

    /// The options that this caller's commands get in the live session: its own, over those that the session was
    /// started with. None if it is not live, and a [`Conflict`](ErrorKind::Conflict) if it would refuse this caller.
    pub async fn live_options(&self) -> Result<Option<GlobalSandboxOptions>> {
        match self.ask_if_live(Purpose::Describe).await? {
            Some(Update::Described(described)) => Ok(Some(described.0)),
            Some(_) => Err(session_ended()),
            None => Ok(None),
        }
    }

    /// As `explain_path`, for this caller's commands in the live session, if there is one.
    pub async fn explain_path(&self, path: &Path) -> Result<Option<Explanation>> {
        match self.ask_if_live(Purpose::Explain(path.to_owned())).await? {
            Some(Update::Explained(explanation)) => Ok(Some(*explanation)),
            Some(_) => Err(session_ended()),
            None => Ok(None),
        }
    }

    async fn ask_if_live(&self, purpose: Purpose) -> Result<Option<Update>> {
        let Some(stream) = connect(&self.socket).await? else { return Ok(None) };
        match tokio::time::timeout(DESCRIPTION_PATIENCE, answer(greet(stream, &self.options, purpose).await?)).await {
            Ok((Some(Update::Failed(error)), _)) => Err(error),
            Ok((update, _)) => Ok(update),
            Err(_) => Err(Error::new(ErrorKind::Lost, "the session's background process does not answer")
                .with_remedy(format_args!("end it with `{}`", sockets::stop_command(&self.name)))),
        }
    }

    /// Its jobs. Only starting one starts the session.
    pub fn jobs(&self) -> Jobs<'_> {
        Jobs(self)
    }

    /// What one of the listed sessions is doing. None unless it has a name and answers.
    pub async fn activity(options: &GlobalSandboxOptions, session: &SessionInfo) -> Option<Activity> {
        let state = options.host.open_state().ok()?;
        let socket = folder::Record::read(&folder::sessions(&state).ok()?.join(&session.id))?.socket?;
        let ask = async {
            let stream = connect(&socket_path(&state, &socket)).await.ok()??;
            answer(greet(stream, options, Purpose::Job(jobs::Request::List)).await.ok()?).await.0
        };
        let Update::Job(Reply::Activity(activity)) = tokio::time::timeout(ACTIVITY_PATIENCE, ask).await.ok()?? else {
            return None;
        };
        Some(activity)
    }

    async fn ask_holder(&self, request: jobs::Request) -> Result<Reply> {
        use jobs::Request::{CloseInput, Follow, List, Read, Start, Stop, Wait, Write};
        self.pass_on_notices();
        if let Start(command) = &request {
            return self.start_job(command).await;
        }
        let stream = match (connect(&self.socket).await?, &request) {
            (Some(stream), _) => stream,
            (None, List | Start(_)) => return Ok(Reply::Activity(Activity::default())),
            (None, &(Read(id, _) | Follow(id, _) | Wait(id) | Write(id, _) | CloseInput(id) | Stop(id))) => {
                return Err(jobs::unknown(id, [].into_iter()));
            }
        };
        job_reply(answer(greet(stream, &self.options, Purpose::Job(request)).await?).await.0)
    }

    async fn start_job(&self, command: &Command) -> Result<Reply> {
        let (update, is_logged) = match self.request(Purpose::Job(jobs::Request::Start(command.clone().into()))).await {
            Ok(stream) => answer(stream).await,
            Err(error) => (Some(Update::Failed(error)), false),
        };
        self.pass_on_notices();
        match update {
            Some(Update::Failed(error)) if !is_logged => Err(self.clone().log_failure(command.clone(), error).await),
            update => job_reply(update),
        }
    }

    async fn request(&self, purpose: Purpose) -> Result<LocalStream> {
        let stream = match connect(&self.socket).await? {
            Some(stream) => stream,
            None if !self.may_start => {
                // A holder that was killed has left its project unchecked.
                sweep::remove_orphans(&self.options.host, &self.state).await?;
                self.pass_on_notices();
                let message = format!("the project has no live session named {}", self.name);
                return Err(Error::new(ErrorKind::Lost, message).with_remedy("start one with `cofferdam start`"));
            }
            None => boxed(|| self.start_holder(matches!(purpose, Purpose::Keep))).await?,
        };
        tracing::debug!(session = self.name, "reached the holder");
        self.pass_on_notices();
        greet(stream, &self.options, purpose).await
    }

    async fn start_holder(&self, is_to_keep: bool) -> Result<LocalStream> {
        self.options.real_workspace()?;
        self.state.folder("sockets")?;
        let _one_start = Lock::acquire(&lock_path(&self.socket)).await?;
        if let Some(stream) = connect(&self.socket).await? {
            return Ok(stream);
        }
        let own = self.clone();
        let revived = blocking("look for a killed session", move || {
            kept::options_to_revive(&own.socket, &own.name, &own.options)
        });
        let started = match revived.await {
            Ok(revived) => {
                let caller = Caller::new(revived.as_ref().unwrap_or(&self.options));
                let (name, is_kept) = (self.name.clone(), is_to_keep || revived.is_some());
                let order = StartOrder { caller, name, is_kept, agent: self.agent_process().await };
                launch(&self.holder, &order, &self.state, &self.observer).await
            }
            // Its project is checked all the same.
            Err(refusal) => sweep::remove_orphans(&self.options.host, &self.state).await.and(Err(refusal)),
        };
        started.inspect_err(|_| self.pass_on_notices())?;
        connect(&self.socket).await?.ok_or_else(session_ended)
    }

    /// If it cannot be found, the session ends when it is idle, as any other does.
    async fn agent_process(&self) -> Option<u32> {
        self.options.agent.as_ref()?;
        let found = blocking("find the agent's process", || Ok(processes::program_above())).await.ok()?;
        found.inspect_err(|error| tracing::debug!(%error, "the agent's process is unknown")).ok()
    }
}

impl JobService for NamedSession {
    fn ask(&self, request: jobs::Request) -> BoxFuture<'_, Result<Reply>> {
        Box::pin(self.ask_holder(request))
    }
}

async fn greet(mut stream: LocalStream, options: &GlobalSandboxOptions, purpose: Purpose) -> Result<LocalStream> {
    let hello = encode(&Greeting::Hello { build: BUILD.to_owned() })?;
    let request = encode(&Request { caller: Caller::new(options), purpose })?;
    stream.write_all(&[hello, request].concat()).await.map_err(|_| session_ended())?;
    Ok(stream)
}

/// None if no holder is there.
async fn connect(socket: &Path) -> Result<Option<LocalStream>> {
    match socket::connect(socket).await {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => Ok(None),
        connected => connected.map(Some).on("connect to", socket),
    }
}

/// The holder's answer, and whether it has logged the command that it was asked to start.
async fn answer(stream: LocalStream) -> (Option<Update>, bool) {
    let (mut reader, mut is_logged) = (Reader::new(stream), false);
    loop {
        match reader.message().await {
            Some(Update::Trace(line)) => trace::repeat(&line),
            Some(Update::Logged) => is_logged = true,
            last => return (last, is_logged),
        }
    }
}

fn job_reply(answer: Option<Update>) -> Result<Reply> {
    match answer {
        Some(Update::Job(reply)) => Ok(reply),
        Some(Update::Failed(error)) => Err(error),
        _ => Err(session_ended()),
    }
}

/// Whether a holder has, or had, this socket.
fn is_known(socket: &Path) -> bool {
    socket.exists() || starting_path(socket).exists() || kept::exists(socket)
}

async fn stop(socket: &Path, observer: &Observer) -> Result<bool> {
    kept::forget(socket)?;
    // In this order, since a holder moves from the one to the other.
    for path in [&starting_path(socket), socket] {
        if let Some(stream) = connect(path).await? {
            return stop_holder(stream, socket, observer).await.map(|()| true);
        }
    }
    Ok(false)
}

async fn stop_holder(mut stream: LocalStream, socket: &Path, observer: &Observer) -> Result<()> {
    let names = [starting_path(socket), socket.to_owned()];
    let sockets = || names.iter().filter_map(|name| FileId::of(name).ok().flatten()).collect::<Vec<_>>();
    let (holder, before) = (socket::peer(&stream).on("find the process behind", socket)?, sockets());
    // One that has just ended cannot be written to.
    let _ = stream.write_all(&encode(&Greeting::Stop)?).await;
    // The holder closes the connection when it has cleared everything away.
    let last_words = async {
        let mut reader = Reader::new(stream);
        while let Ok(Some((_, Frame::Message(notice)))) = reader.next().await {
            observer(notice);
        }
    };
    let end_if_frozen = async {
        sleep_awake(PING_PATIENCE).await;
        // A holder of any build gives up its socket first.
        if !sockets().iter().any(|socket| before.contains(socket)) {
            sleep_awake(STOP_PATIENCE).await;
        }
        holder.ok_or(io::ErrorKind::NotFound.into()).and_then(processes::kill).map_err(|error| {
            Error::new(ErrorKind::Lost, "the session's background process does not answer, and cannot be ended")
                .because(&error)
                .with_remedy("end it by the id that `cofferdam ps` shows, then run `cofferdam prune`")
        })?;
        observer(Notice::warning("the session's background process did not answer, and was ended"));
        std::future::pending().await
    };
    tokio::select! {
        () = last_words => Ok(()),
        failed = end_if_frozen => failed,
    }
}
