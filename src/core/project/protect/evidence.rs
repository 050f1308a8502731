//! What a sandbox can have done between two checks of the project.

use std::time::SystemTime;

use cofferdam_os::disks::WriteCounting;
use cofferdam_os::stamp::CLOCK_LAG;
use cofferdam_protocol::Counters;

/// What a sandbox can tell of its processes.
pub(crate) trait Processes: Send + Sync {
    fn census(&self) -> Census;
    /// Asks the guest, and waits. None if it cannot say.
    fn counters(&self) -> Option<Counters>;
    /// Ends them all, with the sandbox.
    fn end_all(&self, why: &str);
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Census {
    /// How many commands and jobs it has been given.
    pub(crate) started: u64,
    /// How many of those a caller waited for.
    pub(crate) commands: u64,
    pub(crate) has_processes: bool,
    /// Whether a caller is waiting for one now.
    pub(crate) has_command: bool,
}

/// The sandbox's processes just before a check. The next check compares them with that.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub(super) census: Census,
    pub(super) counters: Option<Counters>,
    pub(super) time: SystemTime,
}

/// What can have run in the sandbox since the last check.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Suspicion {
    /// No process ran.
    Nobody,
    /// Only jobs ran, and none put data in a file since then. They can still have moved or linked one.
    NoWritesSince(SystemTime),
    /// A command ran, and filled no new file since then. It can have done anything else.
    NoNewFilesSince(SystemTime),
    /// Jobs ran.
    Jobs,
    /// A command ran.
    Command,
    /// Something may have run until the sandbox ended.
    Until(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Ending {
    pub(super) time: SystemTime,
    /// From and to when, before that, no process ran.
    pub(super) pause: Option<(SystemTime, SystemTime)>,
}

impl Ending {
    /// Whether a process of the sandbox can have given a file this time.
    pub(super) fn could_stamp(self, time: SystemTime) -> bool {
        let is_in_the_pause = self.pause.is_some_and(|(from, to)| from + CLOCK_LAG < time && time + CLOCK_LAG < to);
        time <= self.time && !is_in_the_pause
    }
}

impl Sample {
    pub(super) fn idle() -> Self {
        Self { census: Census::default(), counters: None, time: SystemTime::now() }
    }

    /// A sample from which the next check blames a command, even if the sandbox is idle by then.
    pub(super) fn blaming_a_command(self) -> Self {
        let census = Census { has_command: true, has_processes: true, ..self.census };
        Self { census, counters: None, time: self.time }
    }

    pub(super) fn may_have_run(&self, now: Census) -> bool {
        self.census.has_processes || now.started != self.census.started
    }

    /// `now` and `counters` must be from after the project was read.
    pub(super) fn suspicion(
        &self,
        now: Census,
        counters: impl FnOnce() -> Option<Counters>,
        counting: WriteCounting,
    ) -> Suspicion {
        if !self.may_have_run(now) {
            return Suspicion::Nobody;
        }
        let had_command = self.census.has_command || now.commands != self.census.commands;
        let in_doubt = if had_command { Suspicion::Command } else { Suspicion::Jobs };
        let before = match self.counters {
            Some(before) if now.started == self.census.started => before,
            Some(_) | None => return in_doubt,
        };
        match counters() {
            Some(after) if after.ran.is_some() && after.ran == before.ran => Suspicion::Nobody,
            Some(after) if after.wrote != before.wrote => in_doubt,
            Some(_) if !had_command && counting != WriteCounting::None => Suspicion::NoWritesSince(self.time),
            // A command's everyday `cp` makes a clone where it can.
            Some(_) if counting == WriteCounting::All => Suspicion::NoNewFilesSince(self.time),
            Some(_) | None => in_doubt,
        }
    }
}

impl Suspicion {
    /// What is left if the count of writes proves nothing.
    pub(super) fn without_counted_writes(self) -> Self {
        match self {
            Self::NoWritesSince(_) => Self::Jobs,
            Self::NoNewFilesSince(_) => Self::Command,
            other => other,
        }
    }

    /// Whether the sandbox can have written anything at all.
    pub(super) fn allows_writing(self) -> bool {
        !matches!(self, Self::Nobody | Self::NoWritesSince(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_ran_is_suspected() {
        let job = Census { started: 1, commands: 0, has_processes: true, has_command: false };
        let command = Census { commands: 1, has_command: true, ..job };
        let counted = |ran, wrote| Some(Counters { ran, wrote });
        let time = SystemTime::now();
        let (all, some, none) = (WriteCounting::All, WriteCounting::AllButClones, WriteCounting::None);
        for (before, now, after, counting, expected) in [
            (Census::default(), Census::default(), None, all, Suspicion::Nobody),
            (Census::default(), command, counted(Some(1), 1), all, Suspicion::Command),
            (command, command, counted(Some(1), 1), all, Suspicion::Nobody),
            (command, command, counted(Some(2), 1), all, Suspicion::NoNewFilesSince(time)),
            (command, command, counted(Some(2), 1), some, Suspicion::Command),
            (command, command, counted(Some(2), 2), all, Suspicion::Command),
            (job, job, counted(None, 1), some, Suspicion::NoWritesSince(time)),
            (job, job, counted(None, 1), none, Suspicion::Jobs),
            (job, job, counted(Some(2), 2), all, Suspicion::Jobs),
            (job, job, None, all, Suspicion::Jobs),
        ] {
            let sample = Sample { census: before, counters: counted(Some(1), 1), time };
            assert_eq!(sample.suspicion(now, || after, counting), expected);
        }
    }
}
