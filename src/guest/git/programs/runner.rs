//! The process that starts a program in the place of its proxy, and waits for it.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};

use super::link::{self, Link, Message, Received};
use crate::git::calls::parent_of;
use crate::git::listener::Signals;
use crate::git::say::{STOPPED, say};
use crate::{sys, tree};

/// As in a shell.
const CANNOT_START: u8 = 127;

/// What a program gets that neither its proxy nor the supervisor can pass on.
pub(in crate::git) struct Surroundings {
    /// The folder in which the helper is `git`. It goes first on `PATH`, where git has put the real one.
    pub(in crate::git) helper_folder: PathBuf,
    /// The limit on open files, from before the supervisor raised its own.
    pub(in crate::git) open_files: Rlimit,
}

/// Runs in a fork of the supervisor. `proxy` is the process that was about to become `program`.
pub(super) fn run(link: Link, program: &Path, proxy: u32, surroundings: &Surroundings) -> u8 {
    match start_and_wait(link, program, proxy, surroundings) {
        Ok(()) => 0,
        Err(error) => {
            say(&format!("cannot run {}: {error}", program.display()));
            STOPPED
        }
    }
}

fn start_and_wait(link: Link, program: &Path, proxy: u32, surroundings: &Surroundings) -> io::Result<()> {
    let link = Link(sys::renumber(link.0, link::NUMBER)?);
    fcntl_setfd(&link, FdFlags::CLOEXEC)?;
    sys::close_others(Some(link.as_fd()));
    sys::close_standard_streams();
    if !receive_descriptors(&link)? {
        return Ok(());
    }
    let git = parent_of(proxy);
    let child = sys::fork(|| {
        let Err(error) = become_program(program, proxy, surroundings);
        say(&format!("cannot run {}: {error}", program.display()));
        CANNOT_START
    })?;
    sys::close_others(Some(link.as_fd()));
    sys::close_standard_streams();
    wait(&link, child, git)
}

/// Gives this process the proxy's descriptors, under the same numbers. False if the proxy has ended first.
fn receive_descriptors(link: &Link) -> io::Result<bool> {
    loop {
        match link.receive()? {
            Some(Received { message: Message::Descriptor(number), attached: Some(descriptor) }) => {
                // It stays open for the program to inherit.
                let _ = sys::renumber(descriptor, number)?.into_raw_fd();
            }
            Some(Received { message: Message::Start, .. }) => return Ok(true),
            Some(_) => return Err(io::ErrorKind::InvalidData.into()),
            None => return Ok(false),
        }
    }
}

/// Takes on the proxy's folder, arguments and variables, and executes `program`.
fn become_program(program: &Path, proxy: u32, surroundings: &Surroundings) -> io::Result<std::convert::Infallible> {
    std::env::set_current_dir(format!("/proc/{proxy}/cwd"))?;
    let words = strings_in(&format!("/proc/{proxy}/cmdline"))?;
    let arguments = words.get(1..).unwrap_or_default();
    let mut variables = Vec::new();
    for assignment in strings_in(&format!("/proc/{proxy}/environ"))? {
        variables.extend(variable(&assignment, &surroundings.helper_folder));
    }
    sys::replace_environment(&variables);
    process::setrlimit(Resource::Nofile, surroundings.open_files)?;
    sys::unblock_signals();
    let error = Command::new(program).args(arguments).exec();
    if error.raw_os_error() == Some(libc::ENOEXEC) {
        // Git takes a file without `#!` for a shell script.
        return Err(Command::new("/bin/sh").arg(program).args(arguments).exec());
    }
    Err(error)
}

/// The name and the value that the program gets for one of the proxy's variables.
fn variable(assignment: &OsStr, helper_folder: &Path) -> Option<(OsString, OsString)> {
    let mut parts = assignment.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    let name = parts.next()?;
    let value = parts.next()?;
    if name == "PATH" {
        return Some((name.into(), [helper_folder.as_os_str(), value].join(OsStr::new(":"))));
    }
    Some((name.into(), value.into()))
}

/// The strings in a file of `/proc`, each of which ends with a zero.
fn strings_in(file: &str) -> io::Result<Vec<OsString>> {
    let content = fs::read(file)?;
    let Some(content) = content.strip_suffix(b"\0") else { return Ok(Vec::new()) };
    Ok(content.split(|&byte| byte == 0).map(|text| OsStr::from_bytes(text).into()).collect())
}

/// Passes on signals until the program or its proxy has ended.
fn wait(link: &Link, program: Pid, git: Option<Pid>) -> io::Result<()> {
    let signals = Signals::take()?;
    loop {
        // This comes before the first sleep, since taking the signals discards a `SIGCHLD` that was already pending.
        if let Some((_, status)) = process::waitpid(Some(program), WaitOptions::NOHANG)? {
            let end = match status.terminating_signal() {
                Some(signal) => Message::Killed(signal),
                None => Message::Exited(status.exit_status().unwrap_or(1) as u8),
            };
            return link.send(&end, None);
        }
        let ready = signals.wait_with(link.as_fd())?;
        // A program that signals its parent means git.
        if ready.has_signal
            && let Some(signal) = signals.next_to_pass_on()
            && let Some(git) = git
        {
            let _ = process::kill_process(git, signal);
        }
        if ready.has_input {
            let Some(Received { message: Message::Signal(number), .. }) = link.receive()? else {
                // The proxy was killed, as it is when git is stopped.
                tree::kill_below(process::getpid(), &[]);
                return Ok(());
            };
            if let Some(signal) = Signal::from_named_raw(number) {
                process::kill_process(program, signal)?;
            }
        }
    }
}
