//! What the hook leaves for the shell prefix, which hears only of a command's text.

use std::path::{Path, PathBuf};
use std::time::Duration;

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::files::{digest, list, look_at, read_limited, unless_absent};
use cofferdam_core::state::{self, State};
use serde::{Deserialize, Serialize};

const FOLDER: &str = "agents";
const VERSION: u32 = 1;
const MAX_FILE: u64 = 4 << 20;
/// Since the session's last call.
const KEPT_FOR: Duration = Duration::from_secs(14 * 24 * 60 * 60);

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    /// The words that run a command in the agent's session.
    exec: Vec<String>,
}

/// The file of one session. Empty ones beside it are marks, as for the lines about which the user is being asked.
pub(crate) struct Note(PathBuf);

impl Note {
    pub(crate) fn of(state: &State, session: &str) -> Result<Self> {
        Ok(Self(state.folder(FOLDER)?.join(session)))
    }

    pub(crate) fn write(&self, exec: &[String]) -> Result<()> {
        let bytes = serde_json::to_vec(&Stored { version: VERSION, exec: exec.to_vec() }).on("write", &self.0)?;
        if !self.0.exists() {
            self.0.parent().map_or(Ok(()), remove_old)?;
        }
        state::write_atomically(&self.0, &bytes, 0o600)
    }

    /// From now on the agent may have loaded a skill that a command wrote, even if that is gone again.
    pub(crate) fn mark_writable_skills(&self) -> Result<()> {
        state::touch(&self.0.with_added_extension("skills"))
    }

    pub(super) fn has_writable_skills(&self) -> Result<bool> {
        Ok(look_at(&self.0.with_added_extension("skills"))?.is_some())
    }

    /// None before the hook's first call.
    pub(super) fn exec(&self) -> Result<Option<Vec<String>>> {
        let Some(bytes) = unless_absent(read_limited(&self.0, MAX_FILE)).on("read", &self.0)? else { return Ok(None) };
        match serde_json::from_slice(&bytes) {
            Ok(Stored { version: VERSION, exec }) => Ok(Some(exec)),
            Ok(_) | Err(_) => {
                Err(Error::invalid("it is of another version", "run the command again").at(self.0.display()))
            }
        }
    }

    fn approval(&self, line: &str) -> PathBuf {
        self.0.with_added_extension(&digest([line])[..32])
    }

    pub(crate) fn approve(&self, line: &str) -> Result<()> {
        state::touch(&self.approval(line))
    }

    pub(super) fn take_approval(&self, line: &str) -> Result<bool> {
        let file = self.approval(line);
        Ok(unless_absent(std::fs::remove_file(&file)).on("remove", &file)?.is_some())
    }
}

/// Why a skill could run a command's code on the host, if it could. There is no note without the prefix.
pub(crate) fn skills_risk(note: Option<&Note>) -> Result<Option<&'static str>> {
    Ok(match note {
        None => {
            Some("A skill's commands run outside the sandbox until `cofferdam init claude` has run on this machine")
        }
        Some(note) if note.has_writable_skills()? => Some(
            "Commands can write the skills in this project's subfolders, and a skill's hooks run outside the sandbox",
        ),
        Some(_) => None,
    })
}

fn remove_old(folder: &Path) -> Result<()> {
    for (file, _) in list(folder)? {
        let note = file.with_extension("");
        let changed = unless_absent(note.metadata().and_then(|found| found.modified())).on("look at", &note)?;
        if changed.is_none_or(|time| time.elapsed().is_ok_and(|age| age > KEPT_FOR)) {
            unless_absent(std::fs::remove_file(&file)).on("remove", &file)?;
        }
    }
    Ok(())
}
