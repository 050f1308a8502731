//! What a command was refused.

use cofferdam_base::remedy::Remedy;
use serde::{Deserialize, Serialize};

/// Something that a command was refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Denial {
    /// What sort of thing was refused.
    pub kind: DenialKind,
    /// The path, host or command.
    pub target: String,
    /// The rule that refused it, and where that rule comes from.
    pub rule: String,
    /// The smallest change that would allow it.
    pub remedy: Remedy,
}

/// What a [`Denial`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DenialKind {
    /// A forbidden or protected path.
    Path,
    /// A connection.
    Network,
    /// The command itself.
    Command,
}
