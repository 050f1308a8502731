//! Judging the tools of a Claude Code that was started in a subfolder.
//!
//! There it reads the project's local settings, but not the shared ones, which have the hook. So the local settings
//! get a hook that calls that one.

use std::path::Path;
use std::process::Command;

use cofferdam_base::error::{Error, Result};
use cofferdam_core::state::State;
use cofferdam_policy::settings::GlobalSandboxOptions;

use crate::Agent;
use crate::settings_files::SettingsFile;

const SUBCOMMAND: &str = " claude-subfolder ";

/// At the top, it ends without starting a program.
pub(crate) fn hook_line(state: &State, workspace: &Path) -> String {
    let quoted = |path: &Path| shell_words::quote(&path.to_string_lossy()).into_owned();
    let program = quoted(&state.root().join("bin/cofferdam"));
    let top = quoted(workspace);
    format!("[ \"$CLAUDE_PROJECT_DIR\" = {top} ] || {program}{SUBCOMMAND}-C {top} || exit 2")
}

pub(crate) fn is_hook_line(line: &str) -> bool {
    line.contains("cofferdam") && line.contains(SUBCOMMAND)
}

/// The process that `cofferdam claude-subfolder` is to become. None if the agent's own folder has the hook.
#[doc(hidden)]
pub fn claude_subfolder(options: &GlobalSandboxOptions) -> Result<Option<Command>> {
    let variable = Agent::Claude.project_variable();
    let top = options.workspace();
    let started_in = options.host.path(&variable).unwrap_or_else(|| top.to_owned());
    if hook_of(&started_in)?.is_some() {
        return Ok(None);
    }
    let Some(line) = hook_of(top)? else {
        let message = format!("{} lacks Cofferdam's hook", Agent::Claude.settings_file(top).display());
        return Err(Error::invalid(message, "run `cofferdam init claude` there, with --remove if you do not want it"));
    };
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &line]);
    // A worktree is a project of its own.
    if started_in.starts_with(top) && !started_in.join(".git").is_file() {
        command.env(variable, top);
    }
    Ok(Some(command))
}

fn hook_of(folder: &Path) -> Result<Option<String>> {
    let file = SettingsFile::read(Agent::Claude.settings_file(folder))?;
    Ok(file.and_then(|file| file.our_hook(Agent::Claude).map(str::to_owned)))
}
