//! The names of the files that steer agents and other tools on the host.

use std::ffi::OsStr;
use std::path::Path;

/// Of the longest name below.
const MAX_STEPS: usize = 3;

/// Each names commands that an agent runs: hooks, servers or plugins.
pub(super) const AGENT_SETTINGS: &[&str] = &[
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
/// Each can name a program that its tool runs unasked: Mercurial, Sapling and jj at any call, mise at the next prompt, and
/// VS Code when it opens the folder.
pub(super) const TOOL_SETTINGS: &[&str] = &[
    ".hg/hgrc",
    ".hg/hgrc-not-shared",
    ".hg/sharedpath",
    ".jj/repo/config.toml",
    ".jj/workspace-config.toml",
    ".mise.local.toml",
    ".mise.toml",
    ".sl/config",
    ".sl/sharedpath",
    ".vscode/tasks.json",
    "mise.local.toml",
    "mise.toml",
];
/// JetBrains' start-up tasks and file watchers. It is protected only where it exists: without it, the IDE asks whether
/// to trust the project.
pub(super) const IDE_SETTINGS: &str = ".idea";

/// Whether a file or folder of this name is a control, or can hold one.
pub(super) fn may_be_control(name: &OsStr) -> bool {
    let could_match = |name: &&str| {
        name.starts_with('.') || ["mise.", "crush", "kilo.", "opencode."].iter().any(|start| name.starts_with(start))
    };
    let Some(name) = name.to_str().filter(could_match) else { return false };
    name == IDE_SETTINGS || AGENT_SETTINGS.iter().chain(TOOL_SETTINGS).any(|control| first_step(control) == name)
}

/// Whether `path` is a control of some folder. This allocates nothing, since every new file is asked about.
pub(super) fn is_control(path: &Path) -> bool {
    let mut last_steps = path.iter().rev().take(MAX_STEPS);
    last_steps.any(may_be_control) && AGENT_SETTINGS.iter().chain(TOOL_SETTINGS).any(|control| path.ends_with(control))
}

/// Whether `content` at `path` is a list of VS Code's tasks that all wait to be started. Project templates have those.
pub fn runs_nothing_unasked(path: &Path, content: &[u8]) -> bool {
    let text = String::from_utf8_lossy(content).to_ascii_lowercase();
    // An escape could spell the key in another way, and so could another encoding.
    path.ends_with(".vscode/tasks.json") && !["runon", "\\u", "\0"].iter().any(|sign| text.contains(sign))
}

pub(super) fn first_step(name: &str) -> &str {
    name.split_once('/').map_or(name, |(first, _)| first)
}
