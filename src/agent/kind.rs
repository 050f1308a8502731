//! The agents whose hooks Cofferdam speaks.

use crate::error::{Error, Result};
use std::fmt::{self, Display};
use std::str::FromStr;

/// An agent whose hooks Cofferdam speaks. Parses from `gemini`, `qwen` or `claude`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Agent {
    /// Gemini CLI.
    Gemini,
    /// Qwen Code. Its hooks cannot reroute a command.
    Qwen,
    /// Claude Code.
    Claude,
}

impl Agent {
    pub(super) fn event(self) -> &'static str {
        if self == Self::Gemini { "BeforeTool" } else { "PreToolUse" }
    }

    /// The variable in which it tells hooks the project's folder.
    pub fn project_variable(self) -> String {
        format!("{}_PROJECT_DIR", self.to_string().to_uppercase())
    }
}

impl FromStr for Agent {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let known = [Self::Gemini, Self::Qwen, Self::Claude]
            .into_iter()
            .find(|agent| text.eq_ignore_ascii_case(&agent.to_string()));
        known.ok_or_else(|| Error::invalid(format_args!("unknown agent {text:?}"), "use gemini, qwen or claude"))
    }
}

impl Display for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Gemini => "gemini",
            Self::Qwen => "qwen",
            Self::Claude => "claude",
        })
    }
}
