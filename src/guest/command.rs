//! One command as the guest tracks it: its keeper, its terminal and its state.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use cofferdam_protocol::{Ending, Input, Pipe, Signal, Spawn, TerminalSize};
use rustix::fs::{Mode, OFlags};
use rustix::io::FdFlags;
use rustix::process::{self, Pid};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions, SpecialCodeIndex, Winsize};

use crate::keeper::{self, Report};
use crate::{sys, tree};

pub(crate) struct Command {
    pub(crate) keeper: Pid,
    reports: OwnedFd,
    terminal: Option<OwnedFd>,
    /// Also the first process's own id.
    pub(crate) group: Option<Pid>,
    /// Signals that came before the process group existed.
    early_signals: Vec<Signal>,
    state: State,
    doomed: bool,
}

#[derive(PartialEq)]
enum State {
    Running,
    /// The first process has ended; others may live on.
    Ended,
    Done,
}

pub enum Change {
    Ended(Ending),
    Gone,
    /// The keeper was killed, so its processes are now the guest's own children.
    Abandoned,
}

/// The guest's ends of a command's standard streams.
pub(crate) type Ends = Vec<(Pipe, OwnedFd)>;

impl Command {
    pub(crate) fn start(spawn: &Spawn) -> io::Result<(Self, Ends)> {
        let (stdio, ends, terminal) = match spawn.input {
            Input::Terminal(size) => {
                let (ours, theirs) = open_terminal(size)?;
                let ends = vec![(Pipe::In, ours.try_clone()?), (Pipe::Out, ours.try_clone()?)];
                ([theirs.try_clone()?, theirs.try_clone()?, theirs], ends, Some(ours))
            }
            Input::Null | Input::Pipe => {
                let (out, stdout) = io::pipe()?;
                let mut ends = vec![(Pipe::Out, out.into())];
                let stderr = if spawn.merges_output {
                    stdout.try_clone()?
                } else {
                    let (err, stderr) = io::pipe()?;
                    ends.push((Pipe::Err, err.into()));
                    stderr
                };
                let stdin = if spawn.input == Input::Pipe {
                    let (stdin, ours) = io::pipe()?;
                    ends.push((Pipe::In, ours.into()));
                    stdin.into()
                } else {
                    File::open("/dev/null")?.into()
                };
                ([stdin, stdout.into(), stderr.into()], ends, None)
            }
        };
        let (reports, reporter) = io::pipe()?;
        let (reporter, guest) = (reporter.into(), process::getpid());
        rustix::io::ioctl_fionbio(&reports, true)?;
        let keeper = sys::fork(|| keeper::keep(spawn, &stdio, &reporter, guest))?;
        let (group, early_signals) = (None, Vec::new());
        let reports = reports.into();
        Ok((Self { keeper, reports, terminal, group, early_signals, state: State::Running, doomed: false }, ends))
    }

    pub(crate) fn reports(&self) -> BorrowedFd<'_> {
        self.reports.as_fd()
    }

    /// Reads what the keeper has to say.
    pub(crate) fn changes(&mut self) -> Vec<Change> {
        let mut changes = Vec::new();
        let mut buffer = [0; 1024];
        while let Ok(length) = rustix::io::read(&self.reports, &mut buffer) {
            if length == 0 {
                if self.state == State::Running {
                    changes.push(Change::Ended(Ending::Signaled(libc::SIGKILL as u8)));
                }
                changes.push(Change::Abandoned);
                break;
            }
            let mut rest = &buffer[..length];
            while let Ok((report, after)) = postcard::take_from_bytes(rest) {
                rest = after;
                changes.extend(self.take(report));
            }
            if self.state == State::Done {
                changes.push(Change::Gone);
                break;
            }
        }
        changes
    }

    fn take(&mut self, report: Report) -> Option<Change> {
        match report {
            Report::Running(pid) => {
                self.group = Pid::from_raw(pid.max(0));
                std::mem::take(&mut self.early_signals).into_iter().for_each(|signal| self.signal(signal));
                if self.doomed {
                    self.kill();
                }
            }
            Report::Ended(ending) if self.state == State::Running => {
                self.state = State::Ended;
                return Some(Change::Ended(ending));
            }
            Report::Done if self.state == State::Ended => self.state = State::Done,
            Report::Ended(_) | Report::Done => {}
        }
        None
    }

    /// Signals the process group, as a terminal would.
    pub(crate) fn signal(&mut self, signal: Signal) {
        let Some(group) = self.group else { return self.early_signals.push(signal) };
        let _ = process::kill_process_group(group, signal_number(signal));
    }

    pub(crate) fn kill(&mut self) {
        // The keeper may not have forked yet; then this runs again once it has.
        self.doomed = true;
        tree::kill_below(self.keeper, &[]);
        // macOS has no way to adopt orphans, so the group is the only trace of them.
        if let Some(group) = self.group.filter(|_| cfg!(target_os = "macos")) {
            let _ = process::kill_process_group(group, process::Signal::KILL);
        }
        let _ = process::kill_process(self.keeper, process::Signal::CONT);
    }

    pub(crate) fn resize(&self, size: TerminalSize) {
        if let Some(terminal) = &self.terminal {
            let _ = termios::tcsetwinsize(terminal, winsize(size));
        }
    }

    /// A terminal has no end of input but its end-of-file character. It is typed twice, because
    /// after an unfinished line the first only sends that line.
    pub(crate) fn end_of_input(&self) -> Option<[u8; 2]> {
        let settings = termios::tcgetattr(self.terminal.as_ref()?).ok()?;
        Some([settings.special_codes[SpecialCodeIndex::VEOF]; 2])
    }
}

pub(crate) fn signal_number(signal: Signal) -> process::Signal {
    match signal {
        Signal::Hangup => process::Signal::HUP,
        Signal::Interrupt => process::Signal::INT,
        Signal::Quit => process::Signal::QUIT,
        Signal::Terminate => process::Signal::TERM,
        Signal::User1 => process::Signal::USR1,
        Signal::User2 => process::Signal::USR2,
    }
}

fn winsize(size: TerminalSize) -> Winsize {
    Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 }
}

fn open_terminal(size: TerminalSize) -> io::Result<(OwnedFd, OwnedFd)> {
    let ours = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
    rustix::io::fcntl_setfd(&ours, FdFlags::CLOEXEC)?;
    pty::grantpt(&ours)?;
    pty::unlockpt(&ours)?;
    let name = pty::ptsname(&ours, Vec::new())?;
    let theirs = rustix::fs::open(name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
    termios::tcsetwinsize(&theirs, winsize(size))?;
    let mut settings = termios::tcgetattr(&theirs)?;
    settings.input_modes |= termios::InputModes::IUTF8;
    termios::tcsetattr(&theirs, OptionalActions::Now, &settings)?;
    Ok((ours, theirs))
}
