//! What an agent sends its hook.

use std::path::PathBuf;

use cofferdam_base::error::{Error, Result};
use cofferdam_core::command::tool_events::ToolCallId;
use cofferdam_policy::settings::Mode;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::patch;
use crate::tools::{self, FileUse, Role};

use crate::Agent;

#[derive(Clone, Debug, Deserialize)]
pub(super) struct Input {
    #[serde(default)]
    pub(super) session_id: String,
    pub(super) cwd: Option<PathBuf>,
    pub(super) tool_name: String,
    pub(super) tool_input: Map<String, Value>,
    permission_mode: Option<String>,
    mcp_context: Option<Value>,
    pub(super) agent_type: Option<String>,
    agent_id: Option<String>,
    tool_use_id: Option<String>,
    #[serde(default)]
    pub(super) hook_event_name: String,
    /// These two come after the call.
    #[serde(default)]
    tool_response: Value,
    #[serde(default)]
    error: Value,
}

/// The number on the last line of `text` such as `Exit code 3` or `Exit Code: 3`.
fn stated_exit_code(text: &str) -> Option<u8> {
    text.lines().rev().find_map(|line| {
        let (words, number) = line.trim().rsplit_once(' ')?;
        words.trim_end_matches(':').eq_ignore_ascii_case("exit code").then(|| number.parse().ok())?
    })
}

impl Input {
    pub(super) fn mode(&self) -> Option<Mode> {
        match self.permission_mode.as_deref()? {
            "yolo" | "bypassPermissions" => Some(Mode::Yolo),
            "acceptEdits" | "autoEdit" | "auto-edit" | "auto_edit" => Some(Mode::AutoEdit),
            "plan" => Some(Mode::Plan),
            "default" => Some(Mode::Default),
            _ => None,
        }
    }

    /// The server and the tool in a name of the form `mcp__SERVER__TOOL`.
    fn split_mcp_name(&self) -> Option<(&str, &str)> {
        self.tool_name.strip_prefix("mcp__")?.split_once("__")
    }

    pub(super) fn server(&self) -> Option<&str> {
        self.split_mcp_name().map(|(server, _)| server).or_else(|| self.mcp_context.as_ref()?["server_name"].as_str())
    }

    pub(super) fn role(&self) -> Role {
        tools::identify(&self.tool_name, self.server(), &self.tool_input).1
    }

    /// The tool's name in Gemini CLI.
    pub(super) fn canonical_name(&self) -> String {
        match self.split_mcp_name() {
            Some((server, tool)) => format!("mcp_{server}_{tool}"),
            None => tools::identify(&self.tool_name, self.server(), &self.tool_input).0.to_owned(),
        }
    }

    pub(super) fn line(&self) -> Result<&str> {
        let line = self.tool_input.get("command").and_then(Value::as_str).filter(|line| !line.contains('\0'));
        line.ok_or_else(|| {
            Error::invalid("the tool was called without a command, or with a NUL in it", "give it one line of text")
        })
    }

    /// Where a command is to start.
    pub(super) fn folder(&self) -> Option<PathBuf> {
        let below = ["dir_path", "directory"].iter().find_map(|key| self.tool_input.get(*key)?.as_str());
        Some(self.cwd.as_ref()?.join(below.unwrap_or_default()).components().collect())
    }

    pub(super) fn file_use(&self) -> Option<FileUse> {
        match self.role() {
            Role::Files(file_use) => Some(file_use),
            Role::Patch => Some(FileUse::Write),
            _ => None,
        }
    }

    /// The paths that the call names, as the model wrote them.
    pub(super) fn paths(&self) -> Vec<&str> {
        match (self.role(), self.line()) {
            (Role::Patch, Ok(text)) => patch::paths(text),
            _ => tools::paths(&self.tool_input),
        }
    }

    pub(super) fn is_claudes_grep(&self) -> bool {
        self.tool_name == "Grep"
    }

    /// Whether the tool returns the content of files that it finds in a folder.
    pub(super) fn is_search(&self) -> bool {
        ["grep_search", "read_many_files"].contains(&self.canonical_name().as_str())
    }

    /// Whether the agent goes on without waiting for the command.
    pub(super) fn is_in_background(&self) -> bool {
        ["run_in_background", "is_background"].iter().any(|key| self.tool_input.get(*key) == Some(&Value::Bool(true)))
    }

    /// The same before the call and after it.
    pub(super) fn call_id(&self) -> ToolCallId {
        let name = self.tool_use_id.clone().unwrap_or_else(|| self.summary());
        ToolCallId { caller: self.agent_id.clone().unwrap_or_default(), name }
    }

    /// After the call: its status as the agent reports it, for the log. A tool that is no shell has 0 or 1.
    pub(super) fn exit_code(&self, agent: Agent) -> Option<u8> {
        let texts = [&self.error, &self.tool_response["llmContent"]].into_iter().filter_map(Value::as_str);
        let stated = texts.filter(|_| self.role() == Role::Shell).find_map(stated_exit_code);
        let has_failed = !self.error.is_null() || !self.tool_response["error"].is_null();
        match stated {
            Some(code) => Some(code),
            // Codex gives its hook only the output.
            None if agent == Agent::Codex => None,
            None => Some(u8::from(has_failed)),
        }
    }

    /// The call as one line for the log, without any file's content.
    pub(super) fn summary(&self) -> String {
        match (self.role(), tools::command(&self.tool_input)) {
            (Role::Shell | Role::ForeignShell, Some(line)) => line,
            (Role::Runner, Some(line)) => shell_words::join([&self.tool_name, &line]),
            _ => {
                let sought = ["pattern", "query", "url"].iter().filter_map(|key| self.tool_input.get(*key)?.as_str());
                shell_words::join([self.tool_name.as_str()].into_iter().chain(sought).chain(self.paths()))
            }
        }
    }
}
