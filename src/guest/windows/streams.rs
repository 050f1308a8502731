//! Moving bytes between a command's pipes and the host's stream.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use cofferdam_protocol::frame::{self, Header};
use cofferdam_protocol::{CHUNK, Flow, Pipe, ToHost, WINDOW};

/// How long a pipe must have been quiet after its command's end, if some other process still holds it.
const LINGER: Duration = Duration::from_millis(50);
/// What may still come after that end. A pipe holds far less.
const LAST_BYTES: usize = 1 << 20;

pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The windows bound what is waiting, and the reading of the host's stream never waits for it.
#[derive(Clone)]
pub(crate) struct Outbox(Sender<Vec<u8>>);

impl Outbox {
    pub(crate) fn open(mut stream: impl Write + Send + 'static) -> Self {
        let (sender, frames) = mpsc::channel::<Vec<u8>>();
        thread::spawn(move || frames.iter().try_for_each(|frame| stream.write_all(&frame)));
        Self(sender)
    }

    pub(crate) fn send(&self, channel: u32, message: &ToHost) {
        if let Ok(frame) = frame::encode_message(channel, message) {
            let _ = self.0.send(frame);
        }
    }
}

/// A pipe whose bytes go to the host.
pub(crate) struct Outlet {
    lane: (u32, Pipe),
    outbox: Outbox,
    state: Mutex<Outflow>,
    changed: Condvar,
}

struct Outflow {
    credit: usize,
    sent: usize,
    /// Since when a read has been waiting.
    quiet: Option<Instant>,
    /// The host has been told the end. Reading on keeps background jobs from failing to write.
    has_ended: bool,
    is_refused: bool,
}

impl Outlet {
    pub(crate) fn open(lane: (u32, Pipe), pipe: PipeReader, outbox: &Outbox) -> io::Result<Arc<Self>> {
        let state = Outflow { credit: WINDOW as usize, sent: 0, quiet: None, has_ended: false, is_refused: false };
        let outlet = Arc::new(Self { lane, outbox: outbox.clone(), state: state.into(), changed: Condvar::new() });
        let own = outlet.clone();
        thread::Builder::new().spawn(move || own.pump(pipe)).map(|_| outlet)
    }

    fn pump(&self, mut source: PipeReader) {
        let ((channel, pipe), mut buffer) = (self.lane, vec![0; CHUNK]);
        loop {
            let waiting = self.changed.wait_while(locked(&self.state), |it| it.credit == 0 && !it.has_ended);
            let mut state = waiting.unwrap_or_else(PoisonError::into_inner);
            if state.is_refused {
                return;
            }
            let room = if state.has_ended { CHUNK } else { state.credit.min(CHUNK) };
            state.quiet = Some(Instant::now());
            drop(state);
            let Ok(length @ 1..) = source.read(&mut buffer[..room]) else { return self.end(&mut locked(&self.state)) };
            let mut state = locked(&self.state);
            if !state.has_ended {
                (state.credit, state.sent, state.quiet) = (state.credit - length, state.sent + length, None);
                let header = Header { channel, pipe: Some(pipe), length }.encode();
                let _ = self.outbox.0.send([&header, &buffer[..length]].concat());
            }
        }
    }

    fn end(&self, state: &mut Outflow) {
        if !std::mem::replace(&mut state.has_ended, true) {
            self.outbox.send(self.lane.0, &ToHost::Flow(Flow::End(self.lane.1)));
            self.changed.notify_all();
        }
    }

    pub(crate) fn pipe(&self) -> Pipe {
        self.lane.1
    }

    pub(crate) fn credit(&self, bytes: u32) {
        locked(&self.state).credit += bytes as usize;
        self.changed.notify_all();
    }

    pub(crate) fn refuse(&self) {
        let mut state = locked(&self.state);
        state.is_refused = true;
        self.end(&mut state);
    }

    /// After the command's end: waits until the host has all that the command wrote.
    pub(crate) fn finish(&self, is_alone: impl Fn() -> bool) {
        let (mut state, began) = (locked(&self.state), Instant::now());
        let most = state.sent + LAST_BYTES;
        while !state.has_ended {
            // With no process left, the pipe's own end is sure to come.
            let is_drained = state.quiet.is_some_and(|since| since.max(began).elapsed() >= LINGER);
            let is_chatty = state.quiet.is_some() && began.elapsed() >= 20 * LINGER;
            if (is_drained || is_chatty || state.sent > most) && !is_alone() {
                return self.end(&mut state);
            }
            state = self.changed.wait_timeout(state, LINGER).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

/// Takes the host's bytes for a command. Dropping it closes the pipe once they are written.
pub(crate) fn inlet(channel: u32, mut pipe: PipeWriter, outbox: &Outbox) -> io::Result<Sender<Vec<u8>>> {
    let ((sender, pieces), outbox) = (mpsc::channel::<Vec<u8>>(), outbox.clone());
    let pump = move || {
        for piece in pieces {
            if pipe.write_all(&piece).is_err() {
                return outbox.send(channel, &ToHost::Flow(Flow::Refuse(Pipe::In)));
            }
            outbox.send(channel, &ToHost::Flow(Flow::Credit(Pipe::In, piece.len() as u32)));
        }
    };
    thread::Builder::new().spawn(pump).map(|_| sender)
}
