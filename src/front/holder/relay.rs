//! A client's side of one command: its two queues, carried to and from the holder.

use std::time::{Duration, Instant};

use cofferdam_base::error::{Error, ErrorKind};
use cofferdam_base::notice::Notice;
use cofferdam_base::tasks::sleep_awake;
use cofferdam_base::wire::{Frame, Reader, Sender};
use cofferdam_core::command::execution::{Control, Controls, Sink, Update};
use cofferdam_core::outcome::{FAILED, Outcome, Reason, TIMED_OUT};
use cofferdam_os::processes;
use cofferdam_os::socket::{self, LocalStream};
use cofferdam_policy::settings::ProviderKind;
use cofferdam_protocol::Pipe;
use tokio::sync::Notify;

use super::messages::CHANNEL;
use super::trace;

/// A holder that sends nothing for this long after a ping is frozen.
pub(super) const PING_PATIENCE: Duration = Duration::from_secs(4);

/// What has been heard from the holder.
struct Heard {
    began: Instant,
    provider: Option<ProviderKind>,
    timeout: Option<Duration>,
    is_logged: bool,
}

/// `unlogged` gets a failure to start that the holder has not logged. A caller who is out of time, or has sent
/// a signal, is not kept waiting by a frozen holder.
pub(super) async fn relay(
    stream: LocalStream,
    (mut controls, sink): (Controls, Sink),
    timeout: Option<Duration>,
    unlogged: impl AsyncFnOnce(Error),
    check_after_loss: impl AsyncFnOnce() -> Vec<Notice>,
) {
    let holder = socket::peer(&stream);
    let (reader, mut writer) = stream.into_split();
    let mut reader = Reader::new(reader);
    let (sender, writing) = Sender::new(&mut writer);
    let (urgent, pinger) = (&Notify::new(), sender.clone());
    let send_controls = async move {
        while let Some(control) = controls.recv().await {
            if let Control::Signal(_) | Control::Cancel | Control::Leave = control {
                urgent.notify_one();
            }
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
        let mut heard = Heard { began: Instant::now(), provider: None, timeout, is_logged: false };
        loop {
            let frozen = async {
                let left = heard.timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(heard.began.elapsed()));
                // Each answer starts this anew, so pings are spaced.
                let _ = tokio::time::timeout(left.max(PING_PATIENCE / 4), urgent.notified()).await;
                pinger.send(CHANNEL, &Control::Ping);
                sleep_awake(PING_PATIENCE).await;
            };
            let frame = tokio::select! {
                biased;
                frame = reader.next() => frame,
                () = frozen => return heard.give_up(holder, &sink, unlogged).await,
            };
            match frame {
                Ok(Some((_, Frame::Data(pipe, bytes)))) => {
                    if let Some(stream) = pipe.stream() {
                        sink(Update::Output(stream, bytes));
                    }
                }
                Ok(Some((_, Frame::Message(Update::Failed(error))))) => {
                    if !heard.is_logged {
                        unlogged(error.clone()).await;
                    }
                    return sink(Update::Failed(error));
                }
                Ok(Some((_, Frame::Message(last @ Update::Finished(_))))) => return sink(last),
                Ok(Some((_, Frame::Message(update)))) => heard.take(update, &sink),
                Ok(None) | Err(_) => {
                    if heard.provider.is_some() {
                        check_after_loss().await.into_iter().for_each(|notice| sink(Update::Notice(notice)));
                    }
                    return heard.end(FAILED, Reason::Lost, "has ended", &sink);
                }
            }
        }
    };
    tokio::select! {
        () = receive => {}
        () = send => {}
    }
}

impl Heard {
    fn take(&mut self, update: Update, sink: &Sink) {
        match update {
            Update::Pong => return,
            Update::Trace(line) => return trace::repeat(&line),
            Update::Logged => self.is_logged = true,
            Update::TimeLimit(limit) => (self.began, self.timeout) = (Instant::now(), Some(limit)),
            Update::Started(provider) => self.provider = Some(provider),
            _ => {}
        }
        sink(update);
    }

    /// Ending the holder is the only way left to end the command.
    async fn give_up(&self, holder: std::io::Result<Option<u32>>, sink: &Sink, unlogged: impl AsyncFnOnce(Error)) {
        let (fate, is_ended) = match holder.and_then(|pid| processes::kill(pid.ok_or(std::io::ErrorKind::NotFound)?)) {
            Ok(()) => ("did not answer, and was ended".to_owned(), true),
            Err(error) => (format!("does not answer, and cannot be ended: {error}"), false),
        };
        if self.provider.is_none() {
            let error = Error::new(ErrorKind::Lost, format_args!("the session's background process {fate}"));
            unlogged(error.clone()).await;
            sink(Update::Failed(error.with_remedy("run the command again")));
        } else if is_ended && self.timeout.is_some_and(|timeout| self.began.elapsed() >= timeout) {
            sink(Update::TimedOut);
            self.end(TIMED_OUT, Reason::Timeout, &fate, sink);
        } else {
            self.end(FAILED, Reason::Lost, &fate, sink);
        }
    }

    fn end(&self, exit_code: u8, reason: Reason, fate: &str, sink: &Sink) {
        if let Some(provider) = self.provider {
            sink(Update::Notice(Notice::info(format_args!(
                "the sandbox was lost: its session's background process {fate}"
            ))));
            let mut outcome = Outcome::new(exit_code, reason, provider);
            outcome.duration = self.began.elapsed();
            sink(Update::Finished(outcome));
        }
    }
}
