//! Which `.env` files a session's own commands made. Those hold nothing that is secret from them.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use cofferdam_base::tasks::locked;
use cofferdam_os::stamp::{CLOCK_LAG, FileStamp};

use super::git::Indexes;

/// Older commands are forgotten, and a file of theirs deep in the project is then covered.
const MAX_COMMANDS: usize = 1024;

#[derive(Debug, Default)]
pub struct Provenance {
    history: Mutex<History>,
}

#[derive(Debug, Default)]
struct History {
    /// The files that commands made, each as it was when its command ended.
    made: HashMap<PathBuf, FileStamp>,
    /// The files that have been covered. From then on, only the host can have changed them.
    covered: HashSet<PathBuf>,
    /// When commands ran. Only the top folder is looked at after each; deeper files go by their time.
    run_times: VecDeque<(SystemTime, SystemTime)>,
}

impl Provenance {
    pub fn command_ran(&self, began: SystemTime) {
        let run_times = &mut locked(&self.history).run_times;
        if run_times.len() == MAX_COMMANDS {
            run_times.pop_front();
        }
        run_times.push_back((began - CLOCK_LAG, SystemTime::now()));
    }

    pub fn made(&self, file: &Path, stamp: FileStamp) {
        locked(&self.history).made.insert(file.to_owned(), stamp);
    }

    pub fn has_made(&self, file: &Path, workspace: &Path) -> bool {
        FileStamp::of(file).is_some_and(|stamp| self.has_made_as(file, stamp, workspace))
    }

    fn has_made_as(&self, file: &Path, stamp: FileStamp, workspace: &Path) -> bool {
        let history = locked(&self.history);
        let changed_during_a_command =
            || history.run_times.iter().any(|&(from, to)| (from..=to).contains(&stamp.changed()));
        let is_deep = file.parent() != Some(workspace) && file.starts_with(workspace);
        history.made.get(file) == Some(&stamp)
            || (is_deep && !history.covered.contains(file) && changed_during_a_command())
    }

    /// Whether commands may read the `.env` file `file`: they made it, or git's index has its content. `project` is
    /// the workspace, and the top of the checkout around it.
    pub fn keeps_readable(&self, file: &Path, workspace: &Path, top: &Path, indexes: &mut Indexes) -> bool {
        let Some(stamp) = FileStamp::of(file) else { return false };
        let is_ours = self.has_made_as(file, stamp, workspace);
        if is_ours {
            self.made(file, stamp);
        }
        let readable = is_ours || indexes.hold(file, top);
        if !readable {
            locked(&self.history).covered.insert(file.to_owned());
        }
        readable
    }
}
