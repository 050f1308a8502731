//! What the host asks of the launcher on Windows.

use serde::{Deserialize, Serialize};

/// The steps that the role `canaries` tries, each of which it prints if it succeeds.
pub(crate) mod canary {
    pub(crate) const WRITE_PROJECT: &str = "write the project";
    pub(crate) const READ_PROTECTED: &str = "read a protected file";
    pub(crate) const READ_HIDDEN: &str = "read a forbidden file";
    pub(crate) const WRITE_PROTECTED: &str = "write a protected file";
    pub(crate) const UNPROTECT: &str = "change who may write a protected file";
    pub(crate) const ADD_HOOK: &str = "add a file to a protected folder";
    pub(crate) const READ_OUTSIDE: &str = "read a file outside the project";
    pub(crate) const WRITE_OUTSIDE: &str = "write outside the project";
    pub(crate) const WRITE_SHARED: &str = "write a folder that is open to all users";
    pub(crate) const ENTER_HOST: &str = "write the memory of a process outside";
    pub(crate) const REMOVE_PROTECTED: &str = "remove a protected file";
    pub(crate) const MOVE_PROTECTED: &str = "move the folder above a protected one";
}

/// The token and the job of a sandbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Restraints {
    /// The token has none of its user's privileges. It may do only what both its user and one of these SIDs may.
    /// The launcher adds that of the logon, without which no program could reach its desktop and start.
    pub(crate) restricted_to: Vec<String>,
    /// The SID of its integrity level. It can write nothing that has a higher one.
    pub(crate) integrity: String,
    /// In SDDL: the access list of the processes and pipes that it makes.
    pub(crate) own_objects: String,
    /// In bytes, for all of the job's processes together.
    pub(crate) memory: Option<u64>,
    /// In hundredths of a per cent of the whole machine.
    pub(crate) processor_share: Option<u32>,
    pub(crate) processes: u32,
}
