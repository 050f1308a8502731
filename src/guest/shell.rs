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
use crate::{sys, tree};

const LAUNCH: &str =
    r#"exec 2>/dev/null; unset ENV; [ -z "$BASH_VERSION" ] || exec "$0" --norc --noediting +H -i; exec "$0" -i"#;
/// A shell ignores an interrupt if its child survived it. A trap runs just after that child has
/// ended and before anything else, and from there the interrupt holds.
const PREAMBLE: &str = "unset HISTFILE; trap '[ -z \"${__cofferdam_busy-}\" ] || kill -INT $$' USR2\n";
const RETRY: Duration = Duration::from_millis(50);
/// After this, a shell that will not give up its command is killed with it.
const PATIENCE: Duration = Duration::from_secs(2);
const MAX_REPORT: usize = 2 << 20;

pub(crate) struct Shell {
    pub(crate) process: Command,
    orders: File,
    reports: Option<OwnedFd>,
    heard: Vec<u8>,
    /// The last two fields heard.
    state: ShellState,
    turn: Option<Turn>,
    /// The last command's, to which the shell's own end is reported.
    pub(crate) channel: u32,
    /// What earlier commands have left running.
    leftovers: Vec<(u32, Vec<Pid>)>,
}

struct Turn {
    folder: PathBuf,
    /// None once the shell has opened them.
    outputs: Option<Ends>,
    /// Until the shell has opened its ends, these keep the FIFOs from blocking it or reading as ended.
    stand_ins: Vec<OwnedFd>,
    has_input: bool,
    /// The processes from before this command.
    older: Vec<Pid>,
    killing: Option<Killing>,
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
        [&orders, &reports].into_iter().try_for_each(|fd| rustix::io::ioctl_fionbio(fd, true))?;
        let mut orders = File::from(orders);
        let _ = orders.write_all(PREAMBLE.as_bytes());
        let (heard, state, leftovers) = Default::default();
        Ok(Self { process, orders, reports: Some(reports), heard, state, turn: None, channel: 0, leftovers })
    }

    pub(crate) fn run(&mut self, channel: u32, spawn: &Spawn, order: &InShell) -> io::Result<()> {
        let is_first = self.channel == 0;
        let older = if is_first { Vec::new() } else { self.others(&[]) };
        let folder = scratch(spawn).join(format!(".cofferdam-{}-{channel}", self.process.keeper.as_raw_pid()));
        fs::DirBuilder::new().mode(0o700).create(&folder)?;
        let has_input = spawn.input == Input::Pipe;
        let mut turn = Turn { folder, outputs: None, stand_ins: Vec::new(), has_input, older, killing: None };
        let mut outputs = Vec::new();
        for (name, pipe) in [("in", None), ("out", Some(Pipe::Out)), ("err", Some(Pipe::Err))] {
            sys::make_fifo(&turn.folder.join(name))?;
            turn.stand_ins.push(turn.open(name, OFlags::RDWR)?);
            outputs.extend(pipe.map(|pipe| turn.open(name, OFlags::RDONLY).map(|fd| (pipe, fd))).transpose()?);
        }
        turn.outputs = Some(outputs);

        let path = |name: &str| quote(turn.folder.join(name).as_os_str().as_bytes());
        let source = |name: &str, text: &[u8]| {
            File::create_new(turn.folder.join(name))?.write_all(text)?;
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
        (self.channel, self.turn) = (channel, Some(turn));
        self.ask_status();
        Ok(())
    }

    /// On a line of its own, since an interrupt drops the rest of a line. Asking twice is harmless.
    fn ask_status(&mut self) {
        let report =
            format!("\\command printf '\\0%s\\0ended {} %s\\0' \"${{PWD-}}\" \"$__cofferdam_status\"", self.channel);
        let line = format!("__cofferdam_status=$? __cofferdam_busy=; \\command printf '\\0'; export -p; {report}\n");
        let _ = self.orders.write_all(line.as_bytes());
    }

    pub(crate) fn reports(&self) -> Option<BorrowedFd<'_>> {
        self.reports.as_ref().map(AsFd::as_fd)
    }

    pub(crate) fn is_running(&self, channel: u32) -> bool {
        self.turn.is_some() && self.channel == channel
    }

    pub(crate) fn hear(&mut self, scratch: &mut [u8]) -> Vec<Event> {
        match self.reports.as_ref().map(|reports| rustix::io::read(reports, &mut *scratch)) {
            Some(Ok(0)) => self.reports = None,
            Some(Ok(length)) if self.heard.len() < MAX_REPORT => self.heard.extend_from_slice(&scratch[..length]),
            Some(Ok(length)) => self.heard = scratch[..length].to_vec(),
            _ => {}
        }
        let complete = self.heard.iter().rposition(|&byte| byte == 0).map_or(0, |last| last + 1);
        let fields: Vec<_> = self.heard.drain(..complete).collect();
        let mut events = Vec::new();
        for field in fields.split_inclusive(|&byte| byte == 0).map(|field| &field[..field.len() - 1]) {
            let status = str::from_utf8(field)
                .ok()
                .and_then(|text| text.strip_prefix(&format!("ended {} ", self.channel))?.parse().ok());
            match status {
                _ if field == b"started" => events.extend(self.started()),
                Some(status) => events.extend(self.finish(Ending::Exited(status))),
                None => {
                    self.state = ShellState { exports: std::mem::take(&mut self.state.folder), folder: field.to_vec() }
                }
            }
        }
        events
    }

    /// Also for a command that never got that far, since the host waits to hear this first.
    pub(crate) fn started(&mut self) -> Option<Event> {
        let turn = self.turn.as_mut()?;
        let mut ends = turn.outputs.take()?;
        ends.extend(turn.open("in", OFlags::WRONLY).ok().filter(|_| turn.has_input).map(|fd| (Pipe::In, fd)));
        turn.stand_ins.clear();
        Some(Event::Started(ends))
    }

    fn finish(&mut self, ending: Ending) -> Vec<Event> {
        let mut events = Vec::from_iter(self.started());
        let Some(turn) = self.turn.take() else { return events };
        events.push(Event::Ended(ending, std::mem::take(&mut self.state)));
        if turn.killing.is_some() {
            self.kill_newer(&turn.older);
        }
        let alive = self.others(&[]);
        let own = if turn.killing.is_some() || alive.is_empty() { Vec::new() } else { self.others(&turn.older) };
        self.leftovers.push((self.channel, own));
        let gone = self.leftovers.extract_if(.., |(_, pids)| !pids.iter().any(|pid| alive.contains(pid)));
        events.extend(gone.map(|(channel, _)| Event::Gone(channel)));
        events
    }

    /// The shell has ended. Its keeper stands for all that is left, under the last command's channel.
    pub(crate) fn into_process(mut self) -> (Command, Vec<u32>) {
        if self.turn.as_ref().is_some_and(|turn| turn.killing.is_some()) {
            self.process.kill();
        }
        (
            self.process,
            self.leftovers.into_iter().map(|(channel, _)| channel).filter(|&it| it != self.channel).collect(),
        )
    }

    /// Every process under the keeper but the shell and the trees of `spared`.
    fn others(&self, spared: &[Pid]) -> Vec<Pid> {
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

    /// Reaches this command's processes only. The shell hears only of an interrupt.
    pub(crate) fn signal(&mut self, signal: Signal) {
        let Some(turn) = &self.turn else { return };
        let shell = self.process.group.filter(|_| signal == Signal::Interrupt);
        for pid in shell.into_iter().chain(self.others(&turn.older)) {
            let _ = process::kill_process(pid, signal_number(signal));
        }
        self.ask_status();
    }

    /// When to call [`Self::kill`] again.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        Some(self.turn.as_ref()?.killing.as_ref()?.next)
    }

    pub(crate) fn kill(&mut self) {
        let (Some(turn), now) = (&mut self.turn, Instant::now()) else { return };
        let killing = turn.killing.get_or_insert(Killing { since: now, next: now });
        killing.next = now + RETRY;
        if now > killing.since + PATIENCE {
            return self.process.kill();
        }
        let older = turn.older.clone();
        self.process.group.into_iter().for_each(|shell| _ = process::kill_process(shell, process::Signal::USR2));
        self.kill_newer(&older);
        self.ask_status();
    }
}

/// `/dev/shm` is this sandbox's alone, and out of the user's way.
fn scratch(spawn: &Spawn) -> &Path {
    let temporary =
        spawn.env.iter().find(|(name, _)| name == "TMPDIR").map_or(Path::new("/tmp"), |(_, folder)| Path::new(folder));
    if process::getpid().is_init() { Path::new("/dev/shm") } else { temporary }
}

impl Turn {
    fn open(&self, name: &str, access: OFlags) -> io::Result<OwnedFd> {
        let flags = access | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(rustix::fs::open(self.folder.join(name), flags, Mode::empty())?)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}
