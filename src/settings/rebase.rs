//! The same options for another project.

use std::path::PathBuf;

use super::GlobalSandboxOptions;

impl GlobalSandboxOptions {
    /// These options for the project at another absolute path. The paths in them do not move.
    pub fn with_workspace(self, workspace: impl Into<PathBuf>) -> Self {
        Self { workspace: workspace.into(), ..self }
    }
}
