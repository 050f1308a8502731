//! The holder: the process that keeps a named session alive and runs its clients' commands.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::io::AsyncRead;
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{BUILD, CHANNEL, Greeting, Purpose, Request, StartOrder};
use crate::command::execution::{Control, Controller, Sink, Update};
use crate::command::{Command, jobs};
use crate::error::{Error, IoContext, Result};
use crate::locked;
use crate::notice::{Notice, Observer};
use crate::rules::Rules;
use crate::session::current::Core;
use crate::session::{collector, conflict, run};
use crate::settings::{GlobalSandboxOptions, Layer, Settings};
use crate::state::SocketName;
use crate::state::sockets::{socket_name, socket_path};
use crate::wire::{Frame, Reader, Sender};

/// How long a session that started on first use lives without any process.
const IDLE_LIMIT: Duration = Duration::from_secs(30 * 60);
/// How long clients have to take their last output when the session ends.
const FAREWELL: Duration = Duration::from_secs(2);

/// How to start the process that holds a [`NamedSession`](crate::NamedSession): a program that
/// calls [`Holder::serve`] when given these arguments.
#[derive(Clone, Debug)]
pub struct Holder {
    pub(crate) command: Vec<OsString>,
}

/// What the conversations of one holder share.
struct Held {
    core: Arc<Core>,
    kept: AtomicBool,
    stop: CancellationToken,
    cleared: CancellationToken,
    /// For whoever asked for the stop.
    last_words: Arc<std::sync::Mutex<Vec<Notice>>>,
}

impl Holder {
    /// `program` is an absolute path, usually that of the current executable.
    pub fn new(program: impl Into<PathBuf>, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self { command: [program.into().into()].into_iter().chain(arguments.into_iter().map(Into::into)).collect() }
    }

    /// Holds the session that is described on standard input, and returns once it has ended.
    pub async fn serve() -> Result<()> {
        let Some((core, listener, socket)) = start_as_ordered().await? else { return Ok(()) };
        let (stop, cleared) = Default::default();
        let (observer, last_words) = collector();
        let held = Arc::new(Held { core, kept: AtomicBool::new(false), stop, cleared, last_words });
        let conversations = TaskTracker::new();
        let accept = async {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => drop(conversations.spawn(converse(stream, held.clone()))),
                    // Out of descriptors, most likely. Some will be free soon.
                    Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
                }
            }
        };
        tokio::select! {
            _ = accept => {}
            () = held.stop.cancelled() => {}
            () = idle(&held) => {}
            () = terminated() => {}
        }
        let _ = std::fs::remove_file(socket);
        drop(listener);
        held.core.close(&observer).await;
        held.cleared.cancel();
        conversations.close();
        let _ = tokio::time::timeout(FAREWELL, conversations.wait()).await;
        Ok(())
    }
}

/// Starts the session and tells the client that ordered it how that went. None if it did not start.
async fn start_as_ordered() -> Result<Option<(Arc<Core>, UnixListener, PathBuf)>> {
    let from_stdin = || {
        let stream = std::os::unix::net::UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        stream.local_addr().and(stream.set_nonblocking(true)).and(UnixStream::from_std(stream))
    };
    let misuse = || Error::invalid("a holder is started by Cofferdam, not by hand", "use `cofferdam start`");
    let (reader, mut writer) = from_stdin().map_err(|_| misuse())?.into_split();
    let mut reader = Reader::new(reader);
    let order: StartOrder = reader.message().await.ok_or_else(misuse)?;
    raise_descriptor_limit();

    let (sender, writing) = Sender::new(&mut writer);
    let start = async move {
        let reporter = sender.clone();
        let observer: Observer = Arc::new(move |notice| reporter.send(CHANNEL, &Update::Notice(notice)));
        let started = tokio::select! {
            started = start(&order, &observer) => started,
            // The client has gone, as after Ctrl-C during a long pull.
            _ = reader.next::<()>() => return None,
        };
        let answer = started.as_ref().map(|(core, ..)| core.shared.info.provider).map_err(Error::clone);
        sender.send(CHANNEL, &answer.map_or_else(Update::Failed, Update::Started));
        started.ok()
    };
    Ok(tokio::join!(start, writing).0)
}

async fn start(order: &StartOrder, observer: &Observer) -> Result<(Arc<Core>, UnixListener, PathBuf)> {
    let core = Core::start(&order.options, Some(&order.name), observer).await?;
    let state = &core.shared.state;
    let socket = socket_path(state, &socket_name(&core.settings().await.workspace, &order.name));
    // Our client holds the lock for this name, so any socket that is there is a dead one.
    let _ = std::fs::remove_file(&socket);
    match listen(&socket) {
        Ok(listener) => Ok((core, listener, socket)),
        Err(error) => {
            core.close(observer).await;
            Err(error)
        }
    }
}

