//! Calling an installed hook as its agent would.

use std::io::Write;
use std::path::Path;
use std::process::Stdio;

use cofferdam_base::error::{IoContext, Result};
use cofferdam_policy::settings::GlobalSandboxOptions;
use serde_json::{Value, json};

use crate::Agent;
use crate::claude::subfolder;
use crate::program::LOOKUP;
use crate::settings_files::{SettingsFile, claude_local_path, split_our_hook};

impl Agent {
    /// Whether the hook keeps the agent from reading `file` when that was started in a subfolder. None if the project
    /// has no hook as `init` writes it: any other line is the project's own code, and is not run.
    #[doc(hidden)]
    pub fn hook_refuses_read(self, options: &GlobalSandboxOptions, file: &Path) -> Result<Option<bool>> {
        let workspace = options.real_workspace()?;
        let settings = SettingsFile::read(self.settings_file(&workspace))?;
        let line = settings.as_ref().and_then(|settings| settings.our_hook(self));
        // Codex has no tool that reads files.
        let Some(line) = line.filter(|line| self != Self::Codex && self.is_as_installed(line)) else { return Ok(None) };
        let folder = workspace.join(format!(".{self}"));
        let mut command = options.host.helper(Path::new("/bin/sh"), Some(&workspace));
        if self == Self::Claude {
            let expected = subfolder::hook_line(&options.host.open_state()?, &workspace);
            let local = SettingsFile::read(claude_local_path(&workspace))?;
            if !local.iter().flat_map(|local| local.hooks(self)).any(|(_, hook)| hook["command"] == expected) {
                return Ok(Some(false));
            }
            command.args(["-c", &expected]).env(self.project_variable(), &folder);
        } else {
            command.args(["-c", line]).env(self.project_variable(), &workspace);
        }
        let call = json!({
            "session_id": "doctor",
            "cwd": folder.to_string_lossy(),
            "hook_event_name": self.event(),
            "tool_name": if self == Self::Claude { "Read" } else { "read_file" },
            "tool_input": { "file_path": file.to_string_lossy() },
        });
        let mut run = || {
            let mut hook = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
            if let Some(mut input) = hook.stdin.take() {
                // A hook that has failed reads nothing, and its status says so.
                let _ = input.write_all(call.to_string().as_bytes());
            }
            hook.wait_with_output()
        };
        let output = run().on("run the hook of", &workspace)?;
        let reply: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        Ok(Some(reply["decision"] == "deny" || reply["hookSpecificOutput"]["permissionDecision"] == "deny"))
    }

    fn is_as_installed(self, line: &str) -> bool {
        let Some((program, rest)) = split_our_hook(line, self) else { return false };
        program == LOOKUP && rest.replace(" --sandboxed-only", "").replace(" --auto-allow", "") == " || exit 2"
    }
}
