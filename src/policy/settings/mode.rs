//! The agent's mode.

use std::fmt::{self, Display};
use std::str::FromStr;

use cofferdam_base::error::{Error, Result};
use serde::{Deserialize, Serialize};

/// How freely the agent runs. It selects the rules whose `modes` name it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Mode {
    /// The agent asks before it acts.
    #[default]
    Default,
    /// The agent edits files without asking.
    AutoEdit,
    /// The agent never asks. Deny and ask rules still hold.
    Yolo,
    /// The agent only plans.
    Plan,
}

impl FromStr for Mode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "default" => Ok(Self::Default),
            "autoEdit" | "auto_edit" | "auto-edit" => Ok(Self::AutoEdit),
            "yolo" => Ok(Self::Yolo),
            "plan" => Ok(Self::Plan),
            _ => Err(Error::invalid(format_args!("{text:?} is not a mode"), "write default, autoEdit, yolo or plan")),
        }
    }
}

impl Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Default => "default",
            Self::AutoEdit => "autoEdit",
            Self::Yolo => "yolo",
            Self::Plan => "plan",
        })
    }
}
