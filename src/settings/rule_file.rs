//! A rule file, as settings hand it to `rules`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Origin, Sourced};
use crate::error::Result;
use crate::protocol::os_path;

/// Whose rules they are. The greater outranks the lesser at any priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Tier {
    /// In the administrator's folder, but others could have written it. Its text is not read.
    UnsafeAdmin,
    /// Of the checkout around the workspace. It ranks as the project, and can only restrict.
    Enclosing,
    Project,
    User,
    Admin,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RuleFile {
    #[serde(with = "os_path")]
    pub(crate) path: PathBuf,
    pub(crate) text: String,
    pub(crate) tier: Tier,
    /// What named it.
    pub(crate) origin: Origin,
}

/// A rule file, or a folder of them, that a flag or a key names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RulePath(#[serde(with = "os_path")] pub(crate) PathBuf);

/// Lists a file's allow rules, which trust must cover. Only `rules` can read them, so callers pass it in.
pub(crate) type ListAllowRules = fn(&RuleFile) -> Result<Vec<Sourced<AllowRule>>>;

/// An allow rule, as far as an approval covers it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AllowRule {
    pub(crate) canonical: serde_json::Value,
    pub(crate) words_of_version_1: String,
}
