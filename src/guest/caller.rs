//! Parting from the process that started us.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;

use crate::step::Step;
use crate::sys;

/// Closes inherited descriptors and starts a new session. A descriptor that our caller leaked would be a way out of a
/// sandbox, or keep its pipe open for as long as a session lives. And `/dev/tty` would open the caller's terminal.
pub(crate) fn leave_caller() {
    sys::close_others(None);
    let _ = rustix::process::setsid();
}

pub(crate) fn become_program(command: &[OsString]) -> io::Result<()> {
    let (program, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    Err(std::process::Command::new(program).args(arguments).exec()).step(format_args!("run {}", program.display()))
}
