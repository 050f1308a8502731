//! A named session as its clients see it.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use tokio::io::AsyncWriteExt;

use super::Holder;
use super::messages::{BUILD, CHANNEL, Greeting, Purpose, Request, StartOrder};
use crate::command::Command;
use crate::command::execution::{Control, Controls, Execution, Sink, Stream, Update};
use crate::command::jobs::{self, Activity, JobService, Jobs, Reply};
use crate::error::{Error, ErrorKind, IoContext, Result, session_ended, too_large};
use crate::notice::{Notice, Observer};
use crate::os::lock::Lock;
use crate::os::socket::{self, LocalStream};
use crate::outcome::{Outcome, Reason};
use crate::protocol::{Pipe, frame};
use crate::provider::{guest, process};
use crate::session::{ending, sweep};
use crate::settings::{GlobalSandboxOptions, ProviderKind};
use crate::state::State;
use crate::state::folder::{self, SessionInfo};
use crate::state::sockets::{DEFAULT_NAME, lock_path, socket_name, socket_path};
use crate::wire::{Frame, Reader, Sender};

const MAX_NAME: usize = 128;
const ACTIVITY_PATIENCE: Duration = Duration::from_secs(5);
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
    observer: Observer,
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
        let workspace = options.real_workspace()?;
        let state = State::open(&options.host)?;
        let socket = socket_path(&state, &socket_name(&workspace, name));
        Ok(Self { options, name: name.to_owned(), holder, state, socket, observer: Arc::new(observer) })
    }

    /// Starts the session unless it is live, and keeps it until it is stopped.
    pub async fn start(&self) -> Result<()> {
        match Reader::new(self.request(Purpose::Keep).await?).message().await {
            Some(Update::Started(_)) => Ok(()),
            Some(Update::Failed(error)) => Err(error),
            _ => Err(session_ended()),
        }
    }

    /// Starts a command. A session that this has to start ends after 30 minutes without a process.
    pub async fn spawn(&self, command: Command) -> Result<Execution> {
        let (execution, controls, sink) = Execution::new(&command);
        let stream = self.request(Purpose::Run(Box::new(command))).await?;
        tokio::spawn(attend(stream, controls, sink));
        execution.started().await
    }

    /// Ends the session and waits until nothing of it is left. Returns whether it was live.
    pub async fn stop(&self) -> Result<bool> {
        let stopped = stop(&self.socket, &self.observer).await?;
        // A holder that was killed left its folder.
        sweep::remove_orphans(&self.options.host, &self.state).await.map(|_| stopped)
    }

    /// Ends this user's named sessions in all projects, and returns how many there were.
    pub async fn stop_all(
        options: &GlobalSandboxOptions,
        observer: impl Fn(Notice) + Send + Sync + 'static,
    ) -> Result<usize> {
        let observer: Observer = Arc::new(observer);
        let state = State::open(&options.host)?;
        let sockets: Vec<_> =
            folder::live(&state)?.filter_map(|record| Some(socket_path(&state, &record.socket?))).collect();
        let stopped = futures::future::join_all(sockets.iter().map(|socket| stop(socket, &observer))).await;
        sweep::remove_orphans(&options.host, &state).await?;
        stopped.into_iter().map(|stopped| stopped.map(usize::from)).sum()
    }

    /// Its jobs. Only starting one starts the session.
    pub fn jobs(&self) -> Jobs<'_> {
        Jobs(self)
    }

    /// What one of the [listed](crate::Session::list) sessions is doing. None unless it has a name and answers.
    pub async fn activity(options: &GlobalSandboxOptions, session: &SessionInfo) -> Option<Activity> {
        let state = State::open(&options.host).ok()?;
        let socket = folder::Record::read(&folder::sessions(&state).ok()?.join(&session.id))?.socket?;
        let ask = async {
            let stream = connect(&socket_path(&state, &socket)).await.ok()??;
            job_reply(greet(stream, options, Purpose::Job(jobs::Request::List)).await.ok()?).await.ok()
        };
        let Reply::Activity(activity) = tokio::time::timeout(ACTIVITY_PATIENCE, ask).await.ok()?? else { return None };
        Some(activity)
    }

    async fn ask_holder(&self, request: jobs::Request) -> Result<Reply> {
        use jobs::Request::{CloseInput, List, Read, Start, Stop, Write};
        let stream = match (connect(&self.socket).await?, &request) {
            (Some(stream), _) => stream,
            (None, Start(_)) => self.start_holder().await?,
            (None, List) => return Ok(Reply::Activity(Activity::default())),
            (None, &(Read(id, _) | Write(id, _) | CloseInput(id) | Stop(id))) => {
                return Err(jobs::unknown(id, [].into_iter()));
            }
        };
        job_reply(greet(stream, &self.options, Purpose::Job(request)).await?).await
    }

    async fn request(&self, purpose: Purpose) -> Result<LocalStream> {
        let stream = match connect(&self.socket).await? {
            Some(stream) => stream,
            None => self.start_holder().await?,
        };
        greet(stream, &self.options, purpose).await
    }

    async fn start_holder(&self) -> Result<LocalStream> {
        self.state.folder("sockets")?;
        let _one_start = Lock::acquire(&lock_path(&self.socket)).await?;
        if let Some(stream) = connect(&self.socket).await? {
            return Ok(stream);
        }
        let (mut ours, [theirs, _]) = socket::pair_for_child().on("create a socket for", &self.socket)?;
        let mut command = self.options.host.command(&guest::NATIVE.install(&self.state)?);
        command.arg("detach").args(&self.holder.command).stdout(Stdio::null()).stderr(Stdio::null());
        command.stdin(theirs);
        let mut holder = process::start(command).await?;

        let _ = ours.write_all(&encode(&StartOrder { options: self.options.clone(), name: self.name.clone() })?).await;
        let mut reader = Reader::new(ours);
        let failure = loop {
            match reader.message().await {
                Some(Update::Notice(notice)) => (self.observer)(notice),
                Some(Update::Started(_)) => return connect(&self.socket).await?.ok_or_else(session_ended),
                Some(Update::Failed(error)) => break error,
                _ => {
                    break Error::new(ErrorKind::Lost, "the session's holder ended while starting")
                        .with_remedy("try again");
                }
            }
        };
        let _ = holder.wait().await;
        Err(failure)
    }
}

