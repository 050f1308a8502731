//! Looking at the project around the commands of one sandbox, and acting on what is found.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use super::quarantine;
use super::watch::{Suspect, Watch};
use crate::boundary::{Boundary, Found, Provenance};
use crate::notice::{Notice, Observer};
use crate::state::State;
use crate::tasks::locked;

/// A sandbox that ends this soon after a command may have had that command's jobs at work to the last.
const AFTERMATH: Duration = Duration::from_secs(1);

pub(crate) struct Guard {
    boundary: Arc<Boundary>,
    provenance: Arc<Provenance>,
    state: State,
    seen: Mutex<Seen>,
    /// Those that a caller waits for, and so no jobs.
    pub(crate) commands: AtomicUsize,
    /// A path that calls for a new sandbox.
    pub(crate) outdated_by: OnceLock<PathBuf>,
}

struct Seen {
    watch: Watch,
    last_end: Option<Instant>,
}

impl Guard {
    pub(crate) fn new(boundary: Arc<Boundary>, found: Found, provenance: Arc<Provenance>, state: State) -> Self {
        let seen = Mutex::new(Seen { watch: Watch::new(&boundary, found), last_end: None });
        Self { boundary, provenance, state, seen, commands: 0.into(), outdated_by: OnceLock::new() }
    }

    pub(crate) fn before_command(&self, observer: &Observer) {
        let suspect = if self.commands.load(Ordering::SeqCst) > 0 { Suspect::Command } else { Suspect::Host };
        let mut seen = locked(&self.seen);
        if self.outdated_by.get().is_none() {
            self.look(&mut seen, suspect, observer);
        }
    }

    pub(crate) fn after_command(&self, began: SystemTime, observer: &Observer) {
        self.provenance.command_ran(began);
        let mut seen = locked(&self.seen);
        self.look(&mut seen, Suspect::Command, observer);
        seen.last_end = Some(Instant::now());
    }

    /// Once nothing in the sandbox can act any more. `ending` is when it began to end.
    pub(crate) fn after_jobs(&self, ending: Instant, observer: &Observer) {
        let mut seen = locked(&self.seen);
        let is_aftermath =
            self.outdated_by.get().is_none() && seen.last_end.is_some_and(|end| ending.duration_since(end) < AFTERMATH);
        self.look(&mut seen, if is_aftermath { Suspect::Command } else { Suspect::Host }, observer);
    }

    fn look(&self, seen: &mut Seen, suspect: Suspect, observer: &Observer) {
        let changes = seen.watch.look(suspect, &self.boundary.rules, &self.provenance);
        changes.intrusions.iter().for_each(|intrusion| observer(quarantine::hold_back(intrusion, &self.state)));
        for path in &changes.arrivals {
            observer(Notice::warning(format_args!(
                "{} appeared between commands, and is protected from now on",
                path.display()
            )));
        }
        if let Some(path) = changes.outdated_by {
            self.outdated_by.get_or_init(|| path);
        }
    }
}
