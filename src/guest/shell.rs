//! A named shell: one shell process that runs command after command, and so keeps its state.
//!
//! It is interactive, because only then does an interrupt or an error end a command and not the
//! shell. It reads its orders from a pipe and reports on another. Each command gets three FIFOs of
//! its own, so its output needs no markers and what its background jobs print cannot leak into the next.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cofferdam_protocol::{Ending, InShell, Input, Pipe, Program, ShellState, Signal, Spawn, quote};
use rustix::fs::{Mode, OFlags};
use rustix::process::{self, Pid};

use crate::command::{Command, Ends, signal_number};
use crate::filters::{self, FilterWait};
use crate::{sys, tree};

const LAUNCH: &str =
    r#"exec 2>/dev/null; unset ENV; [ -z "$BASH_VERSION" ] || exec "$0" --norc --noediting +H -i; exec "$0" -i"#;
/// A shell ignores an interrupt if its child survived it. A trap runs just after that child has
/// ended and before anything else, and from there the interrupt holds. BusyBox takes a `SIGCHLD` between two commands
/// for the end of its input, hence `ignoreeof`.
const PREAMBLE: &str =
    "unset HISTFILE; set -o ignoreeof; trap '[ -z \"${__cofferdam_busy-}\" ] || kill -INT $$' USR2\n";
const KILL_INTERVAL: Duration = Duration::from_millis(50);
/// If a killed command has not ended after this long, the shell is killed with it.
const KILL_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_REPORT: usize = 2 << 20;

pub(crate) struct Shell {
    pub(crate) process: Command,
    orders: File,
    reports: Option<OwnedFd>,
    /// Bytes from `reports` that do not yet make a whole field.
    unparsed: Vec<u8>,
    /// The last two fields read, which before a status are the exports and the folder.
    state: ShellState,
    current: Option<CurrentCommand>,
    /// The last command's channel, on which the shell's own end is reported.
    pub(crate) channel: u32,
    /// What earlier commands have left running.
    leftovers: Vec<(u32, Vec<Pid>)>,
}

/// The command that the shell is running.
struct CurrentCommand {
    folder: PathBuf,
    /// Our ends of the output FIFOs. None once the shell has opened its ends and ours are handed on.
    outputs: Option<Ends>,
    /// Until the shell has opened its ends, these keep the FIFOs from blocking it or reading as ended.
    held_open: Vec<OwnedFd>,
    has_input: bool,
    /// The processes from before this command.
    older: Vec<Pid>,
    killing: Option<Killing>,
    finishing: Option<Finishing>,
}

/// A command that the shell is done with, and whose filters may not be.
struct Finishing {
    status: u8,
    state: ShellState,
    filters: FilterWait,
    next_look: Instant,
}

struct Killing {
    since: Instant,
    next: Instant,
}

pub(crate) enum Event {
    Started(Ends),
    Ended(Ending, ShellState),
    Gone(u32),
}

impl Shell {
    /// For each of its commands that is running or has left processes, the channel and the topmost processes.
    pub(crate) fn process_roots(&self) -> Vec<(u32, Vec<Pid>)> {
        let mut roots = self.leftovers.clone();
        if self.current.is_some() {
            roots.push((self.channel, vec![self.process.keeper]));
        }
        roots
    }

    pub(crate) fn start(spawn: &Spawn) -> io::Result<Self> {
        let launch = Spawn {
            program: Program::Shell(vec!["-c".into(), LAUNCH.into()]),
            input: Input::Pipe,
            merges_output: false,
            shell: None,
            ..spawn.clone()
        };
        let (process, ends) = Command::start(&launch)?;
        let mut ends: std::collections::BTreeMap<_, _> = ends.into_iter().collect();
        let (orders, reports) = ends.remove(&Pipe::In).zip(ends.remove(&Pipe::Out)).ok_or(io::ErrorKind::NotFound)?;
        rustix::io::ioctl_fionbio(&orders, true)?;
        rustix::io::ioctl_fionbio(&reports, true)?;
        let mut orders = File::from(orders);
        let _ = orders.write_all(PREAMBLE.as_bytes());
        Ok(Self {
            process,
            orders,
            reports: Some(reports),
            unparsed: Vec::new(),
            state: ShellState::default(),
            current: None,
            channel: 0,
            leftovers: Vec::new(),
        })
    }

