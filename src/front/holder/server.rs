//! The holder: the process that keeps a named session alive and runs its clients' commands.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use cofferdam_base::error::{Error, ErrorKind, IoContext, Result};
use cofferdam_base::files::unless_absent;
use cofferdam_base::notice::{Notice, Observer};
use cofferdam_base::wire::{Reader, Sender};
use cofferdam_core::command::execution::Update;
use cofferdam_core::session::Session;
use cofferdam_core::state::notices::KeptNotices;
use cofferdam_core::state::sockets::{socket_name, socket_path, starting_path, stop_command};
use cofferdam_os::processes::{self, raise_descriptor_limit, terminated};
use cofferdam_os::removal::removed;
use cofferdam_os::socket::{self, LocalListener, LocalStream};
use cofferdam_os::stamp::FileId;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::conversation::{Held, converse};
use super::messages::{CHANNEL, StartOrder};
use super::{kept, trace};

/// How long a session that started on first use lives without any process.
const IDLE_LIMIT: Duration = Duration::from_secs(30 * 60);
/// An agent's holds its variables and its `/tmp`, which should outlast a lunch.
const AGENTS_IDLE_LIMIT: Duration = Duration::from_secs(24 * 60 * 60);
const AGENT_CHECK: Duration = Duration::from_secs(1);
/// How long clients have to take their last output when the session ends.
const FAREWELL: Duration = Duration::from_secs(2);

/// How to start the process that holds a `NamedSession`: a program that
/// calls [`Holder::serve`] when given these arguments.
#[derive(Clone, Debug)]
pub struct Holder {
    #[doc(hidden)]
    pub command: Vec<OsString>,
}

impl Holder {
    /// `program` is an absolute path, usually that of the current executable.
    pub fn new(program: impl Into<PathBuf>, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self { command: [program.into().into()].into_iter().chain(arguments.into_iter().map(Into::into)).collect() }
    }

    /// Holds the session that is described on standard input, and returns once it has ended.
    pub async fn serve() -> Result<()> {
        let misuse = || {
            Error::invalid(
                "a session's background process is started by Cofferdam, not by hand",
                "use `cofferdam start`",
            )
        };
        let (reader, mut writer) = socket::from_parent().map_err(|_| misuse())?.into_split();
        let mut reader = Reader::new(reader);
        let order: StartOrder = reader.message().await.ok_or_else(misuse)?;
        raise_descriptor_limit();

        let agent = order.agent;
        let (client, writing) = Sender::new(&mut writer);
        let start = async move {
            let _listening = order.caller.tracing.map(|detail| trace::listen(&client, detail));
            // The client goes as after Ctrl-C during a long pull.
            let started = start(&order, &client, async { drop(reader.next::<()>().await) }).await;
            match &started {
                Ok((held, _)) => client.send(CHANNEL, &Update::Started(held.session.info().provider)),
                Err(error) => client.send(CHANNEL, &Update::Failed(error.clone())),
            }
            started
        };
        if let (Ok((held, socket)), _) = tokio::join!(start, writing) {
            hold(Arc::new(held), socket, agent).await;
        }
        Ok(())
    }
}

/// The holder's socket. Dropping it removes its name, unless another holder has that by now.
struct Socket {
    listener: LocalListener,
    path: PathBuf,
    file: Option<FileId>,
}

impl Socket {
    /// Our client holds the lock for this name, so any socket that is there is a dead one.
    fn open(path: PathBuf) -> Result<Self> {
        unless_absent(std::fs::remove_file(&path)).on("remove", &path)?;
        let listener = socket::listen(&path, 0o600).on("listen on", &path)?;
        Ok(Self { listener, file: FileId::of(&path).on("look at", &path)?, path })
    }

    fn rename(&mut self, path: PathBuf) -> Result<()> {
        std::fs::rename(&self.path, &path).on("listen on", &path)?;
        self.path = path;
        Ok(())
    }

