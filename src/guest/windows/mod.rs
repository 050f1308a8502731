//! The guest on Windows, for the providers `windows` and `none`. Pipes cannot be polled here, so it has threads.
//!
//! | Arguments | Role |
//! |---|---|
//! | `serve` | Serve the protocol on standard input and output |
//! | `launch RESTRAINTS HOST ARGS…` | Run itself with these arguments under a token and in a job, while the host's process lives |
//! | `canaries FOLDER HOST` | Try what a sandbox must not do, and print what succeeds |
//! | `file CALL PATH` | Carry out a call on a file, with a command's streams |
//! | `tether PROGRAM ARGS…` | Run a helper of the host for as long as standard input stays open |
//! | `group PROGRAM ARGS…` | Run one that ends with this process, and all that it starts too |
//! | `detach PROGRAM ARGS…` | Start a program that keeps nothing of its caller's but standard streams |

mod canaries;
mod command;
mod job;
mod line;
mod serve;
mod start;
mod streams;
mod system;
mod token;

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::ExitCode;

use cofferdam_os::win32::open_process;
use cofferdam_protocol::windows::Restrictions;
use windows_sys::Win32::System::Threading::{
    CREATE_BREAKAWAY_FROM_JOB, CREATE_NEW_PROCESS_GROUP, CREATE_NO_WINDOW, PROCESS_SYNCHRONIZE,
};

use self::job::Job;
use self::start::{Start, wait_for};
use crate::files;

pub fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let result = match arguments.split_first() {
        Some((role, [])) if role == "serve" => serve::serve().map(|()| 0),
        Some((role, [file, host, rest @ ..])) if role == "launch" => launch(file.as_ref(), host, rest),
        Some((role, [folder, host])) if role == "canaries" => {
            pid(host).map(|host| canaries::try_all(folder.as_ref(), host))
        }
        Some((role, [call, path])) if role == "file" => {
            command::parse_call(call).map(|it| files::call(it, path.as_ref()).into())
        }
        Some((role, command)) if role == "tether" => tether(command),
        Some((role, command)) if role == "group" => group(command),
        Some((role, command)) if role == "detach" => detach(command).map(|()| 0),
        _ => Err(io::Error::other("this program is started by cofferdam, not by hand")),
    };
    match result {
        Ok(code) => std::process::exit(code as i32),
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn pid(text: &OsString) -> io::Result<u32> {
    text.to_string_lossy().parse().map_err(io::Error::other)
}

fn step<T>(result: io::Result<T>, what: &str) -> io::Result<T> {
    result.map_err(|error| io::Error::new(error.kind(), format!("cannot {what}: {error}")))
}

/// Only this process holds the job, out of every command's reach. So all commands end when this process does, however
/// that happens.
fn launch(file: &Path, host: &OsString, arguments: &[OsString]) -> io::Result<u32> {
    let restrictions: Restrictions = postcard::from_bytes(&std::fs::read(file)?).map_err(io::Error::other)?;
    let host = step(open_process(pid(host)?, PROCESS_SYNCHRONIZE), "watch the host's process")?;
    let token = step(token::restricted(&restrictions), "make a restricted token")?;
    let job = step(Job::new(Some(&restrictions)), "make a job with these limits")?;
    let mut start = Start::of(line::exact(&std::env::current_exe()?, arguments));
    start.token = Some(&token);
    start.job = Some(&job);
    let guest = step(start.with_own_streams(), "start a process under the restricted token")?;
    wait_for(&[&guest.handle, &host])?;
    job.end();
    guest.wait()
}

fn find_program(command: &[OsString]) -> io::Result<line::Line> {
    line::of(command, &std::env::vars_os().collect::<Vec<_>>(), &std::env::current_dir()?)
}

fn group(command: &[OsString]) -> io::Result<u32> {
    let job = Job::new(None)?;
    let mut start = Start::of(find_program(command)?);
    start.job = Some(&job);
    let process = start.with_own_streams()?;
    process.wait()
}

fn tether(command: &[OsString]) -> io::Result<u32> {
    let job = Job::new(None)?;
    let mut start = Start::of(find_program(command)?);
    start.job = Some(&job);
    let helper = start.with_streams([&std::fs::File::open("NUL")?, &io::stdout(), &io::stderr()])?;
    let input = std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(0)
    });
    match helper.wait()? {
        // The helper has left a daemon, which must live until the input closes.
        0 => input.join().map_err(|_| io::ErrorKind::Other.into()),
        code => Err(io::Error::other(format!("{} ended with the code {code}", command[0].display()))),
    }
}

/// A caller's job may end all that is in it, and need not let anything leave.
fn detach(command: &[OsString]) -> io::Result<()> {
    let attempt = |flags| {
        let mut start = Start::of(find_program(command)?);
        start.flags = CREATE_NO_WINDOW | CREATE_NEW_PROCESS_GROUP | flags;
        start.with_own_streams().map(drop)
    };
    attempt(CREATE_BREAKAWAY_FROM_JOB).or_else(|_| attempt(0))
}
