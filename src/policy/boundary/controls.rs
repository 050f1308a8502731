//! Besides git's, the files that decide what the host runs next, or what the next sandbox gets.

use std::path::{Path, PathBuf};

use cofferdam_base::error::Result;
use cofferdam_base::files::{decode_text, list, look_at};
use cofferdam_os::names::{RealPath, SYSTEM};
use serde_json::Value;

use super::rules::{Effect, Exposure, Rule};
use super::survey::is_env_file;
use super::{Draft, leads, path};
use crate::settings::tree::JSON_SYNTAX;

/// Each names commands that an agent runs: hooks, servers or plugins.
const AGENTS: &[&str] = &[
    ".aider.conf.yml",
    ".amazonq",
    ".amp",
    ".agents/plugins",
    ".claude",
    ".clinerules/hooks",
    ".codex",
    ".cofferdam",
    ".continue",
    ".crush.json",
    ".crushrc",
    ".cursor",
    ".devin",
    ".factory",
    ".gemini",
    ".github/copilot",
    ".github/hooks",
    ".github/lsp.json",
    ".github/mcp.json",
    ".junie/mcp",
    ".kilo",
    ".kilocode",
    ".kiro/agents",
    ".kiro/hooks",
    ".kiro/settings",
    ".mcp.json",
    ".opencode",
    ".pi",
    ".qwen",
    ".roo",
    ".vscode/mcp.json",
    ".windsurf/hooks.json",
    ".zed/settings.json",
    "crush.json",
    "crushrc",
    "kilo.json",
    "kilo.jsonc",
    "opencode.json",
    "opencode.jsonc",
];
/// In the home folder, besides those.
const USERS: [&str; 3] = [".config/opencode", ".copilot", ".reeboot"];
/// Folders that a shell or an agent may have on its `PATH` by the time it looks for Cofferdam.
const PROGRAM_FOLDERS: [&str; 3] = [".venv/bin", "venv/bin", "node_modules/.bin"];
/// `cmd` looks in the current folder first.
const WINDOWS_PROGRAM_FOLDERS: [&str; 4] = [".", ".venv/Scripts", "venv/Scripts", "node_modules/.bin"];
const WINDOWS_NAMES: [&str; 7] = [
    "cofferdam.bat",
    "cofferdam.cmd",
    "cofferdam.com",
    "cofferdam.exe",
    "cofferdam.js",
    "cofferdam.ps1",
    "cofferdam.vbs",
];

/// Where Claude Code makes the checkouts that it works in.
pub(super) const WORKTREES: &str = ".claude/worktrees";

fn agents_rule() -> Rule {
    Rule::default(Effect::Protect, "it holds an agent's settings")
}

pub(super) fn protect_in_home(draft: &mut Draft<'_>, home: &Path) -> Result<()> {
    let paths = AGENTS.iter().chain(&USERS).map(|name| home.join(name)).chain(draft.settings.host.config_folder());
    paths.into_iter().try_for_each(|path| draft.deny(&path, &agents_rule()))
}

pub(super) fn protect(draft: &mut Draft<'_>) -> Result<()> {
    let settings = draft.settings;
    let is_writable = draft.rules.exposure(&settings.workspace) == Exposure::Write;
    protect_agents_files(draft, &settings.workspace)?;
    for worktree in worktrees(&settings.workspace)?.into_iter().filter(|_| is_writable) {
        draft.rules.add(&worktree, Rule::default(Effect::Write, "it is an agent's worktree"));
        protect_agents_files(draft, &worktree)?;
    }

    let rule = Rule::default(Effect::Protect, "it decides what the next sandbox allows");
    for (file, stamp) in &settings.files {
        // Most `.env` files are an application's alone.
        let is_applications = file.file_name().is_some_and(is_env_file) && !settings.files_with_entries.contains(file);
        if !is_applications && (stamp.is_some() || draft.rules.exposure(file) == Exposure::Write) {
            draft.protect_if_writable(file, &rule)?;
            // An agent's settings that say nothing to us are the agent's alone.
            if settings.files_with_entries.contains(file) || file.extension().is_none_or(|ending| ending != "json") {
                draft.note_deciding(file)?;
            }
        }
    }
    if let Some(proxy) = &settings.values.proxy_command {
        leads::protect_programs(draft, proxy.value.as_bytes(), &[&settings.workspace])?;
    }

    let rule = Rule::default(Effect::Protect, "your shell or your agent would run it in place of Cofferdam");
    let (own_folders, names): (&[_], &[_]) = if SYSTEM.is_windows() {
        (&WINDOWS_PROGRAM_FOLDERS, &WINDOWS_NAMES)
    } else {
        (&PROGRAM_FOLDERS, &["cofferdam"])
    };
    for folder in settings.host.search_path().chain(own_folders.iter().map(|name| settings.workspace.join(name))) {
        let real = folder.real().unwrap_or(folder);
        if draft.rules.exposure(&real) == Exposure::Write {
            names.iter().try_for_each(|name| draft.deny(&real.join(name), &rule))?;
        }
    }
    Ok(())
}

fn protect_agents_files(draft: &mut Draft<'_>, checkout: &Path) -> Result<()> {
    let rule = agents_rule();
    for name in AGENTS {
        let (path, first_step) = (checkout.join(name), name.split_once('/').map_or(*name, |(first, _)| first));
        if look_at(&checkout.join(first_step))?.is_none() {
            // Most are absent, and need no resolving.
            draft.rules.add(path, rule.clone());
            continue;
        }
        draft.deny(&path, &rule)?;
        if path.is_dir() {
            leads::protect_link_targets(draft, &path, &rule)?;
            protect_hooks_named_in(draft, &path, checkout)?;
        }
    }
    Ok(())
}

/// Only real folders count: git could be made to check out a link there.
pub(super) fn worktrees(workspace: &Path) -> Result<Vec<PathBuf>> {
    let (folder, mut found) = (workspace.join(WORKTREES), Vec::new());
    if look_at(&folder)?.is_none() || path::resolve(&folder)?.real != folder {
        return Ok(found);
    }
    for (worktree, kind) in list(&folder)? {
        if kind.is_dir() && look_at(&worktree.join(".git"))?.is_some_and(|link| link.is_file()) {
            found.push(worktree);
        }
    }
    Ok(found)
}

/// Protects the scripts that the hooks in an agent's JSON files run.
fn protect_hooks_named_in(draft: &mut Draft<'_>, folder: &Path, checkout: &Path) -> Result<()> {
    for (file, _) in list(folder)?.into_iter().filter(|(file, _)| file.extension().is_some_and(|it| it == "json")) {
        // What cannot be parsed gives the agent no hook either.
        let text = leads::script_text(&file)?.and_then(|bytes| decode_text(&bytes).ok()).unwrap_or_default();
        let Ok(settings) = jsonc_parser::parse_to_serde_value::<Value>(&text, &JSON_SYNTAX) else { continue };
        for line in command_lines(&settings) {
            leads::protect_programs(draft, line.as_bytes(), &[checkout, folder])?;
        }
    }
    Ok(())
}

/// A server's arguments are left out: its source is often the very thing that the project builds.
fn command_lines(settings: &Value) -> Vec<&str> {
    let (mut lines, mut pending) = (Vec::new(), vec![settings]);
    while let Some(value) = pending.pop() {
        match value {
            Value::Array(items) => pending.extend(items),
            Value::Object(fields) => {
                lines.extend(["command", "bash", "apiKeyHelper"].iter().filter_map(|key| fields.get(*key)?.as_str()));
                pending.extend(fields.values());
            }
            _ => {}
        }
    }
    lines
}
