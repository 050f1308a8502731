//! Carrying one running command's streams and signals, and holding the guest to its windows.

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cofferdam_base::notice::Notice;
use cofferdam_base::wire::Frame;
use cofferdam_policy::settings::Memory;
use cofferdam_protocol::{Ending, Flow, Pipe, ToGuest, ToHost, WINDOW};
use tokio::time::{Instant, sleep_until};

use super::link::{Channel, Down, Link};
use crate::command::execution::{Control, Controls, Sink, Update};

/// How long a guest may take to kill a command before the whole sandbox is ended instead.
const KILL_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum End {
    Finished(Ending),
    TimedOut(Duration),
    OutOfMemory(Memory),
    OutOfDisk(Shortage),
    Cancelled,
    Down(Down),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Shortage {
    Limit(Memory),
    /// Of the disk that this folder is on.
    Reserve(PathBuf),
}

impl Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Limit(limit) => {
                write!(f, "out of disk: the session has added more than {limit}; delete some of it, or raise --disk")
            }
            Self::Reserve(folder) => write!(
                f,
                "out of disk: the session was about to fill the disk of {}; delete files, which always works",
                folder.display()
            ),
        }
    }
}

/// What can end a command early.
pub(super) struct RunLimits {
    /// When the time-out began to count.
    pub(super) began: Instant,
    pub(super) timeout: Option<Duration>,
    /// The whole sandbox's limit.
    pub(super) memory: Option<Memory>,
}

#[derive(Default)]
struct RelayState {
    ending: Option<Ending>,
    /// Set once we have asked for the command to be killed.
    imposed: Option<End>,
    /// The sandbox's limit, once the guest has named it as the cause of the ending.
    exhausted: Option<Memory>,
    /// Whether the last process of the command has ended.
    gone: bool,
    outputs_ended: [bool; 2],
    /// Output that the caller has not given credit for.
    unread: [usize; 2],
    /// Input that the guest has not given credit for.
    unwritten: usize,
}

pub(super) async fn relay(
    link: &Arc<Link>,
    mut channel: Channel,
    controls: &mut Controls,
    sink: &Sink,
    limits: RunLimits,
) -> End {
    let RunLimits { began, timeout, memory } = limits;
    let mut state = RelayState::default();
    let mut deadline = timeout.and_then(|timeout| began.checked_add(timeout));
    let id = channel.id;
    let send = |message| link.sender.send(id, &message);
    loop {
        if let Some(end) = state.end() {
            return end;
        }
        let mut impose = None;
        tokio::select! {
            frame = channel.frames.recv() => match frame {
                Some(Frame::Message(ToHost::OutOfMemory)) => state.exhausted = memory,
                Some(frame) => {
                    if let Err(breach) = state.receive(frame, sink) {
                        link.end(Down::Lost(format!("it {breach}")));
                        channel.frames.close();
                    }
                }
                None => return state.imposed.unwrap_or(End::Down(link.down().cloned().unwrap_or(Down::Closed))),
            },
            Some(control) = controls.recv() => match control {
                Control::Input(bytes) => {
                    state.unwritten += bytes.len();
                    link.sender.send_data(id, Pipe::In, bytes);
                }
                Control::EndInput => send(ToGuest::Flow(Flow::End(Pipe::In))),
                Control::Credit(stream, bytes) => {
                    let unread = &mut state.unread[stream as usize];
                    *unread = unread.saturating_sub(bytes as usize);
                    send(ToGuest::Flow(Flow::Credit(Pipe::of(stream), bytes)));
                }
                Control::Refuse(stream) => send(ToGuest::Flow(Flow::Refuse(Pipe::of(stream)))),
                Control::Signal(signal) => {
                    send(ToGuest::Signal(signal));
                    sink(Update::Signalled);
                    link.demand_answer();
                }
                Control::Resize(size) => send(ToGuest::Resize(size)),
                Control::Cancel => impose = Some(End::Cancelled),
                Control::Leave => {
                    controls.close();
                    send(ToGuest::Flow(Flow::Refuse(Pipe::Out)));
                    send(ToGuest::Flow(Flow::Refuse(Pipe::Err)));
                    impose = Some(End::Cancelled);
                }
                Control::Answer(is_allowed) => sink(Update::Answered(is_allowed)),
                Control::Ping => {}
            },
            () = async { sleep_until(deadline.unwrap_or_else(Instant::now)).await }, if deadline.is_some() && state.is_awaited() => {
                deadline = None;
                match state.imposed {
                    None => impose = timeout.map(End::TimedOut),
                    Some(_) => link.end(Down::Lost("it did not end a command".to_owned())),
                }
            }
        }
        if impose.is_some() && state.imposed.is_none() {
            if let Some(End::TimedOut(_)) = impose {
                sink(Update::TimedOut);
            }
            state.imposed = impose;
            deadline = Some(Instant::now() + KILL_TIMEOUT);
            send(ToGuest::Kill);
            link.demand_answer();
        }
    }
}

impl RelayState {
    /// Whether the deadline still applies. A slow reader of a finished command is no time-out.
    fn is_awaited(&self) -> bool {
        if self.imposed.is_some() { !self.gone } else { self.ending.is_none() }
    }

