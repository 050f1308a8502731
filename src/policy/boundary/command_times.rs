//! When a project's commands have run, and so which of its files and folders they may have made.

use std::io;
use std::time::{SystemTime, UNIX_EPOCH};

use cofferdam_base::error::Result;
use cofferdam_base::state::{Log, LogKind, Overflow, Subfolder};
use serde::{Deserialize, Serialize};

/// Holds at least the last 6,000 commands. What a forgotten one made is taken for the user's, and protected.
static KIND: LogKind = LogKind {
    file_name: "commands",
    max_bytes: 512 << 10,
    overflow: Overflow::ForgetOldest,
    consequence: "repositories and .env files that commands made may be taken for yours",
};

/// The time in which one command ran, in microseconds since 1970.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommandTime {
    /// Tells one session's commands from another's. Empty where that is not known.
    pub session: String,
    pub began: u64,
    pub ended: u64,
}

impl CommandTime {
    pub(super) fn until_now(session: &str, began: SystemTime) -> Self {
        Self { session: session.to_owned(), began: micros(began), ended: micros(SystemTime::now()) }
    }

    pub(super) fn contains(&self, time: SystemTime) -> bool {
        (self.began..=self.ended).contains(&micros(time))
    }
}

/// The times of the commands that could write, in all sessions of one checkout.
#[derive(Clone, Debug)]
pub struct CommandTimes(Log<CommandTime>);

impl CommandTimes {
    pub fn of(checkout: Subfolder) -> Self {
        Self(Log::new(checkout, &KIND))
    }

    pub fn add(&self, commands: &[CommandTime]) -> Result<()> {
        self.0.append(commands)
    }

    pub(super) fn read(&self) -> Result<Vec<CommandTime>> {
        match self.0.read() {
            Ok(contents) => Ok(contents.records),
            // Inside a sandbox the state folder is out of reach.
            Err(error) if error.os_error().is_some_and(|it| it.kind() == io::ErrorKind::PermissionDenied) => {
                Ok(Vec::new())
            }
            Err(error) => Err(error),
        }
    }
}

fn micros(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as u64)
}