    pub(crate) fn run(&mut self, channel: u32, spawn: &Spawn, order: &InShell) -> io::Result<()> {
        let is_first = self.channel == 0;
        let older = if is_first { Vec::new() } else { self.processes_except(&[]) };
        let folder = fifo_folder(spawn).join(format!(".cofferdam-{}-{channel}", self.process.keeper.as_raw_pid()));
        fs::DirBuilder::new().mode(0o700).create(&folder)?;
        let has_input = spawn.input == Input::Pipe;
        let mut current = CurrentCommand {
            folder,
            outputs: None,
            held_open: Vec::new(),
            has_input,
            older,
            killing: None,
            finishing: None,
        };
        let mut outputs = Vec::new();
        for (name, pipe) in [("in", None), ("out", Some(Pipe::Out)), ("err", Some(Pipe::Err))] {
            sys::make_fifo(&current.folder.join(name))?;
            current.held_open.push(current.open(name, OFlags::RDWR)?);
            if let Some(pipe) = pipe {
                outputs.push((pipe, current.open(name, OFlags::RDONLY)?));
            }
        }
        current.outputs = Some(outputs);

        let path = |name: &str| quote(current.folder.join(name).as_os_str().as_bytes());
        let source = |name: &str, text: &[u8]| {
            File::create_new(current.folder.join(name))?.write_all(text)?;
            io::Result::Ok([b"\\command . ", &path(name)[..]].concat())
        };
        let restore = if is_first { source("restore", &order.restore)? } else { Vec::new() };
        let mut run = source("line", &order.line)?;
        if !order.prefix.is_empty() {
            run = source("run", &[&order.prefix[..], &run].concat())?;
        }
        let input = if has_input { path("in") } else { b"/dev/null".to_vec() };
        let begin = b"\n__cofferdam_busy=1; { \\command printf '\\0started\\0' >&9; ";
        let errors = if spawn.merges_output { b"&1".to_vec() } else { path("err") };
        let script =
            [&restore[..], begin, &run, b" 9>&-; } 9>&1 <", &input, b" >", &path("out"), b" 2>", &errors, b"\n"];
        // If the shell is gone, its keeper says why.
        let _ = self.orders.write_all(&script.concat());
        self.channel = channel;
        self.current = Some(current);
        self.ask_status();
        Ok(())
    }

    /// Has the shell report its state and the command's status. The order is a line of its own, since an interrupt
    /// drops the rest of a line. Asking twice is harmless.
    fn ask_status(&mut self) {
        let report =
            format!("\\command printf '\\0%s\\0ended {} %s\\0' \"${{PWD-}}\" \"$__cofferdam_status\"", self.channel);
        let line = format!("__cofferdam_status=$? __cofferdam_busy=; \\command printf '\\0'; export -p; {report}\n");
        let _ = self.orders.write_all(line.as_bytes());
    }

    /// Call this after a pause, which sends the shell `SIGCHLD`. `ignoreeof` holds only 50 times between two lines.
    pub(crate) fn keep_reading(&mut self) {
        if self.current.is_none() {
            let _ = self.orders.write_all(b"\n");
        }
    }

