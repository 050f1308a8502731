//! Running the programs that git starts, such as hooks, filters and editors, without the listener.
//!
//! A process can never shed its seccomp filter, and a signal makes a call that waits for the listener fail with
//! `EINTR`, which few programs expect of `mkdir`. So when a child of git is about to become such a program, it becomes
//! a *proxy* instead. The proxy hands its descriptors to a *runner*, which the supervisor has forked and which has no
//! filter. The runner starts the program. Signals go from the proxy to the program, and its status comes back.

mod link;
mod proxy;
mod runner;

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

pub(super) use proxy::run as run_proxy;
pub(super) use runner::Surroundings;
use rustix::fs::Access;

use self::link::Link;
use super::calls::{is_part_of_git, text_at};
use super::listener::{Listener, Notification, OnExec};
use crate::sys;

/// The descriptor of this program's own file, in the child that is to become a proxy.
const PROXY_FILE: i32 = 991;
/// The path that replaces the program's, and so the proxy's own name. With its zero it has 12 bytes, which is no more
/// than the least that any C library allocates for git's string.
pub(super) const PROXY_PATH: &str = "/dev/fd/991";

/// Handles an `execve`, which then proceeds. After an error it starts the program itself, under the listener.
pub(super) fn divert(listener: &Listener, call: &Notification, surroundings: &Surroundings) -> io::Result<()> {
    let Some(program) = program_to_divert(call) else { return Ok(()) };
    let memory = File::options().write(true).open(format!("/proc/{}/mem", call.thread))?;
    let own_file = File::open("/proc/self/exe")?;
    // Without this folder, the proxy could not start.
    fs::metadata(format!("/dev/fd/{}", own_file.as_raw_fd()))?;
    let (for_proxy, for_runner) = Link::pair()?;
    listener.add_descriptor(call, &own_file, PROXY_FILE, OnExec::Close)?;
    listener.add_descriptor(call, &for_proxy, link::NUMBER, OnExec::Keep)?;
    sys::fork(|| runner::run(for_runner, &program, call.thread, surroundings))?;
    memory.write_all_at(format!("{PROXY_PATH}\0").as_bytes(), call.arguments[0])
}

/// The path that `call` would execute, if git itself is starting a program that is no part of git.
fn program_to_divert(call: &Notification) -> Option<PathBuf> {
    let [path_address, words_address, ..] = call.arguments;
    // Git forks, so the child's memory is its own. Other programs may share theirs with the parent, through `vfork`.
    let caller = fs::read_link(format!("/proc/{}/exe", call.thread)).ok()?;
    if !caller.ends_with("git") && !caller.ends_with("git-receive-pack") {
        return None;
    }
    // Git passes one string as both the path and the first word, so the proxy will know itself by its name.
    if word_address(call.thread, words_address, 0)? != path_address {
        return None;
    }
    let program = text_at(call.thread, path_address)?;
    let is_gits = is_part_of_git(program.file_name()?.as_bytes()) || is_shell_for_git(call.thread, words_address);
    if is_gits || program == Path::new(PROXY_PATH) {
        return None;
    }
    // Git has its own words for a program that cannot be started.
    let file = Path::new(&format!("/proc/{}/cwd", call.thread)).join(&program);
    let can_start = file.is_file() && rustix::fs::access(&file, Access::EXEC_OK).is_ok();
    (can_start && program.as_os_str().as_bytes().contains(&b'/')).then_some(program)
}

/// Whether the words are those of a shell that starts a part of git, as in `sh -c 'git-lfs filter-process'`.
fn is_shell_for_git(thread: u32, words_address: u64) -> bool {
    let word = |index| text_at(thread, word_address(thread, words_address, index)?);
    word(1).is_some_and(|option| option == Path::new("-c"))
        && word(2).is_some_and(|script| script.as_os_str().as_bytes().starts_with(b"git-"))
}

/// Reads one pointer from the array at `words_address`.
fn word_address(thread: u32, words_address: u64, index: u64) -> Option<u64> {
    let mut pointer = [0; size_of::<u64>()];
    let place = words_address.checked_add(index * pointer.len() as u64)?;
    File::open(format!("/proc/{thread}/mem")).ok()?.read_exact_at(&mut pointer, place).ok()?;
    Some(u64::from_ne_bytes(pointer))
}
