//! Approvals of what a project's files grant: one small file per project, in the state folder.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Host;
use super::directive::Entry;
use crate::files::{digest, read_limited};

const VERSION: u32 = 1;
pub(crate) const FOLDER: &str = "trust";

/// Whether the user has approved what the project's files grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Trust {
    /// They only tighten, so there is nothing to approve.
    NotNeeded,
    /// They have not been approved.
    Untrusted,
    /// What they grant has changed since they were approved.
    Changed,
    /// They are approved as they are.
    Trusted,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Approval {
    version: u32,
    /// For whoever looks at the file. The file's name is what ties it to a project.
    workspace: String,
    sha256: String,
}

pub(crate) fn file(host: &Host, workspace: &Path) -> PathBuf {
    host.state_folder().join(FOLDER).join(&digest([workspace.as_os_str().as_bytes()])[..32]).with_extension("json")
}

impl Approval {
    /// Covers what is granted, and not where or in which order, so that comments and layout may change.
    pub(crate) fn of(workspace: &Path, grants: &[Entry]) -> Self {
        let mut parts: Vec<_> =
            grants.iter().map(|grant| digest([&grant.value.to_string(), grant.value.content()])).collect();
        parts.sort();
        parts.dedup();
        Self { version: VERSION, workspace: workspace.to_string_lossy().into_owned(), sha256: digest(parts) }
    }
}

pub(super) fn judge(host: &Host, workspace: &Path, grants: &[Entry]) -> Trust {
    if grants.is_empty() {
        return Trust::NotNeeded;
    }
    let stored = read_limited(&file(host, workspace), 64 << 10).ok();
    match stored.and_then(|bytes| serde_json::from_slice::<Approval>(&bytes).ok()) {
        Some(stored) if stored.version == VERSION && stored.sha256 == Approval::of(workspace, grants).sha256 => {
            Trust::Trusted
        }
        Some(_) => Trust::Changed,
        None => Trust::Untrusted,
    }
}

#[cfg(test)]
mod tests {
    use super::super::directive::{Directive, OFF};
    use super::super::{Origin, Sourced};
    use super::*;

    /// Stored approvals must stay valid, so neither the words nor the hashing may change.
    #[test]
    fn the_hash_of_version_1_is_fixed() {
        let grants = [OFF, Directive::Bashrc("x".into())].map(|value| Sourced { value, origin: Origin::Default });
        let mut parts = [digest(["switch the sandbox off", ""]), digest(["run this script in each new sandbox", "x"])];
        parts.sort();
        assert_eq!(Approval::of(Path::new("/p"), &grants).sha256, digest(parts));
    }
}
