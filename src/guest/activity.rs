//! Evidence for the host of what the sandbox's processes can have done, and when.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Instant;

use cofferdam_protocol::{BUSY, CommandCounters, Counters, IDLE};
use rustix::process::{self, Pid};

use crate::net::Listener;
use crate::tree;

const MAX_THREADS: usize = 4096;
/// With more processes than this, a count during which one has ended is given up.
const MAX_RECOUNTED: usize = 256;

/// Which commands have a process, kept where the host can see it after a kill.
#[derive(Default)]
pub(crate) struct Activity {
    file: Option<File>,
    alive: BTreeSet<u32>,
    /// The latest [`Counters::ran`], and since when it has had that value.
    unchanged: Option<Unchanged>,
    /// Keepers that have no child left and are about to exit. Counted, their exit would pass for a job's work.
    exiting_keepers: Vec<Pid>,
}

#[derive(Clone, Copy)]
struct Unchanged {
    ran: u64,
    since: Instant,
}

impl Activity {
    /// Without the file the host has no evidence, and blames the sandbox in doubt.
    pub(crate) fn new(path: Option<&Path>) -> Self {
        let file = path.and_then(|path| {
            let file = File::options().write(true).open(path).ok();
            let _ = fs::remove_file(path);
            file
        });
        let activity = Self { file, ..Self::default() };
        activity.write();
        activity
    }

    pub(crate) fn is_busy(&self) -> bool {
        !self.alive.is_empty()
    }

    /// False for a step of carrying files, which is no command.
    pub(crate) fn has_command(&self, channel: u32) -> bool {
        self.alive.contains(&channel)
    }

    pub(crate) fn begin(&mut self, channel: u32) {
        self.alive.insert(channel);
        self.unchanged = None;
        self.write();
    }

    pub(crate) fn end(&mut self, channel: u32) {
        if self.alive.remove(&channel) && !self.is_busy() {
            self.write();
        }
    }

    /// Leaves `keeper`, which is about to exit, out of the counters.
    pub(crate) fn dismiss(&mut self, keeper: Pid) {
        self.forget_exited_keepers();
        self.exiting_keepers.push(keeper);
    }

    fn forget_exited_keepers(&mut self) {
        self.exiting_keepers.retain(|&keeper| process::test_kill_process(keeper).is_ok());
    }

    fn counters(&mut self) -> Option<Counters> {
        self.forget_exited_keepers();
        counters(&self.exiting_keepers)
    }

    /// Ends all commands through `kill`, and records for how long before that no process had run.
    pub(crate) fn end_all(mut self, kill: impl FnOnce()) {
        if !self.is_busy() {
            return kill();
        }
        let until = Instant::now();
        let unchanged =
            self.unchanged.filter(|earlier| self.counters().is_some_and(|now| now.ran == Some(earlier.ran)));
        kill();
        self.alive.clear();
        match (&self.file, unchanged) {
            (Some(file), Some(Unchanged { since, .. })) => {
                let ago = |time: Instant| (time.elapsed().as_micros() as u64).to_le_bytes();
                let _ = file.write_at(&[&[IDLE][..], &ago(since), &ago(until)].concat(), 0);
            }
            _ => self.write(),
        }
    }

    pub(crate) fn count(&mut self) -> Option<Counters> {
        if self.is_busy() {
            self.write();
        }
        let counted = self.counters();
        let ran = counted.and_then(|counted| counted.ran);
        if ran != self.unchanged.map(|earlier| earlier.ran) {
            self.unchanged = ran.map(|ran| Unchanged { ran, since: Instant::now() });
        }
        counted
    }

    fn write(&self) {
        if let Some(file) = &self.file {
            let _ = file.write_at(&[if self.is_busy() { BUSY } else { IDLE }], 0);
        }
    }
}

/// In `/proc/PID/io`: the bytes by which files' clean pages were dirtied, and the bytes of all calls that write.
const DATA_IN_FILES: &str = "write_bytes:";
const ALL_WRITES: &str = "wchar:";

fn can_count() -> bool {
    cfg!(target_os = "linux") && process::getpid().is_init()
}

