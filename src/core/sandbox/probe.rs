//! Telling the journal what each of a sandbox's commands has been doing.

use std::sync::{Arc, Mutex};

use cofferdam_base::tasks::locked;
use cofferdam_protocol::CommandCounters;

use super::link::Link;
use crate::project::{Probe, ProtectionMonitor, Route, Sample};

/// How often to ask again while processes that were paused go back to sleep.
const SETTLING_ATTEMPTS: usize = 4;

pub(super) struct SandboxProbe {
    pub(super) link: Arc<Link>,
    pub(super) monitor: Arc<ProtectionMonitor>,
    /// If the sandbox has a copy of the project.
    pub(super) returns: Option<Arc<Returns>>,
}

impl Probe for SandboxProbe {
    fn sample(&self, with_ports: bool) -> Sample {
        let leftovers = self.link.leftover_channels();
        match &self.returns {
            Some(returns) => {
                let state = locked(&returns.0);
                let route = if state.is_writing { Route::Returning } else { Route::Returned(state.count) };
                Sample { commands: state.published.clone(), leftovers, route }
            }
            None => Sample { commands: self.link.count_each(with_ports), leftovers, route: Route::Mounted },
        }
    }

    fn git_requests(&self) -> u64 {
        self.monitor.git_requests()
    }
}

/// When a copy has brought changes back, and what its commands had done by then.
#[derive(Default)]
pub(super) struct Returns(Mutex<ReturnsState>);

#[derive(Default)]
struct ReturnsState {
    count: u64,
    is_writing: bool,
    /// As the guest gave them after the last synchronisation.
    settled: Vec<CommandCounters>,
    /// Here `ran` counts the times between two synchronisations in which a command ran. A pause wakes it too.
    counted: Vec<CommandCounters>,
    /// `counted`, as of the last time that the copy's changes were read.
    published: Vec<CommandCounters>,
}

impl Returns {
    /// This blocks.
    pub(super) fn before_synchronisation(&self, link: &Arc<Link>) {
        let mut commands = link.count_each(true);
        let state = &mut *locked(&self.0);
        for command in &mut commands {
            let ran_in = |all: &[CommandCounters]| all.iter().find(|it| it.channel == command.channel)?.ran;
            let has_run = command.ran.is_none() || command.ran != ran_in(&state.settled);
            command.ran = Some(ran_in(&state.counted).unwrap_or(0) + u64::from(has_run));
        }
        state.counted = commands;
    }

    /// Before the first write of a synchronisation on the host.
    pub(super) fn begin_writing(&self) {
        locked(&self.0).is_writing = true;
    }

    /// This blocks.
    pub(super) fn after_synchronisation(&self, link: &Arc<Link>, has_read_changes: bool) {
        let mut settled = link.count_each(false);
        for _ in 1..SETTLING_ATTEMPTS {
            if settled.iter().any(|command| command.ran.is_none()) {
                settled = link.count_each(false);
            }
        }
        let state = &mut *locked(&self.0);
        state.settled = settled;
        state.count += u64::from(std::mem::take(&mut state.is_writing));
        if has_read_changes {
            state.published = state.counted.clone();
        }
    }
}
