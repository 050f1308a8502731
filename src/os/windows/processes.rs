//! Other processes, and what this one hears from them.

#![allow(unsafe_code)]

use std::io;
use std::os::windows::io::AsRawHandle;
use std::os::windows::process::CommandExt;

use windows_sys::Win32::Foundation::WAIT_TIMEOUT;
use windows_sys::Win32::System::Threading::{
    CREATE_NO_WINDOW, PROCESS_SYNCHRONIZE, PROCESS_TERMINATE, TerminateProcess, WaitForSingleObject,
};

use super::win32::{checked, open_process};

/// Only an agent's hook asks, and those are refused here.
pub fn program_above() -> io::Result<u32> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn is_alive(pid: u32) -> bool {
    match open_process(pid, PROCESS_SYNCHRONIZE) {
        // SAFETY: the handle is open.
        Ok(process) => unsafe { WaitForSingleObject(process.as_raw_handle(), 0) == WAIT_TIMEOUT },
        Err(error) => error.kind() == io::ErrorKind::PermissionDenied,
    }
}

pub fn kill(pid: u32) -> io::Result<()> {
    let process = open_process(pid, PROCESS_TERMINATE)?;
    // SAFETY: the handle is open.
    checked(unsafe { TerminateProcess(process.as_raw_handle(), 1) })
}

/// Ends a guest that has the role `group`, whose job takes all that it has started along.
pub fn kill_group(leader: &mut std::process::Child) {
    let _ = leader.kill();
}

/// Keeps Ctrl-C at our terminal from it, by giving it a console of its own that nobody sees.
pub fn keep_from_terminal(command: &mut std::process::Command) {
    command.creation_flags(CREATE_NO_WINDOW);
}

/// Keeps Ctrl-C at our terminal from reaching a guest.
pub fn prepare_guest(command: &mut std::process::Command) {
    keep_from_terminal(command);
}

/// `arguments` are a flag and a line, which `cmd` takes as it is between one pair of quotes.
pub fn add_shell_arguments(shell: &mut std::process::Command, [flag, line]: [std::ffi::OsString; 2]) {
    shell.args(["/d", "/s"]).arg(flag).raw_arg(format!("\"{}\"", line.display()));
}

/// There is no limit on handles.
pub fn raise_descriptor_limit() {}

/// Completes when this process is asked to end, as when its user logs off.
pub async fn terminated() {
    match tokio::signal::windows::ctrl_close() {
        Ok(mut arrivals) => {
            arrivals.recv().await;
        }
        Err(_) => std::future::pending().await,
    }
}
