//! How an agent's settings call `cofferdam`.

use std::path::Path;

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::unless_absent;
use cofferdam_core::state;
use cofferdam_os::names::{RealPath, SYSTEM};
use cofferdam_policy::settings::GlobalSandboxOptions;

/// A shell word for the program that is the same on every machine. The caller's `PATH` plays no part, since
/// it may lead into the project. The later folders serve team members who have not run `init`.
pub(crate) const LOOKUP: &str = "\"$(PATH=\"${XDG_STATE_HOME:-$HOME/.local/state}/cofferdam/bin:$HOME/.cargo/bin:\
    $HOME/.local/bin:/usr/local/bin:/opt/homebrew/bin:/usr/bin\" command -v cofferdam || echo /cofferdam-is-not-installed)\"";

/// Hooks, and the script that starts a whole agent, are lines for a POSIX shell that sees the host's paths.
pub(super) fn check_system() -> Result<()> {
    if SYSTEM.is_windows() {
        let remedy = "give the agent `cofferdam mcp serve` as an MCP server, or run both in WSL2";
        return Err(cofferdam_base::error::Error::unenforceable(
            "hooks and `cofferdam agent` do not work on Windows",
            remedy,
        ));
    }
    Ok(())
}

/// Puts `executable` where [`LOOKUP`] looks first: as a link, which follows upgrades, unless a sandbox could write it.
pub(super) fn register(options: &GlobalSandboxOptions, executable: &Path) -> Result<()> {
    let real = executable.real().on("look at", executable)?;
    let workspace = options.real_workspace()?;
    let is_exposed = (workspace.parent().is_some() && real.starts_with(workspace))
        || options.host.writable_places().hold(&real).on("look at", &real)?;
    let entry = options.host.open_state()?.folder("bin")?.join("cofferdam");
    if is_exposed {
        return state::write_atomically(&entry, &std::fs::read(&real).on("read", &real)?, 0o700);
    }
    if entry.real().is_ok_and(|known| known == real) {
        return Ok(());
    }
    unless_absent(std::fs::remove_file(&entry)).on("remove", &entry)?;
    cofferdam_os::portable::symlink(&real, &entry).on("create", &entry)
}
