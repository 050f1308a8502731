//! Which `.env` files a session's own commands made. Those hold nothing that is secret from them.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use cofferdam_base::error::Result;
use cofferdam_base::state::random_id;
use cofferdam_base::tasks::locked;
use cofferdam_os::stamp::{CLOCK_LAG, FileStamp};

use super::command_times::{CommandTime, CommandTimes};
use super::git::Indexes;
use super::made_files::{self, MadeFiles};

const MAX_VOUCHING_COMMAND: Duration = Duration::from_secs(120);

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
    /// None until a command has run. Only the top folder is looked at after each; deeper files go by their time.
    commands: Option<OwnCommands>,
}

/// This session's part of the project's record of commands.
#[derive(Debug)]
struct OwnCommands {
    record: CommandTimes,
    session: String,
    /// None until the record is read, and again after each command.
    cached: Option<Vec<CommandTime>>,
}

impl OwnCommands {
    /// False if the record cannot be read, so that a file is then covered.
    fn was_one_running(&mut self, time: SystemTime) -> bool {
        if self.cached.is_none() {
            let Ok(mut commands) = self.record.read() else { return false };
            commands.retain(|command| command.session == self.session);
            self.cached = Some(commands);
        }
        self.cached.iter().flatten().any(|command| command.contains(time))
    }
}

impl Provenance {
    /// Adds a command of this session, which has just ended, to the project's `record`.
    pub fn command_ran(&self, record: CommandTimes, began: SystemTime) -> Result<()> {
        let mut history = locked(&self.history);
        let session = history.commands.take().map_or_else(random_id, |earlier| earlier.session);
        let added = record.add(&[CommandTime::until_now(&session, began - CLOCK_LAG)]);
        history.commands = Some(OwnCommands { record, session, cached: None });
        added
    }

    pub fn made(&self, file: &Path, stamp: FileStamp) {
        locked(&self.history).made.insert(file.to_owned(), stamp);
    }

    /// Adds to `list` what the command made that has just ended. In a longer one, the user may well have been at work.
    pub fn keep_made(&self, list: &MadeFiles, began: SystemTime) -> Result<()> {
        if began.elapsed().is_ok_and(|duration| duration > MAX_VOUCHING_COMMAND) {
            return Ok(());
        }
        let history = locked(&self.history);
        let made = history.made.iter().filter(|(_, stamp)| stamp.changed() + CLOCK_LAG >= began);
        list.add(made.map(|(file, stamp)| (file.as_path(), *stamp)))
    }

    /// Takes over those of `files` that a command of an earlier session made.
    pub(super) fn recall<'a>(&self, list: &MadeFiles, files: impl Iterator<Item = &'a Path>) {
        let mut entries = None;
        for file in files {
            if let Some(stamp) = FileStamp::of(file)
                && entries.get_or_insert_with(|| list.read()).contains(&made_files::entry(file, stamp))
            {
                self.made(file, stamp);
            }
        }
    }

    /// The evidence has ruled the session's commands out, whenever `file` was written.
    pub fn note_users(&self, file: &Path) {
        locked(&self.history).covered.insert(file.to_owned());
    }

    pub fn has_made(&self, file: &Path, workspace: &Path) -> bool {
        FileStamp::of(file).is_some_and(|stamp| self.has_made_as(file, stamp, workspace))
    }

    fn has_made_as(&self, file: &Path, stamp: FileStamp, workspace: &Path) -> bool {
        let mut history = locked(&self.history);
        if history.made.get(file) == Some(&stamp) {
            return true;
        }
        let is_deep = file.parent() != Some(workspace) && file.starts_with(workspace);
        if !is_deep || history.covered.contains(file) {
            return false;
        }
        history.commands.as_mut().is_some_and(|commands| commands.was_one_running(stamp.changed()))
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
