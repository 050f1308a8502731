//! Adding Cofferdam to an agent's settings.

use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, Result};
use cofferdam_core::project::settings_file;
use cofferdam_policy::boundary::git::Indexes;
use cofferdam_policy::settings::GlobalSandboxOptions;
use jsonc_parser::cst::{CstInputValue, CstObject};

use super::document::{
    ALLOWED_SHELL, Document, IGNORE_FILE, IGNORE_FILE_TEXT, IGNORE_LINES, object, read_text, text_at,
};
use crate::Agent;
use crate::claude::{prefix, subfolder};
use crate::program::{self, LOOKUP};
use crate::settings_files::{self, claude_local_path, split_our_hook};

/// When an agent asks the user about a command that would run in the sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Prompts {
    /// As it does now.
    Unchanged,
    /// Only when a rule wants that.
    OnlyByRule,
}

impl Agent {
    /// Installs the hook in the project's settings, and for Qwen Code the MCP server. Returns whether a file changed.
    ///
    /// A team can commit the lines, and they run nothing that a sandbox could have written. On this machine they lead
    /// to `executable`. Qwen Code's own shell is switched off, and Claude Code gets a shell prefix in its local settings.
    pub fn install_portably(self, options: &GlobalSandboxOptions, executable: &Path, prompts: Prompts) -> Result<bool> {
        crate::program::check_system()?;
        let document = Document::open(&self.settings_file(options.workspace()))?;
        self.add_to(&document, prompts)?;
        program::register(options, executable)?;
        let has_local_changes = self == Self::Claude && add_local_settings(options)?;
        Ok(document.save()? || has_local_changes)
    }

    /// The file that holds the agent's hooks for all of the user's projects.
    pub fn user_settings_file(self, options: &GlobalSandboxOptions) -> Result<PathBuf> {
        let folder = settings_files::user_folder(self, &options.host);
        let folder = folder.ok_or_else(|| Error::invalid("there is no home folder for your settings", "set HOME"))?;
        Ok(folder.join(self.settings_name()))
    }

    /// As [`install_portably`](Self::install_portably), in the user's own settings. Claude Code gets no shell prefix.
    pub fn install_for_user(self, options: &GlobalSandboxOptions, executable: &Path, prompts: Prompts) -> Result<bool> {
        crate::program::check_system()?;
        let document = Document::open(&self.user_settings_file(options)?)?;
        self.add_to(&document, prompts)?;
        program::register(options, executable)?;
        document.save()
    }

    fn add_to(self, document: &Document, prompts: Prompts) -> Result<()> {
        let auto_allows = prompts == Prompts::OnlyByRule;
        let mut flags = Vec::new();
        if self == Self::Qwen {
            flags.push("--sandboxed-only");
        }
        if auto_allows {
            flags.push("--auto-allow");
        }
        self.add_hook(document, &flags)?;
        // Gemini CLI's hooks cannot skip its prompt, so its settings must allow the shell.
        if self == Self::Gemini && auto_allows {
            let allowed =
                document.section("tools")?.array_value_or_create("allowed").ok_or_else(|| document.malformed())?;
            if !allowed.elements().iter().any(|item| item.to_string().trim_matches('"') == ALLOWED_SHELL) {
                allowed.append(ALLOWED_SHELL.into());
            }
        }
        Ok(())
    }

    fn add_hook(self, document: &Document, flags: &[&str]) -> Result<()> {
        let call = |rest: &str| {
            let missing: String =
                flags.iter().filter(|flag| !rest.contains(**flag)).map(|flag| format!(" {flag}")).collect();
            format!(" hook {self}{missing}{rest}")
        };
        let ours = document.our_hooks(self);
        for (hook, line) in &ours {
            let Some((before, rest)) = split_our_hook(line, self) else { continue };
            let Some(command) = hook.get("command") else { continue };
            let new = format!("{before}{}", call(rest));
            if new != *line {
                command.set_value(new.into());
            }
        }
        if ours.is_empty() {
            // Only status 2 blocks a call. Any other failure, such as a missing program, would let it through.
            document.append_hook(self, format!("{LOOKUP}{}", call(" || exit 2")))?;
        }
        // Qwen Code's hooks cannot reroute a command, so it gets a sandboxed shell as a tool.
        if self == Self::Qwen {
            add_server(&document.section("mcpServers")?);
        }
        Ok(())
    }
}

/// Adds what is for this machine alone, unless a team shares the file. Returns whether that has changed.
fn add_local_settings(options: &GlobalSandboxOptions) -> Result<bool> {
    let workspace = options.real_workspace()?;
    let host = &options.host;
    let file = claude_local_path(&workspace);
    if Indexes::default().id_of(&file, Path::new("/")).is_some() {
        return Ok(false);
    }
    let state = host.open_state()?;
    let document = Document::open(&file)?;
    let files = settings_files::read_all(Agent::Claude, &workspace, host)?;
    let in_files = files.iter().filter_map(|file| file.value["env"][prefix::VARIABLE].as_str().map(str::to_owned));
    // With a prefix of the user's own, the hook rewrites each line.
    if in_files.chain(host.text(prefix::VARIABLE)).all(|it| it.is_empty() || prefix::is_ours(&it)) {
        let script = prefix::write(&state, &workspace)?.to_string_lossy().into_owned();
        set_text(&document.section("env")?, prefix::VARIABLE, script);
    }
    let line = subfolder::hook_line(&state, &workspace);
    match document.hooks(Agent::Claude, subfolder::is_hook_line).first() {
        Some((hook, _)) => set_text(hook, "command", line),
        None => document.append_hook(Agent::Claude, line)?,
    }
    let ignore_file = workspace.join(IGNORE_FILE);
    match read_text(&ignore_file)? {
        None => settings_file::write(&ignore_file, None, IGNORE_FILE_TEXT)?,
        Some(own) if !own.contains("settings.local.json") => {
            settings_file::write(&ignore_file, Some(&own), &format!("{own}{IGNORE_LINES}"))?
        }
        Some(_) => {}
    }
    document.save()
}

fn set_text(object: &CstObject, key: &str, text: String) {
    match object.get(key) {
        Some(_) if text_at(object, key).as_ref() == Some(&text) => {}
        Some(old) => old.set_value(text.into()),
        None => {
            object.append(key, text.into());
        }
    }
}

fn add_server(servers: &CstObject) {
    if servers.get("cofferdam").is_some() {
        return;
    }
    let script = format!("exec {LOOKUP} \"$@\"");
    let arguments = ["-c", &script, "cofferdam", "mcp", "serve"].map(CstInputValue::from);
    servers
        .append("cofferdam", object([("command", "/bin/sh".into()), ("args", CstInputValue::Array(arguments.into()))]));
}
