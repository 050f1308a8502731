//! A running command, as its caller holds it.
//!
//! It is two queues, [`Control`] down and [`Update`] up, and credit travels through them from end
//! to end. So a holder process only has to relay them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use cofferdam_base::error::{Error, Result, session_ended};
use cofferdam_base::notice::Notice;
pub use cofferdam_os::process::Stream;
use cofferdam_policy::settings::{Domain, ProviderKind};
use cofferdam_protocol::{CHUNK, ShellState, Signal, TerminalSize, WINDOW};
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use crate::outcome::{Excerpt, Outcome, Output};

/// Credit for output goes back in batches of this size, so a short command sends none.
const CREDIT_BATCH: usize = WINDOW as usize / 4;

#[derive(Debug, Serialize, Deserialize)]
pub enum Control {
    Input(Bytes),
    EndInput,
    Credit(Stream, u32),
    Refuse(Stream),
    Signal(Signal),
    Resize(TerminalSize),
    Cancel,
    /// Cancels for a caller who will take no more output or notices.
    Leave,
    /// For a holder to answer, to show that it is not frozen.
    Ping,
    /// To the last question.
    Answer(bool),
}

/// The first two variants are the same in every build, so that a holder can refuse a client of another.
#[derive(Debug, Serialize, Deserialize)]
pub enum Update {
    Started(ProviderKind),
    Failed(Error),
    Notice(Notice),
    Output(Stream, Bytes),
    InputCredit(u32),
    InputClosed,
    Finished(Outcome),
    /// Goes no further than the session.
    ShellState(ShellState),
    /// A holder's answer to a request about jobs.
    Job(crate::command::jobs::Reply),
    /// Comes before `Started`.
    TimeLimit(Duration),
    TimedOut,
    /// The failure that follows is in the audit log.
    Logged,
    Pong,
    /// A holder's answers about its session.
    Described(Box<Described>),
    Explained(Box<cofferdam_policy::boundary::Explanation>),
    /// A line of a holder's trace.
    Trace(String),
    /// Goes no further than the session.
    CopyUnchanged,
    /// The caller has sent the command a signal. Goes no further than the session.
    Signalled,
    Question(Domain),
    /// Goes no further than the session.
    Answered(bool),
    /// Goes no further than the session.
    Spent(cofferdam_protocol::ResourceUsage),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Described(
    #[serde(with = "cofferdam_policy::settings::SerializedOptions")]
    pub  cofferdam_policy::settings::GlobalSandboxOptions,
);

/// Where a command's updates go.
pub type Sink = Arc<dyn Fn(Update) + Send + Sync>;
pub type Controls = mpsc::UnboundedReceiver<Control>;

/// Something that a running command has to show.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// A piece of output. Pieces may split anywhere, even inside a character.
    Output(Stream, Bytes),
    /// A line from Cofferdam.
    Notice(Notice),
    /// A connection to this host waits for [`Controller::answer`]. Only for a command that
    /// [answers questions](crate::command::Command::answers_questions).
    Question(Domain),
}

/// A running command. Dropping it ends the command and every process that it started.
///
/// A command waits when about 1 MiB of its output has not been taken.
#[derive(Debug)]
pub struct Execution {
    controller: Controller,
    stdin: Option<Stdin>,
    updates: mpsc::UnboundedReceiver<Update>,
    start_notices: std::collections::VecDeque<Notice>,
    /// For each stream, the bytes that were taken and not yet given back as credit.
    taken: [usize; 2],
    output_limit: usize,
    end: Option<Result<Outcome>>,
    clock: Arc<Clock>,
}

#[derive(Debug, Default)]
struct Clock {
    has_limit: AtomicBool,
    ran_out: CancellationToken,
}

impl Execution {
    /// An execution, and the far ends of its queues.
    #[doc(hidden)]
    pub fn new(command: &crate::command::Command) -> (Self, Controls, Sink) {
        let (control_sender, controls) = mpsc::unbounded_channel();
        let (update_sender, updates) = mpsc::unbounded_channel();
        let credit = Arc::new(Semaphore::new(WINDOW as usize));
        let controller = Controller(control_sender);
        let stdin = (command.input != cofferdam_protocol::Input::Null)
            .then(|| Stdin { controller: controller.clone(), credit: credit.clone() });
        let credit = ClosesOnDrop(credit);
        let clock = Arc::new(Clock::default());
        let sinks_clock = clock.clone();
        // Credit is applied here, so that writing input never depends on someone reading events.
        let sink = Arc::new(move |update| match update {
            Update::InputCredit(bytes) => credit.get().add_permits(bytes as usize),
            Update::InputClosed => credit.get().close(),
            Update::TimeLimit(_) => sinks_clock.has_limit.store(true, Ordering::Relaxed),
            Update::TimedOut => sinks_clock.ran_out.cancel(),
            Update::Logged => {}
            _ => {
                let _ = update_sender.send(update);
            }
        });
        let execution = Self {
            controller,
            stdin,
            updates,
            start_notices: Default::default(),
            taken: [0; 2],
            output_limit: command.output_limit,
            end: None,
            clock,
        };
        (execution, controls, sink)
    }

    /// Waits until the command has started.
    #[doc(hidden)]
    pub async fn started(mut self) -> Result<Self> {
        loop {
            match self.updates.recv().await {
                Some(Update::Notice(notice)) => self.start_notices.push_back(notice),
                Some(Update::Failed(error)) => return Err(error),
                Some(_) => return Ok(self),
                None => return Err(session_ended()),
            }
        }
    }

