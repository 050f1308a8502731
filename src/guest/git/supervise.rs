//! Running the real git under the listener, until it ends or has to be stopped.

use std::collections::BTreeMap;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use cofferdam_protocol::git::Request;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions, WaitStatus};

use super::calls::{Call, Caller};
use super::changes::{Context, Operation, is_alive};
use super::command_line::CommandLine;
use super::host::{Host, Refusal};
use super::listener::{self, Answer, Listener, Notification, Signals};
use super::programs::{self, Surroundings};
use super::say::{STOPPED, say};
use super::undo::Undo;
use crate::{sys, tree};

const MAX_NAMED: usize = 3;

pub(super) enum Run {
    Ended(u8),
    /// Nothing was started, since another helper listens to this process.
    AlreadyHelped,
    /// Nothing was started, since git's calls cannot be intercepted here.
    CannotListen,
}

struct Supervisor<'a> {
    listener: Listener,
    host: Host,
    protected: &'a [PathBuf],
    surroundings: Surroundings,
    git: u32,
    /// Whether the git that we started goes on past a refusal, as `git clean` does, instead of being undone.
    continues_past_refusals: bool,
    /// By leader. A hook or an alias may run other gits, which fail or succeed by themselves.
    operations: BTreeMap<u32, Operation>,
    is_stopped: bool,
    /// How many changes were refused without stopping git.
    left_undone: usize,
}

pub(super) fn run(
    git: &mut Command,
    line: &CommandLine,
    protected: &[PathBuf],
    helper_folder: &Path,
) -> io::Result<Run> {
    // From 2 up, no process may read its child's memory.
    if std::fs::read("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| scope.first() >= Some(&b'2')) {
        return Ok(Run::CannotListen);
    }
    let mut host = Host::default();
    if line.subcommand() == "push" {
        // Git must not fail for this: the host also looks by itself.
        let _ = host.ask(&Request::NoteCommits);
    }
    let signals = Signals::take()?;
    let (child, listener) = match start(git)? {
        Ok(started) => started,
        Err(errno) => {
            sys::unblock_signals();
            return Ok(if errno == Errno::BUSY { Run::AlreadyHelped } else { Run::CannotListen });
        }
    };
    let files = process::getrlimit(Resource::Nofile);
    process::setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let git = child.as_raw_pid() as u32;
    let continues_past_refusals = line.subcommand() == "clean";
    let mut supervisor = Supervisor {
        listener,
        host,
        protected,
        surroundings: Surroundings { helper_folder: helper_folder.into(), open_files: files },
        git,
        continues_past_refusals,
        operations: BTreeMap::new(),
        is_stopped: false,
        left_undone: 0,
    };
    let status = supervisor.run_to_completion(child, &signals)?;
    supervisor.finish(|_| true);
    let Supervisor { listener, is_stopped, left_undone, .. } = supervisor;
    if left_undone > MAX_NAMED {
        say(&format!("git left {} more changes undone, for such reasons", left_undone - MAX_NAMED));
    }
    answer_in_background(listener)?;
    Ok(Run::Ended(match status.terminating_signal() {
        _ if is_stopped => STOPPED,
        Some(signal) => {
            Signals::die_of(signal);
            signal as u8 | 128
        }
        None => status.exit_status().unwrap_or(1) as u8,
    }))
}

/// Starts git under the filter. The inner error is the kernel's reason for giving no listener.
fn start(git: &mut Command) -> io::Result<Result<(Pid, Listener), Errno>> {
    let filter = listener::filter().map_err(io::Error::other)?;
    let (ours, theirs) = UnixStream::pair()?;
    let child = sys::fork(|| {
        let installed = Listener::install(&filter);
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let fds: Vec<_> = installed.iter().map(|listener| listener.0.as_fd()).collect();
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&fds));
        let errno = installed.as_ref().err().and_then(io::Error::raw_os_error).unwrap_or(0) as u8;
        if net::sendmsg(&theirs, &[IoSlice::new(&[errno])], &mut control, SendFlags::empty()).is_ok()
            && installed.is_ok()
        {
            // Git's calls would fail with nobody to answer them, so it ends with us.
            let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
            sys::unblock_signals();
            say(&format!("cannot run git: {}", git.exec()));
        }
        STOPPED
    })?;
    drop(theirs);
    let mut errno = [0];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    net::recvmsg(&ours, &mut [IoSliceMut::new(&mut errno)], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let received: Option<OwnedFd> = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    });
    match received {
        Some(fd) => Ok(Ok((child, Listener(fd)))),
        None => {
            process::waitpid(Some(child), WaitOptions::empty())?;
            Ok(Err(Errno::from_raw_os_error(errno[0].max(1).into())))
        }
    }
}