fn listen(socket: &Path) -> Result<UnixListener> {
    let listener = SocketName::new(socket).and_then(|name| UnixListener::bind(&name.path)).on("listen on", socket)?;
    crate::state::set_mode(socket, 0o600).map(|()| listener)
}

/// Each client and each relayed connection takes a descriptor.
fn raise_descriptor_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.map_or(8192, |maximum| maximum.min(8192));
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.current.map(|current| current.max(wanted)), ..limit });
}

async fn idle(held: &Held) {
    let mut due = Instant::now() + IDLE_LIMIT;
    while due > Instant::now() {
        tokio::time::sleep_until(due.into()).await;
        if held.kept.load(Ordering::Relaxed) {
            return std::future::pending().await;
        }
        due = held.core.idle_since().await.unwrap_or_else(Instant::now) + IDLE_LIMIT;
    }
}

async fn terminated() {
    let kinds = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()];
    let arrivals = kinds.map(|kind| {
        Box::pin(async move {
            match signal(kind) {
                Ok(mut arrivals) => drop(arrivals.recv().await),
                Err(_) => std::future::pending().await,
            }
        })
    });
    futures::future::select_all(arrivals).await;
}

async fn converse(stream: UnixStream, held: Arc<Held>) {
    if !stream.peer_cred().is_ok_and(|peer| peer.uid() == held.core.shared.host.uid) {
        return;
    }
    let (reader, mut writer) = stream.into_split();
    let mut reader = Reader::new(reader);
    let (sender, writing) = Sender::new(&mut writer);
    let answer = async move {
        let result = match reader.message().await {
            Some(Greeting::Stop) => {
                held.stop.cancel();
                held.cleared.cancelled().await;
                return locked(&held.last_words).drain(..).for_each(|notice| sender.send(CHANNEL, &notice));
            }
            Some(Greeting::Hello { build }) if build == BUILD => serve(&mut reader, &sender, &held).await,
            Some(Greeting::Hello { .. }) => {
                Err(conflict::refusal(&held.core.shared.info, "another version of Cofferdam"))
            }
            None => Ok(()),
        };
        result.unwrap_or_else(|error| sender.send(CHANNEL, &Update::Failed(error)));
        drop(sender);
        // Closing with unread input would reset the connection before the client has read our answer.
        while let Ok(Some(_)) = reader.next::<()>().await {}
    };
    let _ = tokio::join!(answer, writing);
}

async fn serve(reader: &mut Reader<impl AsyncRead + Unpin>, sender: &Sender, held: &Held) -> Result<()> {
    let Some(Request { options, purpose }) = reader.message().await else { return Ok(()) };
    let (live, settings) = (&held.core.shared.info, held.core.settings().await);
    let call = Settings::of_later_call(&options)?;
    conflict::check(&call, &settings, live)?;
    match purpose {
        Purpose::Keep if !call.policy.is_part_of(&settings.values.policy) => {
            return Err(conflict::refusal(live, "with other path, network or environment options"));
        }
        Purpose::Keep => {
            held.kept.store(true, Ordering::Relaxed);
            sender.send(CHANNEL, &Update::Started(live.provider));
        }
        Purpose::Run(command) => run(for_caller(*command, options, call)?, reader, sender, &held.core).await,
        Purpose::Job(request) => {
            let request = match request {
                jobs::Request::Start(command) => jobs::Request::Start(for_caller(*command, options, call)?.into()),
                other => other,
            };
            sender.send(CHANNEL, &Update::Job(held.core.jobs.serve(&held.core, request).await?));
        }
    }
    Ok(())
}

/// The command with what its client's own options and variables add.
fn for_caller(command: Command, options: GlobalSandboxOptions, call: Layer) -> Result<Command> {
    let has_own_rules = !call.policy_paths.is_empty();
    Ok(Command {
        policy: command.policy.over(&call.policy),
        timeout: command.timeout.or(call.timeout.map(|given| given.value)),
        mode: call.mode.map(|given| given.value),
        more_rules: has_own_rules.then(|| Rules::load(&options).map(Arc::new)).transpose()?,
        caller: Some(options.host.variables),
        ..command
    })
}

async fn run(command: Command, reader: &mut Reader<impl AsyncRead + Unpin>, sender: &Sender, core: &Arc<Core>) {
    let (controller, controls) = mpsc::unbounded_channel();
    let (controller, sender) = (Controller(controller), sender.clone());
    let sink: Sink = Arc::new(move |update| match update {
        Update::Output(stream, bytes) => sender.send_data(CHANNEL, stream.pipe(), bytes),
        update => sender.send(CHANNEL, &update),
    });
    run::launch(core, command, controls, sink);
    while let Ok(Some((_, frame))) = reader.next().await {
        controller.send(match frame {
            Frame::Data(_, bytes) => Control::Input(bytes),
            Frame::Message(control) => control,
        });
    }
    // Harmless after a command's end. Before it, the client was killed.
    controller.abandon();
}