impl JobService for NamedSession {
    fn ask(&self, request: jobs::Request) -> BoxFuture<'_, Result<Reply>> {
        Box::pin(self.ask_holder(request))
    }
}

async fn greet(mut stream: LocalStream, options: &GlobalSandboxOptions, purpose: Purpose) -> Result<LocalStream> {
    let hello = encode(&Greeting::Hello { build: BUILD.to_owned() })?;
    let request = encode(&Request { options: options.clone(), purpose })?;
    stream.write_all(&[hello, request].concat()).await.map_err(|_| session_ended())?;
    Ok(stream)
}

async fn job_reply(stream: LocalStream) -> Result<Reply> {
    match Reader::new(stream).message().await {
        Some(Update::Job(reply)) => Ok(reply),
        Some(Update::Failed(error)) => Err(error),
        _ => Err(session_ended()),
    }
}

fn encode(message: &impl serde::Serialize) -> Result<Vec<u8>> {
    frame::encode_message(CHANNEL, message).map_err(|_| too_large())
}

/// None if no holder is there.
async fn connect(socket: &Path) -> Result<Option<LocalStream>> {
    match socket::connect(socket).await {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => Ok(None),
        connected => connected.map(Some).on("connect to", socket),
    }
}

async fn stop(socket: &Path, observer: &Observer) -> Result<bool> {
    let Some(mut stream) = connect(socket).await? else { return Ok(false) };
    let holder = socket::peer(&stream).ok().and_then(|peer| peer.pid).unwrap_or_default();
    let _ = stream.write_all(&encode(&Greeting::Stop)?).await;
    // The holder closes the connection when it has cleared everything away.
    let last_words = async {
        let mut reader = Reader::new(stream);
        while let Ok(Some((_, Frame::Message(notice)))) = reader.next().await {
            observer(notice);
        }
    };
    match tokio::time::timeout(STOP_PATIENCE, last_words).await {
        Ok(_) => Ok(true),
        Err(_) => Err(Error::new(ErrorKind::Lost, "the session's holder does not answer")
            .with_remedy(format_args!("run `kill -9 {holder}`, then `cofferdam prune`"))),
    }
}

/// Relays one command's queues to and from its holder.
async fn attend(stream: LocalStream, mut controls: Controls, sink: Sink) {
    let began = Instant::now();
    let (reader, mut writer) = stream.into_split();
    let mut reader = Reader::new(reader);
    let (sender, writing) = Sender::new(&mut writer);
    let send_controls = async move {
        while let Some(control) = controls.recv().await {
            match control {
                Control::Input(bytes) => sender.send_data(CHANNEL, Pipe::In, bytes),
                control => sender.send(CHANNEL, &control),
            }
        }
    };
    let send = async {
        let _ = tokio::join!(send_controls, writing);
        std::future::pending().await
    };
    let receive = async {
        let mut running_on = None::<ProviderKind>;
        while let Ok(Some((_, frame))) = reader.next().await {
            match frame {
                Frame::Data(pipe, bytes) => {
                    Stream::of(pipe).into_iter().for_each(|stream| sink(Update::Output(stream, bytes.clone())))
                }
                Frame::Message(last @ (Update::Finished(_) | Update::Failed(_))) => return sink(last),
                Frame::Message(update) => {
                    if let Update::Started(provider) = update {
                        running_on = Some(provider);
                    }
                    sink(update);
                }
            }
        }
        if let Some(provider) = running_on {
            sink(Update::Notice(Notice::info("the sandbox was lost: its session's holder has ended")));
            let (exit_code, duration) = (ending::FAILED, began.elapsed());
            sink(Update::Finished(Outcome {
                exit_code,
                reason: Reason::Lost,
                duration,
                provider,
                denials: Vec::new(),
            }));
        }
    };
    tokio::select! {
        () = receive => {}
        () = send => {}
    }
}