    /// The command's input, once, if it was given [a pipe](crate::command::Command::piped_stdin) or a terminal.
    pub fn stdin(&mut self) -> Option<Stdin> {
        self.stdin.take()
    }

    /// A handle that can signal, resize or cancel the command from another task.
    pub fn controller(&self) -> Controller {
        self.controller.clone()
    }

    /// Completes once the command's time has run out, even while nobody takes its output. None if it has no time-out.
    pub fn timed_out(&self) -> Option<impl Future<Output = ()> + Send + use<>> {
        self.clock.has_limit.load(Ordering::Relaxed).then(|| self.clock.ran_out.clone().cancelled_owned())
    }

    /// The next event, or `None` once the command has ended. Safe to cancel.
    pub async fn next(&mut self) -> Option<Event> {
        if let Some(notice) = self.start_notices.pop_front() {
            return Some(Event::Notice(notice));
        }
        while self.end.is_none() {
            match self.updates.recv().await {
                Some(Update::Output(stream, bytes)) => {
                    self.return_credit(stream, bytes.len());
                    return Some(Event::Output(stream, bytes));
                }
                Some(Update::Notice(notice)) => return Some(Event::Notice(notice)),
                Some(Update::Question(host)) => return Some(Event::Question(host)),
                Some(Update::Finished(outcome)) => self.end = Some(Ok(outcome)),
                Some(Update::Failed(error)) => self.end = Some(Err(error)),
                Some(_) => {}
                None => self.end = Some(Err(session_ended())),
            }
        }
        None
    }

    fn return_credit(&mut self, stream: Stream, bytes: usize) {
        let taken = &mut self.taken[stream as usize];
        *taken += bytes;
        if *taken >= CREDIT_BATCH {
            self.controller.send(Control::Credit(stream, std::mem::take(taken) as u32));
        }
    }

    /// Waits for the end, dropping any events that are left. Input that was not taken is closed.
    pub async fn wait(mut self) -> Result<Outcome> {
        self.stdin = None;
        while let Some(event) = self.next().await {
            if let Event::Question(_) = event {
                self.controller.answer(false);
            }
        }
        self.end.clone().unwrap_or_else(|| Err(session_ended()))
    }

    /// Waits for the end, collecting the events that are left. Input that was not taken is closed.
    pub async fn output(mut self) -> Result<Output> {
        self.stdin = None;
        let mut streams = [Excerpt::new(self.output_limit), Excerpt::new(self.output_limit)];
        let mut notices = Vec::new();
        while let Some(event) = self.next().await {
            match event {
                Event::Output(stream, bytes) => streams[stream as usize].push(&bytes),
                Event::Notice(notice) => notices.push(notice),
                Event::Question(_) => self.controller.answer(false),
            }
        }
        let truncated = streams.iter().any(Excerpt::is_cut);
        let [stdout, stderr] = streams.map(Excerpt::into_bytes);
        Ok(Output { outcome: self.wait().await?, stdout, stderr, truncated, notices })
    }
}

impl Drop for Execution {
    fn drop(&mut self) {
        if self.end.is_none() {
            self.controller.abandon();
        }
    }
}

struct ClosesOnDrop(Arc<Semaphore>);

impl ClosesOnDrop {
    /// Through a method, so that a closure captures the guard and not just its field.
    fn get(&self) -> &Semaphore {
        &self.0
    }
}

impl Drop for ClosesOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// Steers a running command. Once the command has ended, nothing here has any effect.
#[derive(Clone, Debug)]
pub struct Controller(pub mpsc::UnboundedSender<Control>);

impl Controller {
    /// Signals the command's process group, as a terminal would.
    pub fn signal(&self, signal: Signal) {
        self.send(Control::Signal(signal));
    }

    /// Resizes the command's terminal.
    pub fn resize(&self, size: TerminalSize) {
        self.send(Control::Resize(size));
    }

    /// Answers the last [`Event::Question`]. A yes or a no holds for that host until the command ends.
    pub fn answer(&self, is_allowed: bool) {
        self.send(Control::Answer(is_allowed));
    }

    /// Closes one output, as when a pipe's reader exits: the next write to it fails.
    pub fn close(&self, stream: Stream) {
        self.send(Control::Refuse(stream));
    }

    /// Ends the command and every process that it started.
    pub fn cancel(&self) {
        self.send(Control::Cancel);
    }

    /// Cancels for a caller who will not take the rest of the output.
    #[doc(hidden)]
    pub fn abandon(&self) {
        self.send(Control::Leave);
    }

    #[doc(hidden)]
    pub fn send(&self, control: Control) {
        let _ = self.0.send(control);
    }
}

/// A command's input. Dropping it ends the input.
#[derive(Debug)]
pub struct Stdin {
    controller: Controller,
    credit: Arc<Semaphore>,
}

impl Stdin {
    /// Sends bytes, waiting while the command is about 1 MiB behind. Fails with
    /// [`BrokenPipe`](std::io::ErrorKind::BrokenPipe) once the command takes no more.
    pub async fn write(&mut self, bytes: &[u8]) -> std::io::Result<()> {
        for piece in bytes.chunks(CHUNK) {
            self.credit.acquire_many(piece.len() as u32).await.map_err(|_| std::io::ErrorKind::BrokenPipe)?.forget();
            self.controller.send(Control::Input(Bytes::copy_from_slice(piece)));
        }
        Ok(())
    }
}

impl Drop for Stdin {
    fn drop(&mut self) {
        self.controller.send(Control::EndInput);
    }
}
