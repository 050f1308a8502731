//! Other processes, and what this one hears from them.

use std::io;

use rustix::process::{Pid, Resource, Rlimit, Signal, getppid, getrlimit, setrlimit, test_kill_process};
use tokio::signal::unix::{SignalKind, signal};

const SHELLS: [&str; 10] = ["sh", "bash", "zsh", "dash", "ash", "ksh", "fish", "busybox", "timeout", "env"];
const MAX_DEPTH: usize = 16;

/// The nearest ancestor that is no shell.
pub fn program_above() -> io::Result<u32> {
    let mut pid = Pid::as_raw(getppid()).unsigned_abs();
    for _ in 0..MAX_DEPTH {
        let (name, parent) = describe(pid)?;
        let name = name.rsplit('/').next().unwrap_or_default().trim_start_matches('-');
        if !SHELLS.contains(&name) || parent <= 1 {
            break;
        }
        pid = parent;
    }
    Ok(pid)
}

pub fn is_alive(pid: u32) -> bool {
    let pid = i32::try_from(pid).ok().and_then(Pid::from_raw);
    pid.is_some_and(|pid| test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}

pub fn kill(pid: u32) -> io::Result<()> {
    let pid = i32::try_from(pid).ok().and_then(Pid::from_raw).ok_or(io::ErrorKind::NotFound)?;
    Ok(rustix::process::kill_process(pid, Signal::KILL)?)
}

/// Ends a guest that has the role `group`, and all that it has started.
pub fn kill_group(leader: &mut std::process::Child) {
    let _ = rustix::process::kill_process_group(Pid::from_child(leader), Signal::KILL);
}

/// Keeps Ctrl-C at our terminal from reaching `command`.
pub fn keep_from_terminal(command: &mut std::process::Command) {
    std::os::unix::process::CommandExt::process_group(command, 0);
}

/// Does nothing here: a guest leaves our terminal by itself.
pub fn prepare_guest(_: &mut std::process::Command) {}

/// `arguments` are a flag and a line.
pub fn add_shell_arguments(shell: &mut std::process::Command, arguments: [std::ffi::OsString; 2]) {
    shell.args(arguments);
}

/// Each client and each relayed connection takes a descriptor.
pub fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.map_or(8192, |maximum| maximum.min(8192));
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.current.map(|current| current.max(wanted)), ..limit });
}

/// Completes when this process is asked to end.
pub async fn terminated() {
    let kinds = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()];
    let arrivals = kinds.map(|kind| {
        Box::pin(async move {
            match signal(kind) {
                Ok(mut arrivals) => {
                    arrivals.recv().await;
                }
                Err(_) => std::future::pending().await,
            }
        })
    });
    futures::future::select_all(arrivals).await;
}

/// The program and the parent of a process.
#[cfg(target_os = "linux")]
fn describe(pid: u32) -> io::Result<(String, u32)> {
    // Its own name would be that of the script which it runs.
    let program = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    let status = String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/status"))?).into_owned();
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok());
    Ok((program.to_string_lossy().into_owned(), parent.ok_or(io::ErrorKind::InvalidData)?))
}

#[cfg(not(target_os = "linux"))]
fn describe(pid: u32) -> io::Result<(String, u32)> {
    let listed = std::process::Command::new("/bin/ps").args(["-o", "ppid=,comm=", "-p", &pid.to_string()]).output()?;
    let line = String::from_utf8_lossy(&listed.stdout).into_owned();
    let found = line.trim().split_once(' ').and_then(|(parent, name)| Some((name.to_owned(), parent.parse().ok()?)));
    found.ok_or_else(|| io::ErrorKind::InvalidData.into())
}