    fn end(&mut self) -> Option<End> {
        if self.is_awaited() || self.outputs_ended != [true; 2] {
            return None;
        }
        self.imposed.take().or(self.exhausted.map(End::OutOfMemory)).or_else(|| self.ending.take().map(End::Finished))
    }

    /// Takes one frame, or says how it breaks the protocol.
    fn receive(&mut self, frame: Frame<ToHost>, sink: &Sink) -> Result<(), &'static str> {
        const UNEXPECTED: &str = "sent a message that makes no sense for a command";
        match frame {
            Frame::Data(pipe, bytes) => {
                let stream = pipe.stream().ok_or(UNEXPECTED)?;
                self.unread[stream as usize] += bytes.len();
                if self.unread[stream as usize] > WINDOW as usize {
                    return Err("sent more output than it was asked for");
                }
                sink(Update::Output(stream, bytes));
            }
            Frame::Message(ToHost::Flow(Flow::End(pipe))) => {
                self.outputs_ended[pipe.stream().ok_or(UNEXPECTED)? as usize] = true
            }
            Frame::Message(ToHost::Flow(Flow::Credit(_, bytes))) => {
                if bytes == 0 {
                    return Err(UNEXPECTED);
                }
                self.unwritten = self.unwritten.checked_sub(bytes as usize).ok_or(UNEXPECTED)?;
                sink(Update::InputCredit(bytes));
            }
            Frame::Message(ToHost::Flow(Flow::Refuse(_))) => sink(Update::InputClosed),
            Frame::Message(ToHost::Ended(ending)) if self.ending.is_none() => {
                self.ending = Some(ending);
                sink(Update::InputClosed);
            }
            Frame::Message(ToHost::ShellState(state)) => sink(Update::ShellState(state)),
            Frame::Message(ToHost::CopyUnchanged) => sink(Update::CopyUnchanged),
            Frame::Message(ToHost::Spent(usage)) if usage.cpu_seconds.is_finite() => sink(Update::Spent(usage)),
            Frame::Message(ToHost::LostProcess) => sink(Update::Notice(Notice::warning(
                "out of memory: the sandbox reached its limit while this ran, and a process was killed; raise --memory",
            ))),
            // Late answers to a start that had timed out.
            Frame::Message(ToHost::Started) => {}
            Frame::Message(ToHost::Uncovered(_)) => {
                self.gone = true;
                self.outputs_ended = [true; 2];
            }
            Frame::Message(ToHost::Gone) => self.gone = true,
            Frame::Message(_) => return Err(UNEXPECTED),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use cofferdam_protocol::CHUNK;
    use cofferdam_protocol::frame::{Header, encode_message};
    use tokio_util::sync::CancellationToken;

    use super::*;

    /// Relays the first command of a guest that sends `bytes` and then stays silent.
    async fn against(bytes: Vec<u8>) -> End {
        let (link, _, backlog) = Link::new(CancellationToken::new());
        let (channel, (_controller, mut controls)) = (link.open(), tokio::sync::mpsc::unbounded_channel());
        let (silence, _open) = tokio::io::duplex(1);
        let stream = tokio::io::AsyncReadExt::chain(bytes.as_slice(), silence);
        let sink: Sink = Arc::new(drop);
        let relayed = async {
            let end = relay(
                &link,
                channel,
                &mut controls,
                &sink,
                RunLimits { began: Instant::now(), timeout: None, memory: None },
            )
            .await;
            link.end(Down::Closed);
            end
        };
        tokio::join!(link.run(stream, tokio::io::sink(), backlog), relayed).1
    }

    fn messages(list: &[ToHost]) -> Vec<u8> {
        list.iter().flat_map(|message| encode_message(1, message).unwrap()).collect()
    }

    #[tokio::test]
    async fn a_guest_that_keeps_to_the_protocol_is_believed() {
        let [out, err] = [Pipe::Out, Pipe::Err].map(|pipe| ToHost::Flow(Flow::End(pipe)));
        let end = against(messages(&[ToHost::Ended(Ending::Exited(3)), out, err])).await;
        assert_eq!(end, End::Finished(Ending::Exited(3)));
    }

    #[tokio::test]
    async fn a_guest_that_breaks_the_protocol_is_lost() {
        let frame = |pipe, length| [&Header { channel: 1, pipe, length }.encode()[..], &vec![0xff; length]].concat();
        let breaches = [
            b"garbage".to_vec(),
            frame(None, 9),
            frame(Some(Pipe::In), 1),
            Header { channel: 1, pipe: None, length: 1 << 30 }.encode().to_vec(),
            frame(Some(Pipe::Out), CHUNK).repeat(WINDOW as usize / CHUNK + 1),
            messages(&[ToHost::Flow(Flow::Credit(Pipe::In, u32::MAX))]),
            messages(&[ToHost::Ready(Vec::new())]),
        ];
        for (index, bytes) in breaches.into_iter().enumerate() {
            assert!(matches!(against(bytes).await, End::Down(Down::Lost(_))), "breach {index}");
        }
    }
}
