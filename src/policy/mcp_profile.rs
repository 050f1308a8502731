//! Confining an MCP server.

use cofferdam_base::error::Result;
use cofferdam_base::notice::Notice;

use crate::rules::allow_rules;
use crate::settings::{GlobalSandboxOptions, McpProfile};

impl McpProfile {
    /// Puts `options` under this profile, and returns what there is to say about the settings.
    ///
    /// The policy in `options` refines the profile. Settings files and variables choose the provider
    /// and limits, and can deny. What they grant is meant for a project's commands, and is left out.
    pub fn confine(self, options: GlobalSandboxOptions) -> Result<(GlobalSandboxOptions, Vec<Notice>)> {
        self.apply(options, allow_rules)
    }
}
