//! Extra settings for a command that an agent's model wrote, and that the agent's hook routed to Cofferdam.

use std::path::PathBuf;

use cofferdam_os::os_path;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AgentCall {
    /// What the agent would have run first in each shell, to set variables.
    pub prelude: String,
    /// Where the agent looks for the folder that the command ended in.
    #[serde(with = "os_path")]
    pub folder_file: Option<PathBuf>,
    /// Whether the agent goes on without waiting for the command, as it does for a server.
    pub is_background: bool,
}
