//! A call in progress.

use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::process::Signal;

use super::{Call, Output, poll, process};

/// Everything read from a stream so far.
#[derive(Default)]
pub(super) struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: Option<JoinHandle<()>>,
}

impl Capture {
    pub fn new(mut stream: impl Read + Send + 'static) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let sink = bytes.clone();
        let reader = thread::spawn(move || {
            let mut chunk = vec![0; 64 << 10];
            while let Ok(count @ 1..) = stream.read(&mut chunk) {
                sink.lock().unwrap().extend_from_slice(&chunk[..count]);
            }
        });
        Self { bytes, reader: Some(reader) }
    }

    fn bytes(&self) -> Vec<u8> {
        self.bytes.lock().unwrap().clone()
    }

    fn ended(&self) -> bool {
        self.reader.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

/// How long a pod takes to start depends on the machine's load.
fn without_waiting(mut output: &[u8]) -> &[u8] {
    while output.starts_with(b"cofferdam: waiting for the pod") {
        output = output.splitn(2, |&byte| byte == b'\n').nth(1).unwrap_or_default();
    }
    output
}

/// Dropping it kills the process.
pub struct Running {
    call: String,
    child: Child,
    pub(super) stdout: Capture,
    stderr: Capture,
    /// How much of stdout earlier calls of `expect` have used up.
    seen: usize,
}

impl Running {
    pub(super) fn start(call: &Call, [stdin, stdout, stderr]: [Stdio; 3]) -> Self {
        let spawned = call.command().stdin(stdin).stdout(stdout).stderr(stderr).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("{call}: {error}"));
        Self {
            call: call.to_string(),
            stdout: child.stdout.take().map(Capture::new).unwrap_or_default(),
            stderr: child.stderr.take().map(Capture::new).unwrap_or_default(),
            child,
            seen: 0,
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        process::signal(self.pid(), signal);
    }

    pub fn send(&mut self, text: &str) {
        let stdin = self.child.stdin.as_mut().expect("stdin is open");
        stdin.write_all(text.as_bytes()).expect("write to stdin");
    }

    /// Sends the bytes in the background, then closes the input. The command need not read them.
    pub fn send_last(&mut self, bytes: Vec<u8>) {
        let mut stdin = self.child.stdin.take().expect("stdin is open");
        thread::spawn(move || stdin.write_all(&bytes));
    }

    /// Waits for `text` on stdout, after whatever was last expected.
    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        let mut found = None;
        poll(|| {
            let ended = self.stdout.ended();
            let bytes = self.stdout.bytes();
            found = bytes[self.seen..].windows(text.len()).position(|w| w == text.as_bytes());
            found.is_some() || ended
        });
        match found {
            Some(at) => self.seen += at + text.len(),
            None => panic!("expected {text:?}\n{}", self.snapshot()),
        }
    }

    /// Waits for the process to exit. Its input stays open, as an agent's often does.
    #[track_caller]
    pub(super) fn wait(&mut self) {
        assert!(poll(|| self.code().is_some()), "it never exited\n{}", self.snapshot());
    }

    /// Waits for the exit and for the end of its output, which nothing may keep open.
    #[track_caller]
    pub fn finish(mut self) -> Output {
        self.wait();
        let ended = poll(|| self.stdout.ended() && self.stderr.ended());
        assert!(ended, "it exited, but its output stayed open\n{}", self.snapshot());
        self.snapshot()
    }

    fn code(&mut self) -> Option<i32> {
        let status = self.child.try_wait().expect("poll a child")?;
        status.code().or(status.signal().map(|signal| 128 + signal))
    }

    /// The code is -1 while the process lives.
    fn snapshot(&mut self) -> Output {
        let [stdout_bytes, stderr_bytes] = [&self.stdout, &self.stderr].map(|it| without_waiting(&it.bytes()).to_vec());
        Output {
            call: self.call.clone(),
            code: self.code().unwrap_or(-1),
            stdout: String::from_utf8_lossy(&stdout_bytes).into_owned(),
            stderr: String::from_utf8_lossy(&stderr_bytes).into_owned(),
            stdout_bytes,
            stderr_bytes,
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
