//! Agents' own tools: what rules call them, and what each does.

use serde_json::{Map, Value};

pub(super) const SHELL: &str = "run_shell_command";
pub(super) const PATH_KEYS: [&str; 7] =
    ["file_path", "absolute_path", "notebook_path", "path", "dir_path", "paths", "include"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FileUse {
    Read,
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Shell,
    /// The shell of another agent that loads the same hooks. It may run a line that it was told to replace.
    ForeignShell,
    /// The shell of `cofferdam mcp serve`.
    SandboxedShell,
    Files(FileUse),
    /// A tool whose `command` is a patch.
    Patch,
    /// A tool that loads a prompt, which can bring commands and hooks of its own.
    Skill,
    /// An unknown tool that takes a command.
    Runner,
    Other,
}

/// Each tool's names and role. The first name is Gemini CLI's, which is the one that rules use.
const TOOLS: &[(&[&str], Role)] = &[
    (&[SHELL, "Bash"], Role::Shell),
    (&[SHELL, "Shell", "shell", "bash", "PowerShell", "powershell"], Role::ForeignShell),
    (&["write_file", "Write"], Role::Files(FileUse::Write)),
    (&["replace", "edit", "Edit", "MultiEdit", "NotebookEdit", "notebook_edit"], Role::Files(FileUse::Write)),
    (&["apply_patch"], Role::Patch),
    (&["read_file", "Read", "NotebookRead", "view_image", "zoom_image", "display_image"], Role::Files(FileUse::Read)),
    (&["read_many_files"], Role::Files(FileUse::Read)),
    (&["list_directory", "LS"], Role::Files(FileUse::Read)),
    (&["glob", "Glob"], Role::Files(FileUse::Read)),
    (&["grep_search", "search_file_content", "Grep"], Role::Files(FileUse::Read)),
    (&["web_fetch", "WebFetch"], Role::Other),
    (&["google_web_search", "web_search", "WebSearch"], Role::Other),
    (&["Skill"], Role::Skill),
    (&["SlashCommand"], Role::Skill),
];

/// The name that rules know a tool by, and what it does. `server` is that of an MCP tool.
pub(super) fn identify<'a>(name: &'a str, server: Option<&str>, input: &Map<String, Value>) -> (&'a str, Role) {
    let known = TOOLS.iter().find(|(names, _)| names.contains(&name));
    match (known, command(input).is_some()) {
        (_, true) if server == Some("cofferdam") => (name, Role::SandboxedShell),
        (Some((names, Role::Shell)), true) if server.is_some() => (names[0], Role::Runner),
        (Some((names, role)), _) => (names[0], *role),
        // The monitor tool is a shell only when it has a command. Without one it watches a WebSocket.
        (None, true) if name.eq_ignore_ascii_case("monitor") && server.is_none() => (SHELL, Role::Shell),
        (None, true) => (name, Role::Runner),
        (None, false) => (name, Role::Other),
    }
}

/// What a tool would run, as a line.
pub(super) fn command(input: &Map<String, Value>) -> Option<String> {
    ["command", "cmd"].iter().find_map(|key| match input.get(*key)? {
        Value::String(line) => Some(line.clone()),
        Value::Array(words) => Some(shell_words::join(words.iter().filter_map(Value::as_str))),
        _ => None,
    })
}

pub(super) fn paths(input: &Map<String, Value>) -> Vec<&str> {
    let values = PATH_KEYS.iter().filter_map(|key| input.get(*key));
    values
        .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice))
        .filter_map(Value::as_str)
        .collect()
}
