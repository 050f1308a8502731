//! What the guest does on Unix, by its arguments.
//!
//! | Arguments | Role |
//! |---|---|
//! | `serve` | Serve the protocol on standard input and output |
//! | `call SOCKET` | Serve it on that socket of the host; failing that, say so with one byte and do as `serve` |
//! | `isolate` | Leave the network of the pod that it is in, and serve |
//! | `launch` | Make a native Linux sandbox, serve inside it, and clean up after it |
//! | `finish STEPS…` | Complete the sandbox that bubblewrap has made, and serve inside it |
//! | `tether PROGRAM ARGS…` | Run a helper of the host for as long as standard input stays open |
//! | `detach PROGRAM ARGS…` | Become a program that keeps nothing of its caller's but standard streams |
//! | `group PROGRAM ARGS…` | The same, for one that its caller may have to end with all that it has started |
//! | `orphan PROGRAM ARGS…` | Do as `detach` in a new process, and exit at once |
//! | `bare PROGRAM ARGS…` | Become a program with an empty environment |
//! | `cover` | Add mounts to a sandbox that has started |
//! | `carry` | List, pack or unpack the files that only one sandbox has |
//! | `erase FOLDER` | Empty a session's folder of files that a container's root left there |
//! | `discard FOLDER` | Remove the folder of a session that has ended, whose lock is standard input |
//!
//! Under the name `git` it is git's helper instead. Windows has a guest of its own, in `windows/`.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;
use std::{fs, io};

use crate::caller::{become_program, leave_caller};
#[cfg(target_os = "linux")]
use crate::linux;
#[cfg(target_os = "linux")]
use crate::step;
use crate::step::{Step, report};
use crate::{git, serve, sys, tether};

pub fn main() -> ExitCode {
    if let Some(program) = std::env::current_exe().ok().filter(|program| program.ends_with("git")) {
        return git::main(&program);
    }
    sys::reset_signals();
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    ExitCode::from(report(run_role(&arguments)))
}

fn run_role(arguments: &[OsString]) -> io::Result<()> {
    match arguments.split_first() {
        Some((role, [])) if role == "serve" => serve::serve(),
        Some((role, [socket])) if role == "call" => {
            call(socket.as_ref())?;
            serve::serve()
        }
        #[cfg(target_os = "linux")]
        Some((role, [])) if role == "isolate" => {
            step::tell_host(linux::isolate())?;
            serve::serve()
        }
        #[cfg(target_os = "linux")]
        Some((role, [])) if role == "launch" => linux::launch(),
        #[cfg(target_os = "linux")]
        Some((role, steps)) if role == "finish" => {
            step::tell_host(linux::finish(steps))?;
            serve::serve()
        }
        #[cfg(target_os = "linux")]
        Some((role, [])) if role == "cover" => linux::cover(),
        #[cfg(target_os = "linux")]
        Some((role, [])) if role == crate::carry::ROLE => crate::carry::run(),
        Some((role, command)) if role == "tether" => tether::run(command),
        Some((role, [folder])) if role == "erase" => erase(folder.as_ref()),
        Some((role, [folder])) if role == "discard" => {
            leave_caller();
            cofferdam_os::erasing::remove_tree(folder.as_ref())
        }
        Some((role, command)) if role == "detach" || role == "group" => detach(command),
        Some((role, command)) if role == "bare" => {
            sys::replace_environment(&[]);
            become_program(command)
        }
        Some((role, command)) if role == "orphan" => {
            sys::fork(|| report(detach(command)))?;
            Ok(())
        }
        _ => Err(io::Error::other("this program is started by cofferdam, not by hand")),
    }
}

fn call(socket: &Path) -> io::Result<()> {
    match std::os::unix::net::UnixStream::connect(socket) {
        Ok(stream) => rustix::stdio::dup2_stdin(&stream).and(rustix::stdio::dup2_stdout(&stream)),
        Err(_) => rustix::io::write(io::stdout(), &[0]).map(drop),
    }
    .step("reach the host")
}

fn detach(command: &[OsString]) -> io::Result<()> {
    leave_caller();
    become_program(command)
}

fn erase(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder).step(format_args!("list {}", folder.display()))? {
        let entry = entry.step(format_args!("list {}", folder.display()))?;
        let path = entry.path();
        cofferdam_os::erasing::remove_tree(&path).step(format_args!("remove {}", path.display()))?;
    }
    Ok(())
}
