//! Lists of hosts in the state folder: those that `cofferdam allow` gave a session or a project.

use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::files::{digest, read_limited, unless_out_of_reach};
use cofferdam_os::portable::OsStrExt;
use cofferdam_os::stamp::FileId;
use serde::{Deserialize, Serialize};

use super::{Domain, Host};

pub const FOLDER: &str = "allowed";
/// The name of a live session's list, in that session's folder.
pub const SESSION_FILE: &str = "allowed.json";
const VERSION: u32 = 1;
const MAX_HOSTS: usize = 4096;
const MAX_FILE_BYTES: u64 = 2 << 20;

#[derive(Serialize, Deserialize)]
struct HostList {
    version: u32,
    /// Only for people who open the file. The file's name is what ties it to a project.
    workspace: String,
    hosts: Vec<String>,
}

pub fn saved_file(host: &Host, workspace: &Path) -> PathBuf {
    host.state_folder().join(FOLDER).join(&digest([workspace.as_os_str().as_bytes()])[..32]).with_extension("json")
}

/// A marker file. It exists once a sandbox of the checkout at `top` could reach other machines, and so may have pushed.
pub fn network_marker_file(host: &Host, top: &Path) -> Result<PathBuf> {
    let identity = FileId::of(top).on("look at", top)?.map(|id| id.name()).unwrap_or_default();
    Ok(host.state_folder().join("networked-1").join(identity))
}

/// The hosts that `file` lists. A missing file lists none.
pub fn read(file: &Path) -> Result<Vec<Domain>> {
    let Some(bytes) = unless_out_of_reach(read_limited(file, MAX_FILE_BYTES)).on("read", file)? else {
        return Ok(Vec::new());
    };
    match serde_json::from_slice(&bytes) {
        Ok(HostList { version: VERSION, hosts, .. }) => {
            hosts.iter().map(|host| host.parse().map_err(|error: Error| error.at(file.display()))).collect()
        }
        Ok(_) => Err(Error::invalid("it is of a later version", "upgrade Cofferdam").at(file.display())),
        Err(error) => Err(Error::invalid(error, "remove that file, and allow its hosts again").at(file.display())),
    }
}

pub fn encode(workspace: &Path, hosts: &[Domain]) -> Result<Vec<u8>> {
    if hosts.len() > MAX_HOSTS {
        return Err(Error::invalid(format_args!("{MAX_HOSTS} hosts is the limit"), "allow *.DOMAIN in place of many"));
    }
    let list = HostList {
        version: VERSION,
        workspace: workspace.to_string_lossy().into_owned(),
        hosts: hosts.iter().map(Domain::to_string).collect(),
    };
    serde_json::to_vec_pretty(&list).on("list the hosts of", workspace)
}
