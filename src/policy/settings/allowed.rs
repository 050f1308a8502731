//! Lists of hosts in the state folder: those that `cofferdam allow` gave a session or a project.

use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, ErrorKind, IoContext, Result};
use cofferdam_base::files::{read_limited, unless_absent, unless_out_of_reach};
use cofferdam_base::state::{Subfolder, project_key, write_atomically};
use serde::{Deserialize, Serialize};

use super::repository::main_place;
use super::{Domain, Host, Origin, Sourced};

/// Where b118762 kept the saved hosts of all projects.
pub const RELEASED_FOLDER: &str = "allowed";
/// The name of a list, in a project's folder or a live session's.
pub const FILE_NAME: &str = "allowed.json";
const VERSION: u32 = 1;
const MAX_HOSTS: usize = 4096;
const MAX_FILE_BYTES: u64 = 2 << 20;

#[derive(Default, Serialize, Deserialize)]
struct HostList {
    version: u32,
    /// Only for people who open the file. The file's place is what ties it to a project.
    workspace: String,
    hosts: Vec<String>,
}

pub fn saved_file(project: &Subfolder) -> PathBuf {
    project.path().join(FILE_NAME)
}

/// The repository's list, and then any that a worktree had for itself.
pub fn saved_files(host: &Host, workspace: &Path) -> Vec<PathBuf> {
    let mut files = [&main_place(workspace), workspace].map(|place| saved_file(&host.project_state(place))).to_vec();
    files.dedup();
    files
}

/// The project's saved hosts, whether or not they have been migrated.
pub(super) fn saved(host: &Host, workspace: &Path) -> Result<Vec<Sourced<Domain>>> {
    let released = host.state_folder().join(RELEASED_FOLDER).join(project_key(workspace)).with_extension("json");
    let mut saved: Vec<Sourced<Domain>> = Vec::new();
    // In this order, a migration at the same moment cannot hide them.
    for file in [released].into_iter().chain(saved_files(host, workspace)) {
        for value in read(&file)? {
            saved.push(Sourced { value, origin: Origin::File(file.clone()) });
        }
    }
    Ok(saved)
}

/// The hosts that `file` lists. A missing file lists none. A damaged one is an error once, and is then set aside.
pub fn read(file: &Path) -> Result<Vec<Domain>> {
    let list = read_list(file)?;
    list.hosts.iter().map(|host| host.parse().map_err(|error| set_aside(file, error))).collect()
}

fn read_list(file: &Path) -> Result<HostList> {
    let Some(bytes) = unless_out_of_reach(read_limited(file, MAX_FILE_BYTES)).on("read", file)? else {
        return Ok(HostList::default());
    };
    match serde_json::from_slice::<HostList>(&bytes) {
        Ok(list) if list.version == VERSION => Ok(list),
        Ok(_) => Err(Error::invalid("it is of a later version", "upgrade Cofferdam").at(file.display())),
        Err(error) => Err(set_aside(file, error)),
    }
}

fn set_aside(file: &Path, fault: impl std::fmt::Display) -> Error {
    let aside = file.with_added_extension("damaged");
    if let Err(error) = unless_absent(std::fs::rename(file, &aside)).on("set aside the damaged", file) {
        return error;
    }
    let message = format_args!("the list of allowed hosts is damaged ({fault}), and is now {}", aside.display());
    Error::new(ErrorKind::Damaged, message).with_remedy("run this again, and allow its hosts again")
}

pub fn write(file: &Path, workspace: &Path, hosts: &[Domain]) -> Result<()> {
    if hosts.len() > MAX_HOSTS {
        return Err(Error::invalid(format_args!("{MAX_HOSTS} hosts is the limit"), "allow *.DOMAIN in place of many"));
    }
    let list = HostList {
        version: VERSION,
        workspace: workspace.to_string_lossy().into_owned(),
        hosts: hosts.iter().map(Domain::to_string).collect(),
    };
    write_list(file, &list)
}

/// Adds the hosts of the list `other` to the list `file`.
pub fn merge_into(file: &Path, other: &Path) -> Result<()> {
    let mut merged = read_list(other)?;
    if merged.hosts.is_empty() {
        return Ok(());
    }
    for host in read_list(file)?.hosts {
        if !merged.hosts.contains(&host) {
            merged.hosts.push(host);
        }
    }
    write_list(file, &merged)
}

fn write_list(file: &Path, list: &HostList) -> Result<()> {
    write_atomically(file, &serde_json::to_vec_pretty(list).on("write", file)?, 0o600)
}