impl Supervisor<'_> {
    /// Answers git's calls and passes on signals until `child` ends.
    fn run_to_completion(&mut self, child: Pid, signals: &Signals) -> io::Result<WaitStatus> {
        loop {
            let ready = signals.wait_with(self.listener.0.as_fd())?;
            if ready.has_input
                && let Some(notification) = self.listener.receive()
            {
                let answer = self.answer(&notification);
                self.listener.answer(&notification, answer);
            }
            if ready.has_signal {
                if let Some(signal) = signals.next_to_pass_on() {
                    process::kill_process(child, signal)?;
                }
                // The other children are the runners of programs that git has started.
                while let Some((ended, status)) = process::wait(WaitOptions::NOHANG)? {
                    if ended == child {
                        return Ok(status);
                    }
                }
            }
        }
    }

    fn answer(&mut self, notification: &Notification) -> Answer {
        if notification.number == libc::SYS_execve {
            // A program that cannot be diverted still runs, only under the listener.
            let _ = programs::divert(&self.listener, notification, &self.surroundings);
            return Answer::Proceed;
        }
        let Some(call) = Call::read(notification) else { return Answer::Proceed };
        let Some(caller) = Caller::of(notification.thread) else { return Answer::Proceed };
        if !self.operations.contains_key(&caller.leader) {
            self.finish(|leader| !is_alive(leader));
        }
        let is_undoable = !(self.continues_past_refusals && caller.leader == self.git);
        let operation =
            self.operations.entry(caller.leader).or_insert_with(|| Operation::new(is_undoable.then(Undo::default)));
        let context = Context { host: &mut self.host, listener: &self.listener, notification, caller: &caller };
        match operation.answer(call, context) {
            Ok(answer) => return answer,
            Err(refusal) if caller.is_git && is_undoable => {
                kill_tree(caller.leader);
                self.undo(caller.leader, &refusal);
            }
            Err(Refusal { why, remedy }) => {
                self.left_undone += 1;
                if self.left_undone <= MAX_NAMED {
                    say(&format!("git left something undone, since {why}; {remedy}"));
                }
            }
        }
        Answer::Fail(Errno::ROFS)
    }

    fn finish(&mut self, has_ended: impl Fn(u32) -> bool) {
        let ended: Vec<_> = self.operations.keys().copied().filter(|&leader| has_ended(leader)).collect();
        for leader in ended {
            if let Some(operation) = self.operations.get_mut(&leader)
                && let Err(refusal) = operation.finish(&mut self.host, self.protected)
            {
                // That git has already reported success to its caller, so the whole command must fail.
                self.is_stopped = true;
                self.undo(leader, &refusal);
            }
            self.operations.remove(&leader);
        }
    }

    fn undo(&mut self, leader: u32, Refusal { why, remedy }: &Refusal) {
        self.is_stopped |= leader == self.git;
        let undo = self.operations.remove(&leader).and_then(|operation| operation.undo);
        say(&match undo.and_then(|undo| undo.put_back(&mut self.host)) {
            None => format!("git was stopped and nothing has changed, since {why}; {remedy}"),
            Some(path) => format!(
                "git was stopped, since {why}; {} could not be put back, so look at `git status`, and {remedy}",
                path.display()
            ),
        });
    }
}

/// Ends `leader` and what it has started, and waits until they can change nothing more.
fn kill_tree(leader: u32) {
    let Some(pid) = Pid::from_raw(leader as i32) else { return };
    let _ = process::kill_process(pid, Signal::STOP);
    let all: Vec<_> = tree::descendants(pid, &[]).into_iter().chain([pid]).collect();
    tree::kill_below(pid, &[]);
    let _ = process::kill_process(pid, Signal::KILL);
    for _ in 0..5000 {
        if !all.iter().any(|pid| is_alive(pid.as_raw_pid() as u32)) {
            break;
        }
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}

/// Forks a process that lets every later call proceed. What git has left running, such as `git gc`, still has the
/// filter, and its calls fail unless someone answers.
fn answer_in_background(listener: Listener) -> io::Result<()> {
    let events = |timeout: Option<&Timespec>| {
        let mut fds = [PollFd::new(&listener.0, PollFlags::IN)];
        poll(&mut fds, timeout).map_or(PollFlags::empty(), |_| fds[0].revents())
    };
    if events(Some(&Timespec::default())).contains(PollFlags::HUP) {
        return Ok(());
    }
    let answer_all = || {
        sys::close_others(Some(listener.0.as_fd()));
        sys::close_standard_streams();
        let _ = process::setsid();
        let _ = std::env::set_current_dir("/");
        loop {
            match events(None) {
                flags if flags.contains(PollFlags::IN) => {
                    if let Some(notification) = listener.receive() {
                        listener.answer(&notification, Answer::Proceed);
                    }
                }
                flags if flags.is_empty() => {}
                _ => return 0,
            }
        }
    };
    sys::fork(answer_all)?;
    Ok(())
}
