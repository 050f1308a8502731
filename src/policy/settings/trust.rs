//! Approvals of what a project's files grant: one small file per repository, in the state folder.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::{digest, read_limited, unless_out_of_reach};
use cofferdam_os::portable::OsStrExt;
use serde::{Deserialize, Serialize};

use super::directive::{Directive, Entry};
use super::repository::main_place;
use super::{Host, Origin, SecretRoute, SecretSource, canonical};

const VERSION: u32 = 3;
const MAX_CHECKOUTS: usize = 32;
const MAX_FILE_BYTES: u64 = 16 << 20;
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
    /// They grant something that was not among what was approved.
    Changed,
    /// They are approved as they are.
    Trusted,
}

/// The file of one repository.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Approval {
    version: u32,
    /// Only for people who open the file. The file's name is what ties it to a project.
    workspace: String,
    /// Before version 3: one hash of all grants.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sha256: Option<String>,
    /// What was last approved in each checkout, oldest first. Their branches may grant different things.
    #[serde(default)]
    checkouts: Vec<Checkout>,
    /// The approval of an earlier version that this file has replaced, if that was another checkout's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    earlier: Option<Box<Approval>>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Checkout {
    workspace: String,
    /// A hash of each.
    grants: BTreeSet<String>,
}

/// The files that can hold an approval for `workspace`: its repository's, and then any that a worktree had for itself.
pub fn files(host: &Host, workspace: &Path) -> Vec<PathBuf> {
    let file_of = |place: &Path| {
        host.state_folder().join(FOLDER).join(&digest([place.as_os_str().as_bytes()])[..32]).with_extension("json")
    };
    let mut files = vec![file_of(&main_place(workspace)), file_of(workspace)];
    files.dedup();
    files
}

impl Approval {
    /// None if there is none, or it is damaged.
    pub fn read(file: &Path) -> Result<Option<Self>> {
        let stored = unless_out_of_reach(read_limited(file, MAX_FILE_BYTES)).on("read the approval", file)?;
        Ok(stored.and_then(|stored| serde_json::from_slice(&stored).ok()))
    }

    /// This approval, with `grants` in place of what was approved in `workspace` before.
    pub fn with(mut self, workspace: &Path, grants: &[Entry]) -> Self {
        let name = workspace.to_string_lossy().into_owned();
        if self.version != VERSION {
            self = Self { earlier: self.sha256.is_some().then(|| Box::new(self)), ..Self::default() };
        }
        self.earlier.take_if(|earlier| earlier.workspace == name);
        self.checkouts.retain(|checkout| checkout.workspace != name);
        self.checkouts.drain(..self.checkouts.len().saturating_sub(MAX_CHECKOUTS - 1));
        self.checkouts.push(Checkout { workspace: name, grants: portable_hashes(workspace, grants) });
        Self { version: VERSION, workspace: main_place(workspace).to_string_lossy().into_owned(), ..self }
    }

    /// Those whose approvals count in `workspace`. Its own replaces the earlier ones, and a removed checkout's counts
    /// only while it is the latest.
    fn checkouts_for(&self, workspace: &Path) -> impl Iterator<Item = &Checkout> {
        let own = self.checkouts.iter().position(|checkout| Path::new(&checkout.workspace) == workspace);
        let newest_first = self.checkouts[own.unwrap_or(0)..].iter().rev().enumerate();
        newest_first.filter(|(age, checkout)| *age == 0 || Path::new(&checkout.workspace).exists()).map(|(_, it)| it)
    }

    fn covers(&self, workspace: &Path, grants: &[Entry]) -> bool {
        // An earlier approval holds without the open network that came with a choice of provider.
        let with_network = [grants, &[Entry { value: Directive::OpenByDefault, origin: Origin::Default }]].concat();
        let has_hash = |hash: fn(&[Entry]) -> String| {
            [grants, &with_network].into_iter().any(|grants| self.sha256 == Some(hash(grants)))
        };
        match self.version {
            1 => has_hash(hash_of_version_1),
            2 => has_hash(hash),
            VERSION => {
                let wanted = portable_hashes(workspace, grants);
                self.checkouts_for(workspace).any(|checkout| wanted.is_subset(&checkout.grants))
                    || self.earlier.as_ref().is_some_and(|earlier| earlier.covers(workspace, grants))
            }
            _ => false,
        }
    }
}

/// The same in each worktree: a path in the project counts by its place there.
fn portable_hashes(workspace: &Path, grants: &[Entry]) -> BTreeSet<String> {
    let make_relative = |path: &mut PathBuf| {
        if let Ok(below) = path.strip_prefix(workspace)
            && below.components().all(|step| step != Component::ParentDir)
        {
            *path = Path::new(".").join(below);
        }
    };
    let hash = |grant: &Entry| {
        let mut directive = grant.value.clone();
        match &mut directive {
            Directive::Path(rule) => make_relative(&mut rule.path),
            Directive::Dockerfile(file) => make_relative(&mut file.path),
            Directive::Fetch(path) => make_relative(&mut path.0),
            Directive::Rules(path) => make_relative(&mut path.0),
            Directive::Secret(SecretRoute { source: SecretSource::File(path), .. }) => make_relative(path),
            _ => {}
        }
        digest([canonical::form(&directive).to_string()])
    };
    grants.iter().map(hash).collect()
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
    let mut trust = Trust::Untrusted;
    for file in files(host, workspace) {
        match Approval::read(&file)? {
            Some(approval) if approval.covers(workspace, grants) => return Ok(Trust::Trusted),
            Some(_) => trust = Trust::Changed,
            None => {}
        }
    }
    Ok(trust)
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