/// For all processes but `exiting_keepers`.
fn counters(exiting_keepers: &[Pid]) -> Option<Counters> {
    if !can_count() {
        return None;
    }
    digest(&tree::descendants(process::getpid(), &[]), exiting_keepers, DATA_IN_FILES)
}

/// `roots` has each command's channel and topmost processes.
pub(crate) fn count_each(roots: &[(u32, Vec<Pid>)], listeners: &[Listener]) -> Vec<CommandCounters> {
    if !can_count() {
        return Vec::new();
    }
    let groups: Vec<&[Pid]> = roots.iter().map(|(_, pids)| pids.as_slice()).collect();
    let mut all = Vec::new();
    for (&(channel, _), processes) in roots.iter().zip(tree::trees(&groups)) {
        if let Some(Counters { ran, wrote }) = digest(&processes, &[], ALL_WRITES) {
            let listens = !listeners.is_empty() && processes.iter().any(|&pid| has_one_of(pid, listeners));
            all.push(CommandCounters { channel, ran, wrote, listens });
        }
    }
    all
}

fn has_one_of(pid: Pid, listeners: &[Listener]) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", pid.as_raw_pid())).into_iter().flatten().flatten();
    let mut targets = descriptors.filter_map(|descriptor| descriptor.path().read_link().ok());
    targets.any(|target| listeners.iter().any(|listener| listener.link_text == target))
}

/// None if `/proc` lacks a needed field.
fn digest(processes: &[Pid], exiting_keepers: &[Pid], write_counter: &str) -> Option<Counters> {
    let mut ran = DefaultHasher::new();
    let mut wrote = DefaultHasher::new();
    let mut written = 0_u64;
    let mut threads = 0;
    let mut is_running = false;
    let mut pids: Vec<_> = processes.iter().copied().map(Pid::as_raw_pid).collect();
    pids.sort_unstable();
    for pid in pids {
        let folder = Path::new("/proc").join(pid.to_string());
        let Some(status) = read(&folder.join("status")) else {
            // Its writes have passed to its parent, which may have been read already.
            let others: Vec<_> = processes.iter().copied().filter(|other| other.as_raw_pid() != pid).collect();
            return if others.len() > MAX_RECOUNTED { None } else { digest(&others, exiting_keepers, write_counter) };
        };
        // A process that has since been given a keeper's id is below another keeper, so its parent tells it apart.
        if exiting_keepers.iter().any(|keeper| keeper.as_raw_pid() == pid) && number(&status, "PPid:") <= Some(1) {
            continue;
        }
        let mut switches = 0;
        for thread in fs::read_dir(folder.join("task")).into_iter().flatten().flatten() {
            let Some(status) = read(&thread.path().join("status")) else { continue };
            is_running |= !field(&status, "State:")?.starts_with(['S', 'T', 'Z']);
            switches += number(&status, "voluntary_ctxt_switches:")? + number(&status, "nonvoluntary_ctxt_switches:")?;
            threads += 1;
        }
        // A process that sleeps has been switched out. gVisor counts no switches.
        is_running |= switches == 0;
        if threads > MAX_THREADS {
            return None;
        }
        (pid, switches).hash(&mut ran);
        // A parent inherits the count of each child that it waits for, so one that waits for none hides them.
        let ignored = u64::from_str_radix(field(&status, "SigIgn:")?, 16).ok()?;
        let waits = ignored >> (libc::SIGCHLD - 1) & 1 == 0;
        match read(&folder.join("io")).and_then(|io| number(&io, write_counter)) {
            Some(bytes) if waits => written = written.wrapping_add(bytes),
            // A keeper cannot be looked into, but writes nothing itself. Its children's faults show whether one has ended.
            _ if number(&status, "PPid:")? == 1 => {
                let stat = read(&folder.join("stat"))?;
                let child_faults = stat.rsplit(')').next()?.split_whitespace().nth(8)?;
                (pid, child_faults).hash(&mut wrote);
            }
            _ => (pid, switches).hash(&mut wrote),
        }
    }
    written.hash(&mut wrote);
    Some(Counters { ran: (!is_running).then(|| ran.finish()), wrote: wrote.finish() })
}

fn read(file: &Path) -> Option<String> {
    fs::read(file).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim)
}

fn number(text: &str, name: &str) -> Option<u64> {
    field(text, name)?.parse().ok()
}