    pub(crate) fn reports(&self) -> Option<BorrowedFd<'_>> {
        self.reports.as_ref().map(AsFd::as_fd)
    }

    pub(crate) fn is_running(&self, channel: u32) -> bool {
        self.current.is_some() && self.channel == channel
    }

    pub(crate) fn read_events(&mut self, scratch: &mut [u8]) -> Vec<Event> {
        match self.reports.as_ref().map(|reports| rustix::io::read(reports, &mut *scratch)) {
            Some(Ok(0)) => self.reports = None,
            Some(Ok(length)) if self.unparsed.len() < MAX_REPORT => self.unparsed.extend_from_slice(&scratch[..length]),
            Some(Ok(length)) => self.unparsed = scratch[..length].to_vec(),
            _ => {}
        }
        let complete = self.unparsed.iter().rposition(|&byte| byte == 0).map_or(0, |last| last + 1);
        let fields: Vec<_> = self.unparsed.drain(..complete).collect();
        let mut events = Vec::new();
        for field in fields.split_inclusive(|&byte| byte == 0).map(|field| &field[..field.len() - 1]) {
            let status = str::from_utf8(field)
                .ok()
                .and_then(|text| text.strip_prefix(&format!("ended {} ", self.channel))?.parse().ok());
            match status {
                _ if field == b"started" => events.extend(self.started()),
                Some(status) => {
                    events.extend(self.started());
                    self.note_status(status);
                }
                None => {
                    self.state = ShellState { exports: std::mem::take(&mut self.state.folder), folder: field.to_vec() }
                }
            }
        }
        if self.current.as_ref().is_some_and(|current| current.finishing.is_some()) {
            let alive = self.processes_except(&[]);
            if let Some(status) = self.final_status(&alive) {
                events.extend(self.finish(Ending::Exited(status), alive));
            }
        }
        events
    }

    /// Only the first status counts: a later one is that of the report itself.
    fn note_status(&mut self, status: u8) {
        if let Some(current) = &mut self.current
            && current.finishing.is_none()
        {
            let filters = FilterWait::new(self.process.group.unwrap_or(self.process.keeper));
            let state = std::mem::take(&mut self.state);
            current.finishing = Some(Finishing { status, state, filters, next_look: Instant::now() });
        }
    }

    /// The command's status, once there is no filter to wait for. `alive` are all processes but the shell.
    fn final_status(&mut self, alive: &[Pid]) -> Option<u8> {
        let current = self.current.as_mut()?;
        let finishing = current.finishing.as_mut()?;
        let mut leftovers = Vec::new();
        if let Some(shell) = self.process.group
            && current.killing.is_none()
            && !alive.is_empty()
        {
            leftovers = tree::children(&[self.process.keeper, shell]);
            leftovers.retain(|&pid| pid != shell && !current.older.contains(&pid));
        }
        finishing.next_look = Instant::now() + filters::POLL_INTERVAL;
        if finishing.filters.is_over(&leftovers) { Some(finishing.status) } else { None }
    }

    /// The event for the command's start, given once. It is given even if the command never started, since the host
    /// waits for it first.
    pub(crate) fn started(&mut self) -> Option<Event> {
        let current = self.current.as_mut()?;
        let mut ends = current.outputs.take()?;
        let input = current.open("in", OFlags::WRONLY);
        if let Ok(fd) = input
            && current.has_input
        {
            ends.push((Pipe::In, fd));
        }
        current.held_open.clear();
        Some(Event::Started(ends))
    }

    fn finish(&mut self, ending: Ending, mut alive: Vec<Pid>) -> Vec<Event> {
        let mut events = Vec::from_iter(self.started());
        let Some(mut current) = self.current.take() else { return events };
        let state = current.finishing.take().map(|finishing| finishing.state).unwrap_or_default();
        events.push(Event::Ended(ending, state));
        if current.killing.is_some() {
            self.kill_newer(&current.older);
            alive = self.processes_except(&[]);
        }
        let own = if current.killing.is_some() || alive.is_empty() {
            Vec::new()
        } else {
            self.processes_except(&current.older)
        };
        self.leftovers.push((self.channel, own));
        let gone = self.leftovers.extract_if(.., |(_, pids)| !pids.iter().any(|pid| alive.contains(pid)));
        events.extend(gone.map(|(channel, _)| Event::Gone(channel)));
        events
    }

    /// For a shell that has ended: its keeper, which now stands for all that is left under the last command's channel,
    /// and the channels of earlier commands.
    pub(crate) fn into_process(mut self) -> (Command, Vec<u32>) {
        if self.current.as_ref().is_some_and(|current| current.killing.is_some()) {
            self.process.kill();
        }
        let channels = self.leftovers.into_iter().map(|(channel, _)| channel);
        let earlier_channels = channels.filter(|&channel| channel != self.channel).collect();
        (self.process, earlier_channels)
    }

    /// Every process under the keeper but the shell and the trees of `spared`.
    fn processes_except(&self, spared: &[Pid]) -> Vec<Pid> {
        tree::descendants(self.process.keeper, spared)
            .into_iter()
            .filter(|&pid| Some(pid) != self.process.group)
            .collect()
    }

    fn kill_newer(&self, older: &[Pid]) {
        let Some(shell) = self.process.group else { return };
        tree::kill_below(shell, older);
        tree::kill_below(self.process.keeper, &[older, &[shell]].concat());
    }

    /// Signals the current command's processes only. Of all signals, only an interrupt also reaches the shell.
    pub(crate) fn signal(&mut self, signal: Signal) {
        let Some(current) = &self.current else { return };
        let mut targets = self.processes_except(&current.older);
        if signal == Signal::Interrupt
            && let Some(shell) = self.process.group
        {
            targets.insert(0, shell);
        }
        for pid in targets {
            let _ = process::kill_process(pid, signal_number(signal));
        }
        self.ask_status();
    }

    /// When to call [`Self::read_events`] even if the shell has said nothing.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        let next_look = self.current.as_ref()?.finishing.as_ref().map(|finishing| finishing.next_look);
        next_look.into_iter().chain(self.next_kill()).min()
    }

    /// When to call [`Self::kill`] again.
    pub(crate) fn next_kill(&self) -> Option<Instant> {
        Some(self.current.as_ref()?.killing.as_ref()?.next)
    }

    pub(crate) fn kill(&mut self) {
        let Some(current) = &mut self.current else { return };
        let now = Instant::now();
        let killing = current.killing.get_or_insert(Killing { since: now, next: now });
        killing.next = now + KILL_INTERVAL;
        if now > killing.since + KILL_TIMEOUT {
            return self.process.kill();
        }
        let older = current.older.clone();
        if let Some(shell) = self.process.group {
            let _ = process::kill_process(shell, process::Signal::USR2);
        }
        self.kill_newer(&older);
        self.ask_status();
    }
}

/// The folder for a command's FIFOs. `/dev/shm` is this sandbox's alone, and out of the user's way.
fn fifo_folder(spawn: &Spawn) -> &Path {
    let temporary =
        spawn.env.iter().find(|(name, _)| name == "TMPDIR").map_or(Path::new("/tmp"), |(_, folder)| Path::new(folder));
    if process::getpid().is_init() { Path::new("/dev/shm") } else { temporary }
}

impl CurrentCommand {
    fn open(&self, name: &str, access: OFlags) -> io::Result<OwnedFd> {
        let flags = access | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(rustix::fs::open(self.folder.join(name), flags, Mode::empty())?)
    }
}

impl Drop for CurrentCommand {
    fn drop(&mut self) {
        let _ = cofferdam_os::erasing::remove_tree(&self.folder);
    }
}
