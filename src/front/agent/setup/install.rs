//! Adding Cofferdam to an agent's settings.

use std::path::Path;

use cofferdam_base::error::Result;
use cofferdam_core::project::settings_file;
use cofferdam_policy::boundary::git::Indexes;
use cofferdam_policy::settings::GlobalSandboxOptions;
use jsonc_parser::cst::{CstInputValue, CstObject};

use super::document::{
    ALLOWED_SHELL, Document, IGNORE_FILE, IGNORE_FILE_TEXT, IGNORE_LINES, object, read_text, text_at,
};
use crate::Agent;
use crate::claude::prefix;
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
        let auto_allows = prompts == Prompts::OnlyByRule;
        let mut flags = Vec::new();
        if self == Self::Qwen {
            flags.push("--sandboxed-only");
        }
        if auto_allows {
            flags.push("--auto-allow");
        }
        self.add_hook(&document, &flags)?;
        // Gemini CLI's hooks cannot skip its prompt, so its settings must allow the shell.
        if self == Self::Gemini && auto_allows {
            let allowed =
                document.section("tools")?.array_value_or_create("allowed").ok_or_else(|| document.malformed())?;
            if !allowed.elements().iter().any(|item| item.to_string().trim_matches('"') == ALLOWED_SHELL) {
                allowed.append(ALLOWED_SHELL.into());
            }
        }
        program::register(options, executable)?;
        let has_new_prefix = self == Self::Claude && add_prefix(options)?;
        Ok(document.save()? || has_new_prefix)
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
            let command = format!("{LOOKUP}{}", call(" || exit 2"));
            let hook = object([("type", "command".into()), ("command", command.into())]);
            let groups = document.section("hooks")?.array_value_or_create(self.event());
            let group = object([("matcher", ".*".into()), ("hooks", CstInputValue::Array(vec![hook]))]);
            groups.ok_or_else(|| document.malformed())?.append(group);
        }
        // Qwen Code's hooks cannot reroute a command, so it gets a sandboxed shell as a tool.
        if self == Self::Qwen {
            add_server(&document.section("mcpServers")?);
        }
        Ok(())
    }
}

/// Does nothing if the user has a prefix of their own, or if a team shares the file. The hook then rewrites each line.
fn add_prefix(options: &GlobalSandboxOptions) -> Result<bool> {
    let workspace = options.real_workspace()?;
    let host = &options.host;
    let files = settings_files::read_all(Agent::Claude, &workspace, host)?;
    let in_files = files.iter().filter_map(|file| file.value["env"][prefix::VARIABLE].as_str().map(str::to_owned));
    let has_own = in_files.chain(host.text(prefix::VARIABLE)).any(|it| !it.is_empty() && !prefix::is_ours(&it));
    let file = claude_local_path(&workspace);
    if has_own || Indexes::default().id_of(&file, Path::new("/")).is_some() {
        return Ok(false);
    }
    let document = Document::open(&file)?;
    let script = prefix::write(&host.open_state()?, &workspace)?.to_string_lossy().into_owned();
    let variables = document.section("env")?;
    match variables.get(prefix::VARIABLE) {
        Some(_) if text_at(&variables, prefix::VARIABLE).as_ref() == Some(&script) => {}
        Some(old) => old.set_value(script.into()),
        None => {
            variables.append(prefix::VARIABLE, script.into());
        }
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

fn add_server(servers: &CstObject) {
    if servers.get("cofferdam").is_some() {
        return;
    }
    let script = format!("exec {LOOKUP} \"$@\"");
    let arguments = ["-c", &script, "cofferdam", "mcp", "serve"].map(CstInputValue::from);
    servers
        .append("cofferdam", object([("command", "/bin/sh".into()), ("args", CstInputValue::Array(arguments.into()))]));
}
