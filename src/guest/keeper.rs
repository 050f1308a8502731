//! The keeper: one small process above each command.
//!
//! It adopts the command's orphans, so everything that the command started stays below it, even a
//! daemon in a session of its own. That is what lets one command be ended while others run on.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use rustix::process::{self, Pid, Resource, Rlimit, WaitOptions};

use crate::protocol::{Ending, Input, Program, Spawn};
use crate::{sys, tree};

/// What the keeper, or the command just before it starts, tells the guest.
#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) enum Report {
    /// The command's process group exists and can be signalled.
    Running(i32),
    /// Only the first of these counts.
    Ended(Ending),
    /// The keeper has no child left. Without this, its end means that it was killed.
    Done,
}

static COMMANDS_DESCRIPTOR_LIMIT: OnceLock<Rlimit> = OnceLock::new();

/// The guest holds a few descriptors for each command and connection. Commands get the old limit.
pub(crate) fn raise_descriptor_limit() {
    let limit = *COMMANDS_DESCRIPTOR_LIMIT.get_or_init(|| process::getrlimit(Resource::Nofile));
    let wanted = limit.maximum.map_or(8192, |maximum| maximum.min(1 << 16));
    let _ = process::setrlimit(Resource::Nofile, Rlimit { current: limit.current.map(|now| now.max(wanted)), ..limit });
}

/// Becomes the keeper of `spawn`. Call in a fresh fork of the guest.
pub(crate) fn keep(spawn: &Spawn, stdio: &[OwnedFd; 3], reports: &OwnedFd, guest: Pid) -> u8 {
    sys::queue_signals();
    #[cfg(target_os = "linux")]
    {
        let _ = process::set_child_subreaper(Some(process::getpid()));
        // Matters only without a PID namespace. The guest has one thread, so this is exact.
        let _ = process::set_parent_process_death_signal(Some(process::Signal::HUP));
    }
    let command = sys::fork(|| {
        tell(reports, &Report::Ended(start(spawn, stdio, reports)));
        127
    });
    sys::close_others(Some(reports.as_fd()));
    match command {
        Ok(command) => reap(command, reports, guest),
        Err(error) => tell(reports, &Report::Ended(Ending::NoResources(error.to_string()))),
    }
    tell(reports, &Report::Done);
    0
}

fn reap(command: Pid, reports: &OwnedFd, guest: Pid) {
    loop {
        match process::wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) if pid == command => {
                let signaled = status.terminating_signal().map(|signal| Ending::Signaled(signal as u8));
                let ending = signaled.unwrap_or(Ending::Exited(status.exit_status().unwrap_or(1) as u8));
                tell(reports, &Report::Ended(ending));
                // The guest may have been woken on this processor. Our own exit can wait.
                std::thread::yield_now();
            }
            Ok(Some(_)) => {}
            Ok(None) => {
                if process::getppid() != Some(guest) {
                    tree::kill_below(process::getpid(), &[]);
                }
                sys::next_signal();
            }
            Err(_) => return,
        }
    }
}

fn tell(reports: &OwnedFd, report: &Report) {
    if let Ok(bytes) = postcard::to_stdvec(report) {
        // Far below PIPE_BUF, so reports arrive whole.
        let _ = rustix::io::write(reports, &bytes);
    }
}

/// Replaces this process with the command, or says why that failed.
fn start(spawn: &Spawn, stdio: &[OwnedFd; 3], reports: &OwnedFd) -> Ending {
    if let Err(error) = attach(spawn.input, stdio) {
        return Ending::NoResources(error.to_string());
    }
    // Before this process is opened to its peers, who could reach the host's stream through it.
    sys::close_others(Some(reports.as_fd()));
    tell(reports, &Report::Running(process::getpid().as_raw_pid()));
    if let Err(error) = std::env::set_current_dir(&spawn.cwd) {
        return Ending::BadFolder(error.to_string());
    }
    let (program, arguments) = match &spawn.program {
        Program::Direct(words) => match words.split_first() {
            Some((program, arguments)) => (PathBuf::from(program), arguments),
            None => return Ending::NotFound,
        },
        Program::Shell(arguments) => match find_shell(&spawn.env) {
            Some(shell) => (shell, arguments.as_slice()),
            None => return Ending::NoShell,
        },
    };
    #[cfg(target_os = "linux")]
    crate::linux::offer_to_oom_killer();
    if let Some(&limit) = COMMANDS_DESCRIPTOR_LIMIT.get() {
        let _ = process::setrlimit(Resource::Nofile, limit);
    }
    sys::unblock_signals();
    let error = std::process::Command::new(program).args(arguments).env_clear().envs(spawn.env.iter().cloned()).exec();
    match error.kind() {
        io::ErrorKind::NotFound => Ending::NotFound,
        _ => Ending::NotExecutable(error.to_string()),
    }
}

fn attach(input: Input, [stdin, stdout, stderr]: &[OwnedFd; 3]) -> io::Result<()> {
    process::setsid()?;
    if let Input::Terminal(_) = input {
        process::ioctl_tiocsctty(stdin)?;
    }
    rustix::stdio::dup2_stdin(stdin)?;
    rustix::stdio::dup2_stdout(stdout)?;
    Ok(rustix::stdio::dup2_stderr(stderr)?)
}

fn find_shell(env: &[(OsString, OsString)]) -> Option<PathBuf> {
    let path = env.iter().find(|(name, _)| name == "PATH").map(|(_, value)| value.as_os_str()).unwrap_or_default();
    ["bash", "sh"].into_iter().find_map(|shell| {
        let folders = std::env::split_paths(path).filter(|folder| folder.is_absolute());
        let mut candidates = folders.chain(["/bin".into(), "/usr/bin".into()]).map(|folder| folder.join(shell));
        candidates.find(|file| file.is_file() && rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok())
    })
}
