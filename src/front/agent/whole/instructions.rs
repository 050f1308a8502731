//! The user's own instructions, skills and commands for an agent, which it is shown read-only.

use std::path::{Path, PathBuf};

use cofferdam_base::error::Result;
use cofferdam_base::files::list;
use cofferdam_policy::boundary::path::resolve;
use cofferdam_policy::settings::Host;

use crate::{Agent, settings_files};

/// Each entry of a folder is a word of the command that starts the agent.
const MAX_ENTRIES: usize = 1000;

#[derive(Default)]
pub(super) struct Instructions {
    /// Real paths, for commands to read.
    pub(super) readable: Vec<PathBuf>,
    pub(super) links: Vec<Link>,
}

/// A link to make in the agent's home.
pub(super) struct Link {
    pub(super) name: PathBuf,
    pub(super) target: PathBuf,
}

/// In the user's folder for the agent. None of these holds a login or a setting.
fn names(agent: Agent) -> &'static [&'static str] {
    match agent {
        Agent::Claude => &["CLAUDE.md", "rules", "skills", "commands", "agents", "output-styles"],
        Agent::Codex => &["AGENTS.md", "AGENTS.override.md", "skills", "prompts"],
        Agent::Gemini => &["GEMINI.md", "skills", "commands", "agents"],
        Agent::Qwen => &["QWEN.md", "skills", "commands", "agents"],
    }
}

pub(super) fn of_user(agent: Agent, host: &Host) -> Result<Instructions> {
    let mut found = Instructions::default();
    let Some(folder) = settings_files::user_folder(agent, host) else { return Ok(found) };
    let in_home = Path::new(if agent == Agent::Gemini { ".gemini" } else { "" });
    for name in names(agent) {
        let Some(real) = found.add_readable(&folder.join(name), host)? else { continue };
        if !real.is_dir() {
            found.links.push(Link { name: in_home.join(name), target: real });
            continue;
        }
        // Each entry gets a link of its own, since agents add their own beside them.
        for (entry, kind) in list(&real)?.into_iter().take(MAX_ENTRIES) {
            if !is_hidden(&entry)
                && let Some(own_name) = entry.file_name()
                && (!kind.is_symlink() || is_instruction(&resolve(&entry)?.real)?)
                && let Some(target) = found.add_readable(&entry, host)?
            {
                found.links.push(Link { name: in_home.join(name).join(own_name), target });
            }
        }
    }
    Ok(found)
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// Whether `real` is a prompt, a skill or a folder of prompts. A link in a cloned collection could lead anywhere.
fn is_instruction(real: &Path) -> Result<bool> {
    let is_prompt = |file: &Path| file.extension().is_some_and(|it| it == "md") && file.is_file();
    if !real.is_dir() {
        return Ok(is_prompt(real)
            || (real.extension().is_some_and(|it| it == "toml")
                && real.parent().is_some_and(|it| it.ends_with("commands"))));
    }
    let entries = list(real)?;
    Ok(real.join("SKILL.md").is_file() || (!entries.is_empty() && entries.iter().all(|(entry, _)| is_prompt(entry))))
}

impl Instructions {
    /// The real path. None if nothing is there, or a sandbox could have chosen where a link on the way leads.
    fn add_readable(&mut self, path: &Path, host: &Host) -> Result<Option<PathBuf>> {
        let resolved = resolve(path)?;
        let is_suspect = |link: &PathBuf| !matches!(host.writable_places().could_have_changed(link), Ok(None));
        let is_too_wide = host.home().is_some_and(|home| home.starts_with(&resolved.real));
        if !resolved.real.exists() || is_too_wide || resolved.links.iter().any(is_suspect) {
            return Ok(None);
        }
        if !self.readable.iter().any(|known| resolved.real.starts_with(known)) {
            self.readable.push(resolved.real.clone());
        }
        Ok(Some(resolved.real))
    }
}
