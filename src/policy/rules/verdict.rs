//! The circumstances of a call, and the answer to it.

use std::fmt::{self, Display};
use std::str::FromStr;

use cofferdam_base::error::{Error, Result};
use serde::{Deserialize, Serialize};

/// Whether there is somebody to ask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Audience {
    /// A person is at a terminal.
    Interactive,
    /// Nobody is. The caller must take [`Decision::AskUser`] for a refusal.
    Headless,
}

/// What is to happen to a call. The greater is the stricter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    /// It may run.
    Allow,
    /// It may run if the user agrees.
    AskUser,
    /// It must not run.
    Deny,
}

impl FromStr for Decision {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "allow" => Ok(Self::Allow),
            "ask_user" => Ok(Self::AskUser),
            "deny" => Ok(Self::Deny),
            _ => Err(Error::invalid(format_args!("{text:?} is not a decision"), "write allow, deny or ask_user")),
        }
    }
}

impl Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Allow => "allow",
            Self::AskUser => "ask_user",
            Self::Deny => "deny",
        })
    }
}

/// What the rules say of one call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    /// What is to happen.
    pub decision: Decision,
    /// The deciding rule, as `file:line`. An allowed shell line has one only if rules allow all its commands.
    pub rule: Option<String>,
    /// What to tell the agent.
    pub message: Option<String>,
    /// The part of a shell line that decided.
    pub part: Option<String>,
}

impl Verdict {
    #[doc(hidden)]
    pub const UNMATCHED: Self = Self { decision: Decision::Allow, rule: None, message: None, part: None };

    #[doc(hidden)]
    pub fn refusal(message: impl Display) -> Self {
        Self { decision: Decision::Deny, message: Some(message.to_string()), ..Self::UNMATCHED }
    }

    /// Orders verdicts. An unmatched call counts as stricter than an allowed one, because it leaves the agent's own
    /// prompt in place.
    #[doc(hidden)]
    pub fn strictness(&self) -> (Decision, bool) {
        (self.decision, self.decision == Decision::Allow && self.rule.is_none())
    }
}
