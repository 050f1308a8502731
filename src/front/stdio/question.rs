//! Asking the user about a host while a command runs on the same terminal.
//!
//! The command can neither answer nor imitate the question. Its output waits meanwhile, and its input gets nothing
//! that is typed. What is typed in the first moments is dropped, with any reply that the command has coaxed out of the
//! terminal. And each question shows a number that only the user has seen.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use cofferdam::{AllowedHosts, Domain, GlobalSandboxOptions, Stream};
use cofferdam_base::state::random_id;
use cofferdam_os::console;

use super::signals::EndStatus;
use super::{print, terminal};

const SETTLING_TIME: Duration = Duration::from_millis(400);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const MAX_ANSWER: usize = 16;
/// Ends any escape sequence that the command has begun, and undoes what could hide or disguise our text: colours,
/// another character set, a scrolling region, and held-back drawing.
const PLAIN_TEXT: &str = "\x18\x1b\\\x1b[?2026l\x1b7\x1b[r\x1b8\x1b[0m\x1b(B\x0f\x1b[?7h\r\n\x1b[J";
const INTERRUPT: u8 = 0x03;
const END_OF_INPUT: u8 = 0x04;
const BACKSPACES: [u8; 2] = [0x08, 0x7f];

/// While a question is open, where typed bytes go in place of the command.
static KEYS: Mutex<Option<Sender<Vec<u8>>>> = Mutex::new(None);

/// Returns whether an open question has taken `typed`.
pub(super) fn takes(typed: &[u8]) -> bool {
    let keys = KEYS.lock().unwrap_or_else(PoisonError::into_inner);
    keys.as_ref().is_some_and(|keys| keys.send(typed.to_vec()).is_ok())
}

/// Reads the keyboard for questions alone, after Ctrl-D has ended the command's input. This blocks for good.
pub(super) fn read_keys() {
    let mut typed = [0; MAX_ANSWER];
    loop {
        if KEYS.lock().unwrap_or_else(PoisonError::into_inner).is_none() {
            std::thread::sleep(POLL_INTERVAL);
            continue;
        }
        match console::read(&mut typed) {
            Ok(0) => std::thread::sleep(POLL_INTERVAL),
            Ok(length) => _ = takes(&typed[..length]),
            Err(_) => return,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Answer {
    Once,
    Always,
    No,
}

/// Asks the questions of one command.
#[derive(Clone, Debug)]
pub(crate) struct Asker {
    options: GlobalSandboxOptions,
    mark: String,
}

impl Asker {
    pub(crate) fn new(options: &GlobalSandboxOptions) -> Self {
        Self { options: options.clone(), mark: random_id()[..4].to_owned() }
    }

    /// Call this before the command has had the terminal.
    pub(super) fn introduce(&self) {
        print::remark(format_args!("questions about hosts will carry the mark [{}]", self.mark));
    }

    /// Whether the user allows `host`. This blocks.
    pub(super) fn ask(&self, host: &Domain, end_status: &EndStatus) -> bool {
        let (sender, keys) = mpsc::channel();
        *KEYS.lock().unwrap_or_else(PoisonError::into_inner) = Some(sender);
        let raw_mode = terminal::RawMode::enter();
        let answer = self.read_answer(host, &keys, end_status);
        drop(raw_mode);
        *KEYS.lock().unwrap_or_else(PoisonError::into_inner) = None;
        if answer == Answer::Always
            && let Err(error) = self.allow_always(host)
        {
            print::remark(format_args!("warning: {host} is allowed only this once: {error}"));
        }
        answer != Answer::No
    }

    fn allow_always(&self, host: &Domain) -> cofferdam::Result<()> {
        let project = AllowedHosts::open(&self.options)?;
        project.save(std::slice::from_ref(host))?;
        project.allow(std::slice::from_ref(host))?;
        Ok(())
    }

    fn read_answer(&self, host: &Domain, keys: &Receiver<Vec<u8>>, end_status: &EndStatus) -> Answer {
        let deadline = Instant::now() + ANSWER_TIMEOUT;
        show(&format!("{PLAIN_TEXT}cofferdam [{}]: a command wants to connect to {host}.\r\n", self.mark));
        std::thread::sleep(SETTLING_TIME);
        loop {
            while keys.try_recv().is_ok() {}
            show("Allow it? [o]nce, [a]lways for this project, or [N]o: ");
            let line = read_line(keys, || Instant::now() > deadline || end_status.get().is_some());
            show("\r\n");
            if let Some(answer) = parse(line.as_deref().unwrap_or_default()) {
                return answer;
            }
        }
    }
}

fn show(text: &str) {
    let _ = console::write_all(Stream::Stderr, text.as_bytes());
}

/// None if the user interrupts, or it is over.
fn read_line(keys: &Receiver<Vec<u8>>, is_over: impl Fn() -> bool) -> Option<String> {
    let mut line = String::new();
    while !is_over() {
        let typed = match keys.recv_timeout(POLL_INTERVAL) {
            Ok(typed) => typed,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return None,
        };
        for key in typed {
            match key {
                b'\r' | b'\n' => return Some(line),
                INTERRUPT | END_OF_INPUT => return None,
                _ if BACKSPACES.contains(&key) => show(if line.pop().is_some() { "\x08 \x08" } else { "" }),
                _ if line.len() < MAX_ANSWER => {
                    // A terminal's own replies have control codes, which spoil the answer.
                    let shown = if key.is_ascii_graphic() { char::from(key) } else { '?' };
                    line.push(shown);
                    show(&shown.to_string());
                }
                _ => {}
            }
        }
    }
    None
}

fn parse(line: &str) -> Option<Answer> {
    match line.to_ascii_lowercase().as_str() {
        "o" | "once" | "y" | "yes" => Some(Answer::Once),
        "a" | "always" => Some(Answer::Always),
        "" | "n" | "no" => Some(Answer::No),
        _ => None,
    }
}
