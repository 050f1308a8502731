//! The states of a sandbox's life, and when it passes from one to the next.
//!
//! ```text
//! Active ─► Draining ─► Ending ─► Parked ─► Closing
//! ```
//!
//! A sandbox only moves to the right, and may skip states. One command's own sandbox begins as `Ending`.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum State {
    /// Takes the session's commands. At most one sandbox is active.
    Active,
    /// Takes no new command, and lives on for as long as it has a process.
    Draining,
    /// Lives on for the commands that hold it, and then ends whatever they have left running.
    Ending,
    /// Has no process, and is kept because it has inner files that no other sandbox has yet.
    Parked,
    /// Whoever has put it in this state closes it.
    Closing,
}

/// What decides a sandbox's next state.
#[derive(Clone, Copy)]
pub(super) struct Conditions {
    pub(super) is_held: bool,
    pub(super) has_processes: bool,
    /// Whether some of the session's inner files would end with the sandbox.
    pub(super) keeps_files: bool,
}

impl State {
    /// None if the sandbox stays as it is.
    pub(super) fn next(self, conditions: Conditions) -> Option<Self> {
        let Conditions { is_held, has_processes, keeps_files } = conditions;
        match self {
            Self::Active | Self::Closing => None,
            _ if is_held => None,
            Self::Draining if has_processes => None,
            Self::Parked if keeps_files => None,
            Self::Draining | Self::Ending if keeps_files => Some(Self::Parked),
            Self::Draining | Self::Ending | Self::Parked => Some(Self::Closing),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::State::*;
    use super::*;

    const UNNEEDED: Conditions = Conditions { is_held: false, has_processes: false, keeps_files: false };

    fn next_states(conditions: Conditions) -> [Option<State>; 5] {
        [Active, Draining, Ending, Parked, Closing].map(|state| state.next(conditions))
    }

    #[test]
    fn a_sandbox_closes_once_and_only_when_nothing_needs_it() {
        assert_eq!(next_states(UNNEEDED), [None, Some(Closing), Some(Closing), Some(Closing), None]);
        assert_eq!(next_states(Conditions { is_held: true, ..UNNEEDED }), [None; 5]);
        let busy = Conditions { has_processes: true, ..UNNEEDED };
        assert_eq!(next_states(busy), [None, None, Some(Closing), Some(Closing), None]);
        let keeper = Conditions { keeps_files: true, ..UNNEEDED };
        assert_eq!(next_states(keeper), [None, Some(Parked), Some(Parked), None, None]);
    }
}
