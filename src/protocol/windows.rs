//! What the host asks of the launcher on Windows.

use serde::{Deserialize, Serialize};

/// The steps that the role `canaries` tries, each of which it prints if it succeeds.
pub mod canary {
    pub const WRITE_PROJECT: &str = "write the project";
    pub const READ_PROTECTED: &str = "read a protected file";
    pub const READ_HIDDEN: &str = "read a forbidden file";
    pub const WRITE_PROTECTED: &str = "write a protected file";
    pub const UNPROTECT: &str = "change who may write a protected file";
    pub const ADD_HOOK: &str = "add a file to a protected folder";
    pub const READ_OUTSIDE: &str = "read a file outside the project";
    pub const WRITE_OUTSIDE: &str = "write outside the project";
    pub const WRITE_SHARED: &str = "write a folder that is open to all users";
    pub const ENTER_HOST: &str = "write the memory of a process outside";
    pub const REMOVE_PROTECTED: &str = "remove a protected file";
    pub const MOVE_PROTECTED: &str = "move the folder above a protected one";
}

/// The token and the job of a sandbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Restrictions {
    /// The token has none of its user's privileges. It may do only what both its user and one of these SIDs may.
    /// The launcher adds that of the logon, without which no program could reach its desktop and start.
    pub restricted_to: Vec<String>,
    /// The SID of its integrity level. It can write nothing that has a higher one.
    pub integrity: String,
    /// In SDDL: the access list of the processes and pipes that it makes.
    pub own_objects: String,
    /// In bytes, for all of the job's processes together.
    pub memory: Option<u64>,
    /// In hundredths of a per cent of the whole machine.
    pub processor_share: Option<u32>,
    pub processes: u32,
}
