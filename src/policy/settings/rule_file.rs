//! A rule file, as settings hand it to `rules`.

use std::path::PathBuf;

use cofferdam_base::error::Result;
use cofferdam_os::os_path;
use serde::{Deserialize, Serialize};

use super::{Origin, Sourced};

/// Who owns a rule file. The rules of a higher tier outrank those of a lower one at any priority.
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
pub struct RuleFile {
    #[serde(with = "os_path")]
    pub path: PathBuf,
    pub text: String,
    pub(crate) tier: Tier,
    /// The flag or key that named the file.
    pub origin: Origin,
}

/// A rule file, or a folder of them, that a flag or a key names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RulePath(#[serde(with = "os_path")] pub PathBuf);

/// Lists a file's allow rules, which trust must cover. Only `rules` can read them, so callers pass it in.
pub(crate) type ListAllowRules = fn(&RuleFile) -> Result<Vec<Sourced<AllowRule>>>;

/// An allow rule, as far as an approval covers it.
#[derive(Clone, Debug, PartialEq)]
pub struct AllowRule {
    pub(crate) canonical: serde_json::Value,
    pub(crate) words_of_version_1: String,
}
