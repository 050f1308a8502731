//! Holding the sandbox's processes still while their files are copied.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Signal, kill_process};

use crate::tree;

/// A host that asks for nothing for this long is suspended, and the processes go on without it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long one generation of processes may take to stop. One that waits for a disk or in `vfork` stops only later.
const STOP_TIMEOUT: Duration = Duration::from_millis(250);
const POLL_INTERVAL: Duration = Duration::from_micros(200);
/// Bounds the search if a process that may not be signalled keeps forking.
const MAX_GENERATIONS: usize = 256;

/// The processes that we have stopped. Dropping this resumes them.
pub(crate) struct Pause {
    /// Parents come before their children.
    stopped: Vec<Pid>,
    deadline: Instant,
}

impl Pause {
    /// Stops every process below this one, a generation at a time: a shell that saw its child stop would take the
    /// terminal from it.
    pub(crate) fn begin() -> Self {
        let mut stopped = Vec::new();
        let mut seen = HashSet::from([process::getpid()]);
        for _ in 0..MAX_GENERATIONS {
            let generation = tree::other_children_of(&seen);
            if generation.is_empty() {
                break;
            }
            let first = stopped.len();
            for pid in generation {
                seen.insert(pid);
                if !is_held_by_another(pid) && kill_process(pid, Signal::STOP).is_ok() {
                    stopped.push(pid);
                }
            }
            wait_until_stopped(&stopped[first..]);
        }
        Self { stopped, deadline: Instant::now() + IDLE_TIMEOUT }
    }

    /// When the pause must end, unless the host is heard from.
    pub(crate) fn deadline(&self) -> Instant {
        self.deadline
    }

    pub(crate) fn extend(&mut self) {
        self.deadline = Instant::now() + IDLE_TIMEOUT;
    }

    /// The files that a stopped process can write through memory, which need not change their times.
    pub(crate) fn mapped_files(&self) -> HashSet<PathBuf> {
        let mut files = HashSet::new();
        for &pid in &self.stopped {
            for line in read(&folder_of(pid).join("maps")).lines() {
                let is_shared_for_writing = matches!(line.split(' ').nth(1), Some("rw-s" | "rwxs"));
                if is_shared_for_writing && let Some(start) = line.find('/') {
                    files.insert(PathBuf::from(&line[start..]));
                }
            }
        }
        files
    }
}

impl Drop for Pause {
    /// Children go first, so that no parent finds one stopped.
    fn drop(&mut self) {
        for &pid in self.stopped.iter().rev() {
            let _ = kill_process(pid, Signal::CONT);
        }
    }
}

fn folder_of(pid: Pid) -> PathBuf {
    Path::new("/proc").join(pid.as_raw_pid().to_string())
}

/// Empty if the process has ended.
fn read(file: &Path) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

fn field<'a>(status: &'a str, name: &str) -> &'a str {
    status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim()
}

/// Whether the process is stopped, about to stop, or under a debugger. Resuming it would undo someone's order.
fn is_held_by_another(pid: Pid) -> bool {
    let status = read(&folder_of(pid).join("status"));
    let pending = u64::from_str_radix(field(&status, "ShdPnd:"), 16).unwrap_or(0);
    let is_about_to_stop = pending & (1 << (libc::SIGSTOP - 1)) != 0;
    let is_traced = !matches!(field(&status, "TracerPid:"), "" | "0");
    field(&status, "State:").starts_with(['T', 't']) || is_about_to_stop || is_traced
}

fn wait_until_stopped(processes: &[Pid]) {
    let deadline = Instant::now() + STOP_TIMEOUT;
    for &pid in processes {
        while has_running_thread(pid) && Instant::now() < deadline {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

fn has_running_thread(pid: Pid) -> bool {
    let mut threads = fs::read_dir(folder_of(pid).join("task")).into_iter().flatten().flatten();
    threads.any(|thread| field(&read(&thread.path().join("status")), "State:").starts_with(['R', 'S', 'D']))
}
