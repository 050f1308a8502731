//! The part of the event loop that serves named shells.

use std::io;
use std::time::Instant;

use cofferdam_protocol::{InShell, Spawn, ToHost};
use rustix::process::Pid;

use super::Guest;
use crate::command::Change;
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

    pub(super) fn attend_shell(&mut self, keeper: Pid) {
        let Some(index) = self.shells.iter().position(|(_, shell)| shell.process.keeper == keeper) else { return };
        let shell = &mut self.shells[index].1;
        let (channel, changes) = (shell.channel, shell.process.changes());
        if shell.deadline().is_some_and(|due| due <= Instant::now()) {
            shell.kill();
        }
        let mut events = shell.hear(&mut self.scratch);
        let was_running = shell.is_running(channel);
        events.extend((!changes.is_empty()).then(|| shell.started()).flatten());
        for event in events {
            match event {
                Event::Started(ends) => self.announce(channel, ends),
                Event::Ended(ending, state) => {
                    self.outbox.send(channel, &ToHost::ShellState(state));
                    self.apply(channel, Change::Ended(ending));
                }
                Event::Gone(earlier) => self.apply(earlier, Change::Gone),
            }
        }
        if !changes.is_empty() {
            let (process, earlier) = self.shells.remove(index).1.into_process();
            self.commands.insert(channel, process);
            earlier.into_iter().for_each(|earlier| self.apply(earlier, Change::Gone));
            let is_news = |change: &Change| was_running || !matches!(change, Change::Ended(_));
            changes.into_iter().filter(is_news).for_each(|change| self.apply(channel, change));
        }
    }
}
