//! What an agent sends its hook.

use std::path::PathBuf;

use cofferdam_base::error::{Error, Result};
use cofferdam_policy::settings::Mode;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::patch;
use crate::tools::{self, FileUse, Role};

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

    /// The call as one line for the log, without any file's content.
    pub(super) fn summary(&self) -> String {
        match (self.role(), tools::command(&self.tool_input)) {
            (Role::Shell | Role::ForeignShell, Some(line)) => line,
            (Role::Runner, Some(line)) => shell_words::join([&self.tool_name, &line]),
            _ => shell_words::join([self.tool_name.as_str()].into_iter().chain(self.paths())),
        }
    }
}
