//! The part of the event loop that serves named shells.

use std::io;
use std::time::Instant;

use cofferdam_protocol::{InShell, Spawn, ToHost};
use rustix::process::Pid;

use super::Guest;
use crate::command::StateChange;
use crate::shell::{Event, Shell};

impl Guest {
    pub(super) fn start_in_shell(&mut self, channel: u32, spawn: &Spawn, order: &InShell) -> io::Result<()> {
        let index = match self.shells.iter().position(|(name, _)| *name == order.name) {
            Some(index) => index,
            None => {
                self.shells.push((order.name.clone(), Shell::start(spawn)?));
                self.shells.len() - 1
            }
        };
        self.shells[index].1.run(channel, spawn, order)
    }

    pub(super) fn handle_shell(&mut self, keeper: Pid) {
        let Some(index) = self.shells.iter().position(|(_, shell)| shell.process.keeper == keeper) else { return };
        let shell = &mut self.shells[index].1;
        let channel = shell.channel;
        let changes = shell.process.read_changes();
        // Any change in the state of the shell's own process means that it has ended.
        let has_ended = !changes.is_empty();
        if shell.next_kill().is_some_and(|due| due <= Instant::now()) {
            shell.kill();
        }
        let mut events = shell.read_events(&mut self.scratch);
        let was_running = shell.is_running(channel);
        if has_ended && let Some(started) = shell.started() {
            events.push(started);
        }
        for event in events {
            match event {
                Event::Started(ends) => self.announce(channel, ends),
                Event::Ended(ending, state) => {
                    self.outbox.send(channel, &ToHost::ShellState(state));
                    self.apply(channel, StateChange::Ended(ending));
                }
                Event::Gone(earlier) => self.apply(earlier, StateChange::Gone),
            }
        }
        if has_ended {
            let (process, earlier) = self.shells.remove(index).1.into_process();
            self.commands.insert(channel, process);
            for earlier_channel in earlier {
                self.apply(earlier_channel, StateChange::Gone);
            }
            for change in changes {
                // Between commands, the host has already been told of the last command's end.
                if was_running || !matches!(change, StateChange::Ended(_)) {
                    self.apply(channel, change);
                }
            }
        }
    }
}
