//! The holder: the process that keeps a named session alive and runs its clients' commands.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::io::AsyncRead;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::messages::{BUILD, CHANNEL, Greeting, Purpose, Request, StartOrder};
use crate::command::Command;
use crate::command::execution::{Control, Controller, Sink, Update};
use crate::error::{Error, IoContext, Result};
use crate::notice::{Notice, Observer, collector};
use crate::os::identity::Ids;
use crate::os::socket::{self, LocalListener, LocalStream};
use crate::session::{Caller, Session, conflict};
use crate::state::State;
use crate::state::sockets::{socket_name, socket_path};
use crate::tasks::locked;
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
    session: Session,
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
        let Some((session, listener, socket)) = start_as_ordered().await? else { return Ok(()) };
        let (stop, cleared) = Default::default();
        let (observer, last_words) = collector();
        let held = Arc::new(Held { session, kept: AtomicBool::new(false), stop, cleared, last_words });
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
        held.session.end(&observer).await;
        held.cleared.cancel();
        conversations.close();
        let _ = tokio::time::timeout(FAREWELL, conversations.wait()).await;
        Ok(())
    }
}

/// Starts the session and tells the client that ordered it how that went. None if it did not start.
async fn start_as_ordered() -> Result<Option<(Session, LocalListener, PathBuf)>> {
    let misuse = || Error::invalid("a holder is started by Cofferdam, not by hand", "use `cofferdam start`");
    let (reader, mut writer) = socket::from_parent().map_err(|_| misuse())?.into_split();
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
        let answer = started.as_ref().map(|(session, ..)| session.info().provider).map_err(Error::clone);
        sender.send(CHANNEL, &answer.map_or_else(Update::Failed, Update::Started));
        started.ok()
    };
    Ok(tokio::join!(start, writing).0)
}

async fn start(order: &StartOrder, observer: &Observer) -> Result<(Session, LocalListener, PathBuf)> {
    let session = Session::start_named(&order.options, Some(&order.name), observer).await?;
    let state = State::open(&order.options.host)?;
    let socket = socket_path(&state, &socket_name(&order.options.real_workspace()?, &order.name));
    // Our client holds the lock for this name, so any socket that is there is a dead one.
    let _ = std::fs::remove_file(&socket);
    match socket::listen(&socket, 0o600).on("listen on", &socket) {
        Ok(listener) => Ok((session, listener, socket)),
        Err(error) => {
            session.end(observer).await;
            Err(error)
        }
    }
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
        due = held.session.idle_since().await.unwrap_or_else(Instant::now) + IDLE_LIMIT;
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

async fn converse(stream: LocalStream, held: Arc<Held>) {
    if !socket::peer(&stream).is_ok_and(|peer| peer.uid == Ids::current().uid) {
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
            Some(Greeting::Hello { .. }) => Err(conflict::refusal(held.session.info(), "another version of Cofferdam")),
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
    let caller = held.session.admit(options).await?;
    match purpose {
        Purpose::Keep => {
            held.session.check_meets(&caller).await?;
            held.kept.store(true, Ordering::Relaxed);
            sender.send(CHANNEL, &Update::Started(held.session.info().provider));
        }
        Purpose::Run(command) => run(*command, caller, reader, sender, &held.session).await?,
        Purpose::Job(request) => {
            sender.send(CHANNEL, &Update::Job(held.session.serve_jobs(request, Some(caller)).await?))
        }
    }
    Ok(())
}

async fn run(
    command: Command,
    caller: Caller,
    reader: &mut Reader<impl AsyncRead + Unpin>,
    sender: &Sender,
    session: &Session,
) -> Result<()> {
    let (controller, controls) = mpsc::unbounded_channel();
    let (controller, sender) = (Controller(controller), sender.clone());
    let sink: Sink = Arc::new(move |update| match update {
        Update::Output(stream, bytes) => sender.send_data(CHANNEL, stream.pipe(), bytes),
        update => sender.send(CHANNEL, &update),
    });
    session.launch(command, Some(caller), controls, sink)?;
    while let Ok(Some((_, frame))) = reader.next().await {
        controller.send(match frame {
            Frame::Data(_, bytes) => Control::Input(bytes),
            Frame::Message(control) => control,
        });
    }
    // Harmless after a command's end. Before it, the client was killed.
    controller.abandon();
    Ok(())
}
