//! The guest's event loop.

mod git;
mod local_socket;
mod shells;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use cofferdam_protocol::frame::{self, HEADER, Header};
use cofferdam_protocol::{
    CHUNK, Ending, Flaw, Flow, Measures, NetworkOrder, Pipe, SANDBOX_CHANNEL, Setup, Spawn, ToGuest, ToHost, cgroup,
};
use rustix::event::{PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process;

use crate::activity::Activity;
use crate::caller::leave_caller;
use crate::command::{Change, Command, Ends};
use crate::copies::Copies;
use crate::limits::MemoryKills;
use crate::mounts::{self, Covers};
use crate::net::Sockets;
use crate::shell::Shell;
use crate::step::Step;
use crate::streams::{Inlet, Outbox, Outlet, Status};
use crate::{keeper, spelling, step, sys, tree};

/// Serves until the host's stream closes, then ends everything that was started.
pub(crate) fn serve() -> io::Result<()> {
    leave_caller();
    let (input, output) = step::tell_host(take_stream().step("take over the host's stream"))?;
    sys::reap_automatically();
    keeper::raise_descriptor_limit();

    let mut guest = Guest { scratch: vec![0; CHUNK], ..Guest::default() };
    let result = guest.run(&input, &output);
    // A failed set-up has left its reason here.
    let _ = guest.outbox.flush(&output);
    // The kernel ends all the others with the first process of a namespace, but the host must learn when.
    if !process::getpid().is_init() || guest.activity.is_busy() {
        std::mem::take(&mut guest.activity).end_all(|| guest.kill_everything());
    }
    result
}

/// Commands share our uid, so the stream is kept where they cannot inherit or reopen it.
fn take_stream() -> io::Result<(OwnedFd, OwnedFd)> {
    let input = io::stdin().as_fd().try_clone_to_owned()?;
    let output = io::stdout().as_fd().try_clone_to_owned()?;
    let null = File::options().read(true).write(true).open("/dev/null").step("open /dev/null")?;
    rustix::io::ioctl_fionbio(&input, true)?;
    rustix::io::ioctl_fionbio(&output, true)?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    Ok((input, output))
}

#[derive(Default)]
struct Guest {
    inbox: Vec<u8>,
    outbox: Outbox,
    scratch: Vec<u8>,
    activity: Activity,
    covers: Covers,
    copies: Copies,
    /// How long the host may be silent, and when it was last heard.
    patience: Option<(Duration, Instant)>,
    sockets: Sockets,
    git: git::Offered,
    ssh_agent: local_socket::LocalSocket,
    memory_kills: MemoryKills,
    commands: BTreeMap<u32, Command>,
    shells: Vec<(String, Shell)>,
    inlets: BTreeMap<u32, Inlet>,
    outlets: BTreeMap<(u32, Pipe), Outlet>,
    /// Where the next round of reading starts, so that one flood cannot starve the rest.
    turn: usize,
}

#[derive(Clone, Copy)]
enum Source {
    Host,
    Listener(SocketAddr),
    Resolver,
    Git,
    SshAgent,
    Keeper(u32),
    /// By its keeper's id.
    Shell(process::Pid),
    Inlet(u32),
    Outlet((u32, Pipe)),
}

impl Guest {
    fn run(&mut self, input: &OwnedFd, output: &OwnedFd) -> io::Result<()> {
        loop {
            for source in self.wait(input, output)? {
                match source {
                    Source::Host => {
                        if self.receive(input)? == Status::Closed {
                            return Ok(());
                        }
                    }
                    Source::Listener(address) => {
                        if let Some((channel, stream)) = self.sockets.accept(address) {
                            self.outbox.send(channel, &ToHost::Accepted(address));
                            self.relay(channel, Ok(stream.into()));
                        }
                    }
                    Source::Resolver => {
                        self.sockets.query().iter().for_each(|query| self.outbox.send(SANDBOX_CHANNEL, query))
                    }
                    Source::Git => self.pass_on(self.git.socket.accept(), &ToHost::GitCalls),
                    Source::SshAgent => self.pass_on(self.ssh_agent.accept(), &ToHost::SshAgentCalls),
                    Source::Keeper(channel) => self.hear_keeper(channel),
                    Source::Shell(keeper) => self.attend_shell(keeper),
                    Source::Inlet(channel) => self.pump_inlet(channel),
                    Source::Outlet(lane) => self.pump_outlet(lane),
                }
            }
            if self.outbox.flush(output).is_err() {
                return Ok(());
            }
        }
    }

    fn pass_on(&mut self, client: Option<OwnedFd>, announcement: &ToHost) {
        if let Some(client) = client {
            let channel = self.sockets.next_channel();
            self.outbox.send(channel, announcement);
            self.relay(channel, Ok(client));
        }
    }

    /// Sleeps until something can be done, and lists it.
    fn wait(&mut self, input: &OwnedFd, output: &OwnedFd) -> io::Result<Vec<Source>> {
        let mut sources = vec![(Source::Host, self.patience.map(|(patience, heard)| heard + patience))];
        let mut fds = vec![(input.as_fd(), PollFlags::IN)];
        for (&channel, command) in &self.commands {
            sources.push((Source::Keeper(channel), None));
            fds.push((command.reports(), PollFlags::IN));
        }
        for (_, shell) in &self.shells {
            for fd in [shell.process.reports()].into_iter().chain(shell.reports()) {
                sources.push((Source::Shell(shell.process.keeper), shell.deadline()));
                fds.push((fd, PollFlags::IN));
            }
        }
        let listeners = self.sockets.listeners().map(|(address, fd)| (Source::Listener(address), fd));
        let listeners = listeners.chain(self.git.socket.listener().map(|fd| (Source::Git, fd)));
        let listeners = listeners.chain(self.ssh_agent.listener().map(|fd| (Source::SshAgent, fd)));
        for (source, fd) in
            listeners.chain(self.sockets.resolver().map(|fd| (Source::Resolver, fd))).filter(|_| !self.outbox.is_full())
        {
            sources.push((source, None));
            fds.push((fd, PollFlags::IN));
        }
        for (&channel, inlet) in self.inlets.iter().filter(|(_, inlet)| !inlet.waiting.is_empty()) {
            sources.push((Source::Inlet(channel), None));
            fds.push((inlet.fd.as_fd(), PollFlags::OUT));
        }
        for (&lane, outlet) in self.outlets.iter().filter(|(_, outlet)| outlet.can_read(&self.outbox)) {
            sources.push((Source::Outlet(lane), outlet.deadline()));
            fds.push((outlet.fd.as_fd(), PollFlags::IN));
        }
        if !self.outbox.is_empty() {
            fds.push((output.as_fd(), PollFlags::OUT));
        }

        let soonest = sources.iter().filter_map(|(_, deadline)| *deadline).min();
        let timeout = soonest.and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
        let events = match sys::wait_for(&fds, timeout.as_ref()) {
            Err(Errno::INTR) => vec![false; fds.len()],
            events => events.step("wait for events")?,
        };
        let now = Instant::now();
        let mut ready: Vec<_> = (sources.into_iter().zip(events))
            .filter(|((_, deadline), is_ready)| *is_ready || deadline.is_some_and(|at| at <= now))
            .map(|((source, _), _)| source)
            .collect();
        self.turn = self.turn.wrapping_add(1);
        let first = self.turn.checked_rem(ready.len()).unwrap_or(0);
        ready.rotate_left(first);
        Ok(ready)
    }

    fn receive(&mut self, input: &OwnedFd) -> io::Result<Status> {
        match rustix::io::read(input, &mut self.scratch) {
            Ok(length @ 1..) => {
                self.inbox.extend_from_slice(&self.scratch[..length]);
                self.patience.iter_mut().for_each(|(_, heard)| *heard = Instant::now());
            }
            Err(Errno::AGAIN) if self.patience.is_some_and(|(patience, heard)| heard.elapsed() >= patience) => {
                return Ok(Status::Closed);
            }
            Err(Errno::AGAIN | Errno::INTR) => {}
            Ok(0) | Err(_) => return Ok(Status::Closed),
        }
        let mut inbox = std::mem::take(&mut self.inbox);
        let mut rest = inbox.as_slice();
        while let Some(header) = Header::decode(rest)? {
            let Some((body, after)) = rest[HEADER..].split_at_checked(header.length) else { break };
            rest = after;
            if header.pipe.is_none() {
                self.obey(header.channel, frame::decode_message(body)?)?;
            } else if let Some(inlet) = self.inlets.get_mut(&header.channel) {
                inlet.waiting.extend(body);
            }
        }
        inbox.drain(..inbox.len() - rest.len());
        self.inbox = inbox;
        Ok(Status::Open)
    }

    fn obey(&mut self, channel: u32, message: ToGuest) -> io::Result<()> {
        let command = self.commands.get_mut(&channel);
        let shell = self.shells.iter_mut().map(|(_, shell)| shell).find(|shell| shell.is_running(channel));
        match message {
            ToGuest::Signal(signal) if let Some(shell) = shell => shell.signal(signal),
            ToGuest::Kill if let Some(shell) = shell => {
                // The shell itself may be reading it.
                self.inlets.remove(&channel);
                shell.kill();
            }
            ToGuest::Measure => self.outbox.send(channel, &ToHost::Measures(self.measure())),
            ToGuest::Count => self.outbox.send(channel, &ToHost::Counters(self.activity.count())),
            ToGuest::ListPorts => self.outbox.send(channel, &ToHost::Ports(self.sockets.ports_of_commands())),
            ToGuest::Renew(covers, shields) => {
                let answer = match (self.covers.renew(covers), spelling::way_past(&shields)) {
                    (Ok(None), Ok(None)) => ToHost::Renewed,
                    (Ok(Some(path)), _) | (_, Ok(Some(path))) => ToHost::Mismatch(path),
                    (Err(error), _) | (_, Err(error)) => step::failure(&error),
                };
                self.outbox.send(channel, &answer);
            }
            ToGuest::Sync(root, request) => {
                self.outbox.send(channel, &ToHost::Synced(self.copies.answer(&root, request)))
            }
            ToGuest::Ping => self.outbox.send(channel, &ToHost::Pong),
            ToGuest::Setup(setup) => {
                self.set_up(setup).inspect_err(|error| self.outbox.send(SANDBOX_CHANNEL, &step::failure(error)))?
            }
            ToGuest::Spawn(mut spawn) => {
                self.git.put_on_path(&mut spawn.env);
                self.spawn(channel, &spawn);
            }
            ToGuest::Network(order) => {
                // A port that a command has taken for itself stays that command's.
                if let Some(dialled) = self.sockets.obey(order).transpose().filter(|_| channel != SANDBOX_CHANNEL) {
                    self.relay(channel, dialled.map(OwnedFd::from));
                }
            }
            ToGuest::Flow(flow) => self.flow(channel, flow),
            ToGuest::Signal(signal) => command.into_iter().for_each(|command| command.signal(signal)),
            ToGuest::Resize(size) => command.into_iter().for_each(|command| command.resize(size)),
            ToGuest::Kill => command.into_iter().for_each(Command::kill),
        }
        Ok(())
    }

    fn set_up(&mut self, setup: Setup) -> io::Result<()> {
        self.patience = setup.patience.map(|patience| (patience, Instant::now()));
        self.activity = Activity::new(setup.activity_file.as_deref());
        #[cfg(target_os = "linux")]
        crate::linux::harden(setup.confinement)?;
        #[cfg(target_os = "linux")]
        if let Some(most) = setup.processes {
            crate::linux::bound_processes(most)?;
        }
        self.covers = Covers::new(setup.covers, setup.sockets);
        let answer = if let Some(path) = mounts::mismatch(&setup.probes) {
            ToHost::Mismatch(path.to_owned())
        } else if let Some(objection) = self.covers.survey(setup.mounts)? {
            objection
        } else if mounts::lets_truncate() {
            ToHost::Flawed(Flaw::Truncates)
        } else if let Some(path) = spelling::way_past(&setup.shields)? {
            ToHost::Flawed(Flaw::OtherSpelling(path))
        } else if let Some(limit) = cgroup::missing("self", if setup.are_limits_seen { &[] } else { &setup.limits }) {
            ToHost::Unlimited(limit)
        } else {
            ToHost::Ready(std::env::vars_os().collect())
        };
        for order in setup.network {
            // Not every kernel has IPv6.
            let is_optional = matches!(order, NetworkOrder::Listen(address) if address.is_ipv6())
                || (!setup.needs_resolver && matches!(order, NetworkOrder::Resolve(_)));
            let step = format!("set up the network ({order:?})");
            self.sockets
                .obey(order)
                .map(drop)
                .or_else(|error| if is_optional { Ok(()) } else { Err(error) })
                .step(step)?;
        }
        if let Some(offer) = setup.git {
            self.git = git::Offered::new(offer).step("listen for git's helper")?;
        }
        if setup.offers_ssh_agent {
            self.ssh_agent = local_socket::LocalSocket::listen(cofferdam_protocol::SSH_AGENT)
                .step("listen for the ssh agent's clients")?;
        }
        self.memory_kills = MemoryKills::new(&setup.limits);
        self.outbox.send(SANDBOX_CHANNEL, &answer);
        Ok(())
    }

    fn spawn(&mut self, channel: u32, spawn: &Spawn) {
        let started = match self.covers.fallen() {
            Ok(Some(path)) => return self.outbox.send(channel, &ToHost::Uncovered(path)),
            Ok(None) => {
                self.memory_kills.watch(channel);
                self.activity.begin(channel);
                self.start(channel, spawn)
            }
            Err(error) => Err(error),
        };
        match started {
            Ok(None) => {}
            Ok(Some(ends)) => self.announce(channel, ends),
            Err(error) => {
                self.announce(channel, Vec::new());
                self.apply(channel, Change::Ended(Ending::NoResources(error.to_string())));
                self.apply(channel, Change::Gone);
            }
        }
    }

    /// The command's streams, unless a named shell has yet to open them.
    fn start(&mut self, channel: u32, spawn: &Spawn) -> io::Result<Option<Ends>> {
        if let Some(order) = &spawn.shell {
            return self.start_in_shell(channel, spawn, order).map(|()| None);
        }
        let (command, ends) = Command::start(spawn)?;
        self.commands.insert(channel, command);
        Ok(Some(ends))
    }

    fn announce(&mut self, channel: u32, ends: Ends) {
        self.outbox.send(channel, &ToHost::Started);
        for absent in [Pipe::Out, Pipe::Err].into_iter().filter(|pipe| ends.iter().all(|(open, _)| open != pipe)) {
            self.outbox.send(channel, &ToHost::Flow(Flow::End(absent)));
        }
        ends.into_iter().for_each(|(pipe, fd)| self.adopt(channel, pipe, fd));
    }

    fn measure(&self) -> Measures {
        let commands =
            self.commands.iter().filter_map(|(&channel, command)| Some((channel, tree::usage(command.keeper)?)));
        Measures { whole: tree::usage(process::getpid()), commands: commands.collect() }
    }

    fn relay(&mut self, channel: u32, stream: io::Result<OwnedFd>) {
        match stream.and_then(|stream| Ok((stream.try_clone()?, stream))) {
            Ok((inward, outward)) => {
                self.adopt(channel, Pipe::In, inward);
                self.adopt(channel, Pipe::Out, outward);
            }
            Err(_) => [Flow::End(Pipe::Out), Flow::Refuse(Pipe::In)]
                .into_iter()
                .for_each(|flow| self.outbox.send(channel, &ToHost::Flow(flow))),
        }
    }

    fn adopt(&mut self, channel: u32, pipe: Pipe, fd: OwnedFd) {
        let _ = rustix::io::ioctl_fionbio(&fd, true);
        match pipe {
            Pipe::In => drop(self.inlets.insert(channel, Inlet::new(fd))),
            Pipe::Out | Pipe::Err => drop(self.outlets.insert((channel, pipe), Outlet::new(fd))),
        }
    }

    fn flow(&mut self, channel: u32, flow: Flow) {
        match flow {
            Flow::Credit(pipe, bytes) => {
                if let Some(outlet) = self.outlets.get_mut(&(channel, pipe)) {
                    outlet.credit += bytes as usize;
                }
            }
            Flow::End(_) => {
                if let Some(inlet) = self.inlets.get_mut(&channel) {
                    inlet.waiting.extend(self.commands.get(&channel).and_then(Command::end_of_input).iter().flatten());
                    inlet.ended = true;
                    self.pump_inlet(channel);
                }
            }
            Flow::Refuse(pipe) => {
                if self.outlets.remove(&(channel, pipe)).is_some() {
                    self.outbox.send(channel, &ToHost::Flow(Flow::End(pipe)));
                }
            }
        }
    }

    fn hear_keeper(&mut self, channel: u32) {
        for change in self.commands.get_mut(&channel).map(Command::changes).unwrap_or_default() {
            self.apply(channel, change);
        }
    }

    fn apply(&mut self, channel: u32, change: Change) {
        match change {
            Change::Ended(ending) => {
                self.inlets.remove(&channel);
                let outlets = self.outlets.range_mut((channel, Pipe::Out)..=(channel, Pipe::Err));
                outlets.for_each(|(_, outlet)| outlet.command_ended());
                if self.memory_kills.explain(channel, &ending) {
                    self.outbox.send(channel, &ToHost::OutOfMemory);
                }
                if self.copies.are_unchanged() {
                    self.outbox.send(channel, &ToHost::CopyUnchanged);
                }
                self.outbox.send(channel, &ToHost::Ended(ending));
            }
            Change::Gone | Change::Abandoned => {
                if let Some(command) = self.commands.remove(&channel) {
                    self.activity.dismiss(command.keeper);
                }
                self.memory_kills.forget(channel);
                if let Change::Abandoned = change {
                    // Otherwise killing its keeper would let a command outlive its time-out.
                    let keepers: Vec<_> = self
                        .commands
                        .values()
                        .chain(self.shells.iter().map(|(_, shell)| &shell.process))
                        .map(|command| command.keeper)
                        .collect();
                    tree::kill_below(process::getpid(), &keepers);
                }
                self.activity.end(channel);
                self.outbox.send(channel, &ToHost::Gone);
            }
        }
    }

    fn pump_inlet(&mut self, channel: u32) {
        if self.inlets.get_mut(&channel).is_some_and(|inlet| inlet.pump(channel, &mut self.outbox) == Status::Closed) {
            self.inlets.remove(&channel);
        }
    }

    fn pump_outlet(&mut self, lane: (u32, Pipe)) {
        let Some(outlet) = self.outlets.get_mut(&lane).filter(|outlet| outlet.can_read(&self.outbox)) else { return };
        if outlet.pump(lane, &mut self.scratch, &mut self.outbox) == Status::Closed {
            self.outlets.remove(&lane);
        }
    }

    fn kill_everything(&mut self) {
        self.commands.values_mut().for_each(Command::kill);
        if process::getpid().is_init() {
            // To the kernel this means every other process.
            let _ = process::kill_process_group(process::Pid::INIT, process::Signal::KILL);
        } else {
            tree::kill_below(process::getpid(), &[]);
        }
    }
}
