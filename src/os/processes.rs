//! The processes above this one.

use std::io;

use rustix::process::{Pid, getppid, test_kill_process};

const SHELLS: [&str; 10] = ["sh", "bash", "zsh", "dash", "ash", "ksh", "fish", "busybox", "timeout", "env"];
const MAX_DEPTH: usize = 16;

/// The nearest ancestor that is no shell.
pub(crate) fn program_above() -> io::Result<u32> {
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

pub(crate) fn is_alive(pid: u32) -> bool {
    let pid = i32::try_from(pid).ok().and_then(Pid::from_raw);
    pid.is_some_and(|pid| test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}

/// Its program, and its parent.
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
