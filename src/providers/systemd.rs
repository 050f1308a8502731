//! Asking systemd for a scope.

use std::path::{Path, PathBuf};
use std::process::Command;

use cofferdam_base::error::Result;
use cofferdam_policy::settings::Host;

pub(crate) fn is_running() -> bool {
    Path::new("/run/systemd/system").exists()
}

/// The start of a command that runs a program in a scope of its own. None without a manager for this user. This blocks.
pub fn scope(host: &Host, workspace: Option<&Path>) -> Result<Option<Command>> {
    // The caller may lack `XDG_RUNTIME_DIR`, as under cron or sudo, or have another user's.
    let runtime = PathBuf::from(format!("/run/user/{}", host.uid));
    if !is_running() || (host.uid != 0 && !runtime.join("systemd/private").exists()) {
        return Ok(None);
    }
    let Some(program) = host.program("systemd-run", workspace)? else { return Ok(None) };
    let mut command = host.helper(&program, workspace);
    if host.uid != 0 {
        command.env("XDG_RUNTIME_DIR", runtime).env_remove("DBUS_SESSION_BUS_ADDRESS");
    }
    let manager = if host.uid == 0 { "--system" } else { "--user" };
    command.args([manager, "--scope", "--quiet", "--collect", "--no-ask-password"]);
    Ok(Some(command))
}
