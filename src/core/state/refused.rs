//! The hosts that a project's commands have lately been refused, for `cofferdam allow --refused`.
//!
//! Each line of a project's file has the seconds since 1970, and what would allow the connection.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::{digest, read_limited, unless_absent};
use cofferdam_policy::settings::Domain;

use super::{State, private_folder};

const MAX_AGE: Duration = Duration::from_secs(15 * 60);
/// Past this, the list starts anew.
const MAX_FILE: u64 = 64 << 10;

#[derive(Clone)]
pub(crate) struct RefusedHosts(PathBuf);

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs())
}

impl RefusedHosts {
    pub(crate) fn of(state: &State, workspace: &Path) -> Self {
        Self(state.root().join("refused-1").join(&digest([workspace.as_os_str().as_encoded_bytes()])[..32]))
    }

    pub(crate) fn add(&self, host: &Domain) -> Result<()> {
        if let Some(parent) = self.0.parent() {
            private_folder(parent)?;
        }
        let append = || {
            let mut file = File::options().append(true).create(true).open(&self.0)?;
            if file.metadata()?.len() > MAX_FILE {
                File::create(&self.0)?;
            }
            file.write_all(format!("{} {host}\n", seconds(SystemTime::now())).as_bytes())
        };
        append().on("write", &self.0)
    }

    /// The recently refused hosts, each once, in the order of their first refusal.
    pub(crate) fn recent(&self) -> Result<Vec<Domain>> {
        let bytes = unless_absent(read_limited(&self.0, 2 * MAX_FILE)).on("read", &self.0)?.unwrap_or_default();
        let mut hosts = Vec::new();
        let since = seconds(SystemTime::now() - MAX_AGE);
        for (time, host) in String::from_utf8_lossy(&bytes).lines().filter_map(|line| line.split_once(' ')) {
            if let (Ok(time), Ok(host)) = (time.parse::<u64>(), host.parse())
                && time >= since
                && !hosts.contains(&host)
            {
                hosts.push(host);
            }
        }
        Ok(hosts)
    }

    pub(crate) fn clear(&self) -> Result<()> {
        unless_absent(std::fs::remove_file(&self.0)).on("remove", &self.0)?;
        Ok(())
    }
}