    async fn accept(&self) -> LocalStream {
        loop {
            match self.listener.accept().await {
                Ok((stream, _)) if socket::is_own_user(&stream) => {
                    return stream;
                }
                Ok(_) => {}
                // Out of descriptors, most likely. Some will be free soon.
                Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if FileId::of(&self.path).is_ok_and(|now| now == self.file) {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

/// Starts the session, unless its client goes away or someone asks for a stop.
async fn start(order: &StartOrder, client: &Sender, client_gone: impl Future<Output = ()>) -> Result<(Held, Socket)> {
    let (options, reporter) = (&order.caller.options, client.clone());
    let (state, workspace) = (options.host.open_state()?, options.real_workspace()?);
    let notices = KeptNotices::of(&state, &workspace);
    trace::keep_panics(notices.clone(), order.name.clone());
    let path = socket_path(&state, &socket_name(&workspace, &order.name));
    let mut socket = Socket::open(starting_path(&path))?;

    let observer: Observer = Arc::new(move |notice| reporter.send(CHANNEL, &Update::Notice(notice)));
    let closing = CancellationToken::new();
    let mut starting = std::pin::pin!(Session::start_named(options, Some(&order.name), &closing, &observer));
    // It learns that all is cleared away when this is dropped.
    let _stopper = tokio::select! {
        started = &mut starting => {
            let held = Held::new(started?, notices, path.clone());
            let kept = if order.is_kept { held.keep().await } else { Ok(()) };
            return match kept.and_then(|()| socket.rename(path)) {
                Ok(()) => {
                    lasting_options(order).into_iter().for_each(&*observer);
                    Ok((held, socket))
                }
                Err(error) => {
                    held.session.end().await;
                    Err(error)
                }
            };
        }
        stopper = socket.accept() => Some(stopper),
        () = client_gone => None,
        () = terminated() => None,
    };
    drop(socket);
    closing.cancel();
    if let Ok(session) = starting.await {
        session.end().await;
    }
    Err(Error::new(ErrorKind::Lost, "the session was stopped while it started").with_remedy("run the command again"))
}

/// Whoever gives options to one command may not expect the next to have them.
fn lasting_options(order: &StartOrder) -> Option<Notice> {
    let options = order.caller.options.given.policy_options();
    (!order.is_kept && order.caller.options.agent.is_none() && !options.is_empty()).then(|| {
        Notice::info(format_args!(
            "the session starts with {}, and keeps that until `{}`",
            options.join(" "),
            stop_command(&order.name)
        ))
    })
}

async fn hold(held: Arc<Held>, socket: Socket, agent: Option<u32>) {
    let conversations = TaskTracker::new();
    let accept = async {
        loop {
            conversations.spawn(converse(socket.accept().await, held.clone()));
        }
    };
    let why = tokio::select! {
        _ = accept => "",
        () = held.stop.cancelled() => "it was asked to",
        () = idle(&held, agent.map_or(IDLE_LIMIT, |_| AGENTS_IDLE_LIMIT)) => "it was idle",
        () = ended(agent) => "its agent has ended",
        () = terminated() => "it was signalled",
        // Nobody could find it any more, even to stop it.
        () = removed(&socket.path) => "its socket was removed",
    };
    tracing::debug!(why, "the holder ends");
    // The client does so too, unless it is of an earlier version.
    if held.stop.is_cancelled()
        && let Err(error) = kept::forget(&socket.path)
    {
        held.notices.keep(Notice::warning(error));
    }
    drop(socket);
    held.session.end().await;
    held.cleared.cancel();
    conversations.close();
    let _ = tokio::time::timeout(FAREWELL, conversations.wait()).await;
}

async fn ended(process: Option<u32>) {
    let Some(process) = process else { return std::future::pending().await };
    while processes::is_alive(process) {
        tokio::time::sleep(AGENT_CHECK).await;
    }
}

async fn idle(held: &Held, limit: Duration) {
    let mut due = Instant::now() + limit;
    while due > Instant::now() {
        tokio::time::sleep_until(due.into()).await;
        if held.kept.load(Ordering::Relaxed) {
            return std::future::pending().await;
        }
        due = held.session.idle_since().await.unwrap_or_else(Instant::now) + limit;
    }
}
