//! Which `.env` files a session's own commands made. Those hold nothing that is secret from them.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use cofferdam_base::tasks::locked;
use cofferdam_os::stamp::{CLOCK_LAG, Stamp};

use super::git::Indexes;

/// Older commands are forgotten, and a file of theirs deep in the project is then covered.
const MAX_SPANS: usize = 1024;

#[derive(Debug, Default)]
pub struct Provenance {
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
    pub fn command_ran(&self, began: SystemTime) {
        let spans = &mut locked(&self.known).spans;
        if spans.len() == MAX_SPANS {
            spans.pop_front();
        }
        spans.push_back((began - CLOCK_LAG, SystemTime::now()));
    }

    pub fn made(&self, file: &Path, stamp: Stamp) {
        locked(&self.known).made.insert(file.to_owned(), stamp);
    }

    pub fn has_made(&self, file: &Path, workspace: &Path) -> bool {
        Stamp::of(file).is_some_and(|stamp| self.has_made_as(file, stamp, workspace))
    }

    fn has_made_as(&self, file: &Path, stamp: Stamp, workspace: &Path) -> bool {
        let known = locked(&self.known);
        let in_a_span = || known.spans.iter().any(|&(from, to)| (from..=to).contains(&stamp.changed()));
        let is_deep = file.parent() != Some(workspace) && file.starts_with(workspace);
        known.made.get(file) == Some(&stamp) || (is_deep && !known.covered.contains(file) && in_a_span())
    }

    pub fn keeps_readable(&self, file: &Path, (workspace, top): (&Path, &Path), indexes: &mut Indexes) -> bool {
        let Some(stamp) = Stamp::of(file) else { return false };
        let is_ours = self.has_made_as(file, stamp, workspace);
        if is_ours {
            self.made(file, stamp);
        }
        let readable = is_ours || indexes.hold(file, top);
        if !readable {
            locked(&self.known).covered.insert(file.to_owned());
        }
        readable
    }
}
