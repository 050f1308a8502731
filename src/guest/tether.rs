//! Ties a helper on the host, such as Podman's service, to the life of its caller.
//!
//! A parent-death signal would follow the calling thread, which may retire early. A pipe closes
//! exactly when the calling process ends, however it ends.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};

use crate::caller::leave_caller;
use crate::step::Step;

const GRACE: Duration = Duration::from_secs(2);

pub(crate) fn run(command: &[OsString]) -> io::Result<()> {
    leave_caller();
    let (program, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut helper = Command::new(program);
    helper.args(arguments).stdin(Stdio::null()).process_group(0);
    let mut helper = helper.spawn().step(format_args!("run {}", program.display()))?;
    let group = Pid::from_child(&helper);

    let stdin = io::stdin();
    let interval = Timespec { tv_sec: 1, tv_nsec: 0 };
    while poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&interval)).unwrap_or(0) == 0 {
        if let Some(status) = helper.try_wait()?.filter(|status| !status.success()) {
            let _ = kill_process_group(group, Signal::KILL);
            return Err(io::Error::other(format!("{} ended with {status}", program.display())));
        }
    }

    let _ = kill_process_group(group, Signal::TERM);
    let asked = Instant::now();
    while (helper.try_wait()?.is_none() || test_kill_process_group(group).is_ok()) && asked.elapsed() < GRACE {
        std::thread::sleep(Duration::from_millis(2));
    }
    let _ = kill_process_group(group, Signal::KILL);
    helper.wait()?;
    Ok(())
}
