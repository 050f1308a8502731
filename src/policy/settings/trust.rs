//! Approvals of what a project's files grant: one small file per project, in the state folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::{digest, read_limited, unless_out_of_reach};
use cofferdam_os::portable::OsStrExt;
use serde::{Deserialize, Serialize};

use super::directive::{Directive, Entry};
use super::{Host, Origin, canonical};

const VERSION: u32 = 2;
pub const FOLDER: &str = "trust";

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
pub struct Approval {
    version: u32,
    /// Only for people who open the file. The file's name is what ties it to a project.
    workspace: String,
    sha256: String,
}

pub fn file(host: &Host, workspace: &Path) -> PathBuf {
    host.state_folder().join(FOLDER).join(&digest([workspace.as_os_str().as_bytes()])[..32]).with_extension("json")
}

impl Approval {
    pub fn of(workspace: &Path, grants: &[Entry]) -> Self {
        Self { version: VERSION, workspace: workspace.to_string_lossy().into_owned(), sha256: hash(grants) }
    }

    fn covers(&self, grants: &[Entry]) -> bool {
        match self.version {
            1 => self.sha256 == hash_of_version_1(grants),
            VERSION => self.sha256 == hash(grants),
            _ => false,
        }
    }
}

fn hash(grants: &[Entry]) -> String {
    hash_set(grants.iter().map(|grant| digest([canonical::form(&grant.value).to_string()])).collect())
}

fn hash_of_version_1(grants: &[Entry]) -> String {
    let words = |grant: &Entry| std::fmt::from_fn(|f| grant.value.write_version_1(f)).to_string();
    hash_set(grants.iter().map(|grant| digest([&words(grant), grant.value.content()])).collect())
}

/// Covers what is granted, and not where or in which order, so that comments and layout may change.
fn hash_set(parts: BTreeSet<String>) -> String {
    digest(parts)
}

pub(super) fn check(host: &Host, workspace: &Path, grants: &[Entry]) -> Result<Trust> {
    if grants.is_empty() {
        return Ok(Trust::NotNeeded);
    }
    let file = file(host, workspace);
    let Some(stored) = unless_out_of_reach(read_limited(&file, 64 << 10)).on("read the approval", &file)? else {
        return Ok(Trust::Untrusted);
    };
    let Ok(approval) = serde_json::from_slice::<Approval>(&stored) else { return Ok(Trust::Untrusted) };
    // An approval holds without the open network that came with a choice of provider.
    let with_network = [grants, &[Entry { value: Directive::OpenByDefault, origin: Origin::Default }]].concat();
    Ok(if approval.covers(grants) || approval.covers(&with_network) { Trust::Trusted } else { Trust::Changed })
}

#[cfg(test)]
mod tests {
    use super::super::directive::{Directive, OFF};
    use super::super::{Origin, Sourced};
    use super::*;

    /// Stored approvals must stay valid. These values were worked out apart from this code.
    #[test]
    fn the_hashes_of_both_versions_are_fixed() {
        let grants = [OFF, Directive::Bashrc("x".into())].map(|value| Sourced { value, origin: Origin::Default });
        assert_eq!(hash_of_version_1(&grants), "ff77795bcdde1e7c96f1ee41b578efca1244187169dcd2ad9c632efaedb7bed2");
        assert_eq!(hash(&grants), "412ae6b77b373fbd3597c9d03f8e6e4ca1c4e560bde1f601ab126c0988da0924");
    }

    #[test]
    fn grants_with_the_same_words_have_different_hashes() {
        use crate::settings::{PathEffect, PathRule};
        let literal = PathRule::new(PathEffect::AllowWrite, "/p/*".into());
        let pattern = PathRule { glob: Some("*".into()), ..PathRule::new(PathEffect::AllowWrite, "/p".into()) };
        let [literal, pattern] =
            [literal, pattern].map(|rule| [Sourced { value: Directive::Path(rule), origin: Origin::Default }]);
        assert_eq!(hash_of_version_1(&literal), hash_of_version_1(&pattern));
        assert_ne!(hash(&literal), hash(&pattern));
    }
}
