//! How an agent's settings call `cofferdam`.

use std::path::Path;

use crate::error::{IoContext, Result};
use crate::files::unless_absent;
use crate::os::names::{RealPath, SYSTEM};
use crate::settings::GlobalSandboxOptions;
use crate::state::{self, State};

/// A shell word for the program that is the same on every machine. The caller's `PATH` plays no part, since
/// it may lead into the project. The later folders serve those of a team who have not run `init`.
const LOOKUP: &str = "\"$(PATH=\"${XDG_STATE_HOME:-$HOME/.local/state}/cofferdam/bin:$HOME/.cargo/bin:\
    $HOME/.local/bin:/usr/local/bin:/opt/homebrew/bin:/usr/bin\" command -v cofferdam || echo /cofferdam-is-not-installed)\"";

#[derive(Clone, Copy)]
pub(super) enum Program<'a> {
    /// By a name or path that the caller chose.
    Named(&'a str),
    /// Through [`LOOKUP`].
    LookedUp,
}

impl Program<'_> {
    pub(super) fn shell_word(self) -> String {
        match self {
            Self::Named(name) => shell_words::quote(name).into_owned(),
            Self::LookedUp => LOOKUP.to_owned(),
        }
    }

    /// The program, and what comes before its own arguments, where no shell reads them.
    pub(super) fn direct(self) -> (String, Vec<String>) {
        match self {
            Self::Named(name) => (name.to_owned(), Vec::new()),
            Self::LookedUp => {
                ("/bin/sh".into(), vec!["-c".into(), format!("exec {LOOKUP} \"$@\""), "cofferdam".into()])
            }
        }
    }
}

/// Hooks, and the script that starts a whole agent, are lines for a POSIX shell that sees the host's paths.
pub(super) fn check_system() -> Result<()> {
    if SYSTEM.is_windows() {
        let remedy = "give the agent `cofferdam mcp serve` as an MCP server, or run both in WSL2";
        return Err(crate::error::Error::unenforceable("hooks and `cofferdam agent` do not work on Windows", remedy));
    }
    Ok(())
}

/// Puts `executable` where [`LOOKUP`] looks first: as a link, which follows upgrades, unless a sandbox could write it.
pub(super) fn register(options: &GlobalSandboxOptions, executable: &Path) -> Result<()> {
    let real = executable.real().on("look at", executable)?;
    let is_exposed = real.starts_with(options.real_workspace()?)
        || options.host.writable_places().hold(&real).on("look at", &real)?;
    let entry = State::open(&options.host)?.folder("bin")?.join("cofferdam");
    if is_exposed {
        return state::write_atomically(&entry, &std::fs::read(&real).on("read", &real)?, 0o700);
    }
    if entry.real().is_ok_and(|known| known == real) {
        return Ok(());
    }
    unless_absent(std::fs::remove_file(&entry)).on("remove", &entry)?;
    crate::os::portable::symlink(&real, &entry).on("create", &entry)
}
