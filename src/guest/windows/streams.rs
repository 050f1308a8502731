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

/// Frames on their way to the host. Flow control bounds how many wait, so sending never blocks the reading of the
/// host's stream.
#[derive(Clone)]
pub(crate) struct Outbox(Sender<Vec<u8>>);

impl Outbox {
    pub(crate) fn open(mut stream: impl Write + Send + 'static) -> Self {
        let (sender, frames) = mpsc::channel::<Vec<u8>>();
        thread::spawn(move || {
            for frame in frames {
                if stream.write_all(&frame).is_err() {
                    break;
                }
            }
        });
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
    channel: u32,
    pipe: Pipe,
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
    pub(crate) fn open(channel: u32, pipe: Pipe, source: PipeReader, outbox: &Outbox) -> io::Result<Arc<Self>> {
        let state = Outflow { credit: WINDOW as usize, sent: 0, quiet: None, has_ended: false, is_refused: false };
        let outlet =
            Arc::new(Self { channel, pipe, outbox: outbox.clone(), state: state.into(), changed: Condvar::new() });
        let own = outlet.clone();
        thread::Builder::new().spawn(move || own.pump(source))?;
        Ok(outlet)
    }

    fn pump(&self, mut source: PipeReader) {
        let mut buffer = vec![0; CHUNK];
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
                state.credit -= length;
                state.sent += length;
                state.quiet = None;
                let header = Header { channel: self.channel, pipe: Some(self.pipe), length }.encode();
                let _ = self.outbox.0.send([&header, &buffer[..length]].concat());
            }
        }
    }

    fn end(&self, state: &mut Outflow) {
        if !std::mem::replace(&mut state.has_ended, true) {
            self.outbox.send(self.channel, &ToHost::Flow(Flow::End(self.pipe)));
            self.changed.notify_all();
        }
    }

    pub(crate) fn pipe(&self) -> Pipe {
        self.pipe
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
    pub(crate) fn finish(&self, is_job_empty: impl Fn() -> bool) {
        let mut state = locked(&self.state);
        let began = Instant::now();
        let most = state.sent + LAST_BYTES;
        while !state.has_ended {
            // With no process left, the pipe's own end is sure to come.
            let is_drained = state.quiet.is_some_and(|since| since.max(began).elapsed() >= LINGER);
            let is_chatty = state.quiet.is_some() && began.elapsed() >= 20 * LINGER;
            if (is_drained || is_chatty || state.sent > most) && !is_job_empty() {
                return self.end(&mut state);
            }
            state = self.changed.wait_timeout(state, LINGER).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

/// Takes the host's bytes for a command. Dropping it closes the pipe once they are written.
pub(crate) fn inlet(channel: u32, mut pipe: PipeWriter, outbox: &Outbox) -> io::Result<Sender<Vec<u8>>> {
    let (sender, pieces) = mpsc::channel::<Vec<u8>>();
    let outbox = outbox.clone();
    let pump = move || {
        for piece in pieces {
            if pipe.write_all(&piece).is_err() {
                return outbox.send(channel, &ToHost::Flow(Flow::Refuse(Pipe::In)));
            }
            outbox.send(channel, &ToHost::Flow(Flow::Credit(Pipe::In, piece.len() as u32)));
        }
    };
    thread::Builder::new().spawn(pump)?;
    Ok(sender)
}
