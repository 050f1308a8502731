//! A holder's side of one client's connection.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cofferdam_base::error::Result;
use cofferdam_base::tasks::blocking;
use cofferdam_base::wire::{Frame, Reader, Sender};
use cofferdam_core::command::execution::{Control, Controller, Described, Sink, Update};
use cofferdam_core::command::{Command, jobs};
use cofferdam_core::session::{Session, conflict};
use cofferdam_core::state::notices::KeptNotices;
use cofferdam_os::socket::LocalStream;
use cofferdam_policy::settings::GlobalSandboxOptions;
use cofferdam_protocol::Pipe;
use tokio::io::AsyncRead;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::messages::{BUILD, CHANNEL, Greeting, Purpose, Request};
use super::{kept, trace};

/// What the conversations of one holder share.
pub(super) struct Held {
    pub(super) session: Session,
    pub(super) notices: KeptNotices,
    socket: PathBuf,
    pub(super) kept: AtomicBool,
    pub(super) stop: CancellationToken,
    pub(super) cleared: CancellationToken,
}

impl Held {
    pub(super) fn new(session: Session, notices: KeptNotices, socket: PathBuf) -> Self {
        let (kept, stop, cleared) = Default::default();
        Self { session, notices, socket, kept, stop, cleared }
    }

    /// From now on only a stop ends the session for good.
    pub(super) async fn keep(&self) -> Result<()> {
        if !self.kept.load(Ordering::Relaxed) {
            let (socket, options) = (self.socket.clone(), self.session.options().clone());
            blocking("record the session's options", move || kept::record(&socket, &options)).await?;
            self.kept.store(true, Ordering::Relaxed);
        }
        Ok(())
    }
}

pub(super) async fn converse(stream: LocalStream, held: Arc<Held>) {
    let (reader, mut writer) = stream.into_split();
    let mut reader = Reader::new(reader);
    let (sender, writing) = Sender::new(&mut writer);
    let answer = async move {
        let result = match reader.message().await {
            Some(Greeting::Stop) => {
                held.stop.cancel();
                held.cleared.cancelled().await;
                return held.notices.take().iter().for_each(|notice| sender.send(CHANNEL, notice));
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
    let Some(Request { caller, purpose }) = reader.message().await else { return Ok(()) };
    let _listening = caller.tracing.map(|detail| trace::listen(sender, detail));
    let (options, session) = (caller.options, &held.session);
    match purpose {
        Purpose::Keep => {
            session.admit_whole(options).await?;
            held.keep().await?;
            sender.send(CHANNEL, &Update::Started(session.info().provider));
        }
        Purpose::Describe => {
            sender.send(CHANNEL, &Update::Described(Box::new(Described(session.options_for(options).await?))))
        }
        Purpose::Explain(path) => {
            sender.send(CHANNEL, &Update::Explained(Box::new(session.explain(options, path).await?)))
        }
        Purpose::Run(command) => run(*command, options, reader, sender, session).await,
        Purpose::Job(request @ jobs::Request::Start(_)) => {
            let started = session.serve_jobs(request, Some(options)).await;
            sender.send(CHANNEL, &Update::Logged);
            sender.send(CHANNEL, &Update::Job(started?));
        }
        Purpose::Job(request) => {
            session.admit(options).await?;
            let is_waiting = matches!(request, jobs::Request::Follow(..) | jobs::Request::Wait(_));
            tokio::select! {
                reply = session.serve_jobs(request, None) => sender.send(CHANNEL, &Update::Job(reply?)),
                // The client has gone.
                _ = reader.next::<()>(), if is_waiting => {}
            }
        }
    }
    Ok(())
}

async fn run(
    command: Command,
    options: GlobalSandboxOptions,
    reader: &mut Reader<impl AsyncRead + Unpin>,
    sender: &Sender,
    session: &Session,
) {
    let (controller, controls) = mpsc::unbounded_channel();
    let (controller, client) = (Controller(controller), sender.clone());
    let sink: Sink = Arc::new(move |update| match update {
        Update::Output(stream, bytes) => client.send_data(CHANNEL, Pipe::of(stream), bytes),
        update => client.send(CHANNEL, &update),
    });
    session.launch(command, Some(options), controls, sink);
    while let Ok(Some((_, frame))) = reader.next().await {
        match frame {
            Frame::Data(_, bytes) => controller.send(Control::Input(bytes)),
            Frame::Message(Control::Ping) => sender.send(CHANNEL, &Update::Pong),
            Frame::Message(control) => controller.send(control),
        }
    }
    // Harmless after a command's end. Before it, the client was killed.
    controller.abandon();
}
