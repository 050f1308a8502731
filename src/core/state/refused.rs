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

const LATELY: Duration = Duration::from_secs(15 * 60);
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
        self.0.parent().map_or(Ok(()), private_folder)?;
        let append = || {
            let mut file = File::options().append(true).create(true).open(&self.0)?;
            if file.metadata()?.len() > MAX_FILE {
                File::create(&self.0)?;
            }
            file.write_all(format!("{} {host}\n", seconds(SystemTime::now())).as_bytes())
        };
        append().on("write", &self.0)
    }

    /// Each once, the first to be refused first.
    pub(crate) fn lately(&self) -> Result<Vec<Domain>> {
        let bytes = unless_absent(read_limited(&self.0, 2 * MAX_FILE)).on("read", &self.0)?.unwrap_or_default();
        let (mut hosts, since) = (Vec::new(), seconds(SystemTime::now() - LATELY));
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
        unless_absent(std::fs::remove_file(&self.0)).map(drop).on("remove", &self.0)
    }
}
