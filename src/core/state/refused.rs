//! The hosts that a project's commands have lately been refused, for `cofferdam allow --refused`.

use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cofferdam_base::error::{Error, ErrorKind, Result};
use cofferdam_base::state::{Log, LogKind, Overflow, State, Subfolder};
use cofferdam_policy::settings::Domain;
use serde::{Deserialize, Serialize};

const MAX_AGE: Duration = Duration::from_secs(15 * 60);

static KIND: LogKind = LogKind {
    file_name: "refused",
    max_bytes: 128 << 10,
    overflow: Overflow::ForgetOldest,
    consequence: "`cofferdam allow --refused` may lack a host",
};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Refusal {
    /// Since 1970.
    pub(super) seconds: u64,
    /// What would allow the connection.
    pub(super) host: String,
}

#[derive(Clone)]
pub(crate) struct RefusedHosts(Log<Refusal>);

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs())
}

pub(super) fn log_in(project: Subfolder) -> Log<Refusal> {
    Log::new(project, &KIND)
}

impl RefusedHosts {
    pub(crate) fn of(state: &State, workspace: &Path) -> Self {
        Self(log_in(state.project(workspace)))
    }

    pub(crate) fn add(&self, host: &Domain) -> Result<()> {
        self.0.append(&[Refusal { seconds: seconds(SystemTime::now()), host: host.to_string() }])
    }

    /// The recently refused hosts, each once, in the order of their first refusal.
    pub(crate) fn recent(&self) -> Result<Vec<Domain>> {
        let contents = self.0.read()?;
        if contents.is_incomplete {
            let message = format_args!("{} was damaged, and has lost some hosts", self.0.path().display());
            return Err(Error::new(ErrorKind::Damaged, message).with_remedy("run this again to see the rest"));
        }
        let since = seconds(SystemTime::now() - MAX_AGE);
        let mut hosts = Vec::new();
        for refusal in contents.records {
            if refusal.seconds >= since
                && let Ok(host) = refusal.host.parse()
                && !hosts.contains(&host)
            {
                hosts.push(host);
            }
        }
        Ok(hosts)
    }

    pub(crate) fn clear(&self) -> Result<()> {
        self.0.take()?;
        Ok(())
    }
}
