//! The agents whose hooks Cofferdam speaks.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use cofferdam_base::error::{Error, Result};
use cofferdam_base::files::digest;

/// An agent whose hooks Cofferdam speaks. Parses from `gemini`, `qwen`, `claude` or `codex`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Agent {
    /// Gemini CLI.
    Gemini,
    /// Qwen Code. Its hooks cannot reroute a command.
    Qwen,
    /// Claude Code.
    Claude,
    /// Codex. Its hooks cannot ask the user.
    Codex,
}

impl Agent {
    /// Every supported agent.
    pub const ALL: &[Self] = &[Self::Claude, Self::Codex, Self::Gemini, Self::Qwen];

    /// The file in a project that holds the agent's hooks.
    pub fn settings_file(self, workspace: &Path) -> PathBuf {
        workspace.join(format!(".{self}")).join(self.settings_name())
    }

    pub(super) fn settings_name(self) -> &'static str {
        if self == Self::Codex { "hooks.json" } else { "settings.json" }
    }

    /// The name of the sandbox session that belongs to one session of the agent.
    pub(super) fn session_name(self, id: &str) -> String {
        format!("{self}-{}", &digest([id])[..12])
    }

    /// The agent's name for the hook event that comes before each use of a tool.
    pub(super) fn event(self) -> &'static str {
        if self == Self::Gemini { "BeforeTool" } else { "PreToolUse" }
    }

    /// Its names for the events that come after a tool has run.
    pub(super) fn events_after(self) -> &'static [&'static str] {
        match self {
            Self::Claude | Self::Qwen => &["PostToolUse", "PostToolUseFailure"],
            Self::Codex => &["PostToolUse"],
            Self::Gemini => &["AfterTool"],
        }
    }

    /// The variable in which the agent tells hooks the project's folder. Codex sets none, and starts its hooks there.
    pub fn project_variable(self) -> String {
        format!("{}_PROJECT_DIR", self.to_string().to_uppercase())
    }
}

impl FromStr for Agent {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let known = Self::ALL.iter().copied().find(|agent| text.eq_ignore_ascii_case(&agent.to_string()));
        known.ok_or_else(|| Error::invalid(format_args!("unknown agent {text:?}"), "use claude, codex, gemini or qwen"))
    }
}

impl Display for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Gemini => "gemini",
            Self::Qwen => "qwen",
            Self::Claude => "claude",
            Self::Codex => "codex",
        })
    }
}
