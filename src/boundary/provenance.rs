//! Which `.env` files a session's own commands made. Those hold nothing that is secret from them.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use super::git::Indexes;
use crate::os::stamp::Stamp;
use crate::tasks::locked;

/// Older commands are forgotten, and a file of theirs deep in the project is then covered.
const MAX_SPANS: usize = 1024;
/// Files are stamped from a clock that lags by up to one scheduler tick.
pub(crate) const CLOCK_LAG: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(crate) struct Provenance {
    pub(crate) session_start: SystemTime,
    known: Mutex<Known>,
}

#[derive(Debug, Default)]
struct Known {
    /// As they were when a command ended.
    made: HashMap<PathBuf, Stamp>,
    /// Once covered, only the host can have changed them.
    covered: HashSet<PathBuf>,
    /// When commands ran. Only the top folder is looked at after each; deeper files go by their time.
    spans: VecDeque<(SystemTime, SystemTime)>,
}

impl Provenance {
    pub(crate) fn new() -> Self {
        Self { session_start: SystemTime::now(), known: Mutex::default() }
    }

    pub(crate) fn command_ran(&self, began: SystemTime) {
        let spans = &mut locked(&self.known).spans;
        if spans.len() == MAX_SPANS {
            spans.pop_front();
        }
        spans.push_back((began - CLOCK_LAG, SystemTime::now()));
    }

    pub(crate) fn made(&self, file: &Path, stamp: Stamp) {
        locked(&self.known).made.insert(file.to_owned(), stamp);
    }

    pub(crate) fn keeps_readable(&self, file: &Path, workspace: &Path, indexes: &mut Indexes) -> bool {
        let Some(stamp) = Stamp::of(file) else { return false };
        let is_ours = {
            let known = locked(&self.known);
            let in_a_span = || known.spans.iter().any(|&(from, to)| (from..=to).contains(&stamp.changed()));
            let is_deep = file.parent() != Some(workspace);
            known.made.get(file) == Some(&stamp) || (is_deep && !known.covered.contains(file) && in_a_span())
        };
        if is_ours {
            self.made(file, stamp);
        }
        let readable = is_ours || indexes.hold(file, workspace);
        if !readable {
            locked(&self.known).covered.insert(file.to_owned());
        }
        readable
    }
}
