//! The value of each ref before, on the host and in the copy, however each side stores it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cofferdam_os::names::SYSTEM;
use cofferdam_protocol::sync::{Stat, What};
use gix::hash::Kind;

use crate::project::git_paths::path_of_name;
use crate::project::sync::digest::Digest;
use crate::project::sync::model::Difference;

/// An object's id in hex, or `ref: NAME`.
pub(super) type Value = Vec<u8>;

/// Something as both sides last had it, and as each has it now.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Versions<T> {
    pub(super) base: T,
    pub(super) host: T,
    pub(super) copy: T,
}

/// By each ref's name.
pub(super) type Packed = BTreeMap<PathBuf, Value>;

/// The text of a file that holds refs. The outer None stands for one that is too large.
fn text_of(stat: Option<&Stat>, digest: Option<&Digest>) -> Option<Option<Vec<u8>>> {
    match stat.map(|stat| &stat.what) {
        None | Some(What::Folder) => Some(None),
        // Long ago, this was how git stored a symbolic ref.
        Some(What::Link(target)) => Some(Some([b"ref: ", target.as_encoded_bytes()].concat())),
        Some(What::File) => Some(Some(digest?.text.as_deref()?.trim_ascii_end().to_vec())),
    }
}

/// What each side has in the file of `difference`. None if one cannot be understood.
pub(super) fn texts(difference: &Difference) -> Option<Versions<Option<Vec<u8>>>> {
    let Difference { common, host, copy, .. } = difference;
    Some(Versions {
        base: text_of(common.as_ref().map(|it| &it.copy), common.as_ref().and_then(|it| it.digest.as_ref()))?,
        host: text_of(host.stat.as_ref(), host.digest.as_ref())?,
        copy: text_of(copy.stat.as_ref(), copy.digest.as_ref())?,
    })
}

/// None if a version is damaged, or has a name that cannot be a path on this machine.
pub(super) fn packed_versions(packed_refs: &Difference) -> Option<Versions<Packed>> {
    let Versions { base, host, copy } = texts(packed_refs)?;
    Some(Versions { base: parse_packed(base)?, host: parse_packed(host)?, copy: parse_packed(copy)? })
}

fn parse_packed(text: Option<Vec<u8>>) -> Option<Packed> {
    let mut text = text.unwrap_or_default();
    let mut packed = Packed::new();
    let Some(first) = text.split(|&byte| byte == b'\n').find(|line| !line.is_empty() && !line.starts_with(b"#")) else {
        return Some(packed);
    };
    let hash = Kind::from_hex_len(first.iter().position(|&byte| byte == b' ')?)?;
    text.push(b'\n');
    for reference in gix::refs::packed::Iter::new(&text, hash).ok()? {
        let reference = reference.ok()?;
        packed.insert(path_of_name(reference.name.as_bstr())?, reference.target.to_vec());
    }
    Some(packed)
}

/// Whether this machine can have a file for the ref `name`.
pub(super) fn can_be_loose(name: &Path) -> bool {
    name.iter().all(|step| SYSTEM.objection_to(step).is_none())
}

impl Versions<Packed> {
    /// The names that are not the same in all three.
    pub(super) fn changed_names(&self) -> BTreeSet<PathBuf> {
        let all = self.base.keys().chain(self.host.keys()).chain(self.copy.keys());
        let has_changed = |name: &&PathBuf| {
            let base = self.base.get(*name);
            base != self.host.get(*name) || base != self.copy.get(*name)
        };
        all.filter(has_changed).cloned().collect()
    }

    /// The values of the ref `name`, whose file is `loose`. A loose ref hides a packed one.
    pub(super) fn resolve(&self, name: &Path, loose: &Difference) -> Option<Versions<Option<Value>>> {
        let loose = texts(loose)?;
        Some(Versions {
            base: loose.base.or_else(|| self.base.get(name).cloned()),
            host: loose.host.or_else(|| self.host.get(name).cloned()),
            copy: loose.copy.or_else(|| self.copy.get(name).cloned()),
        })
    }
}

/// The host's reflog, followed by what the copy has added since the last entry that both have.
pub(super) fn merge_logs(host: &[u8], copy: &[u8]) -> Vec<u8> {
    let known: BTreeSet<&[u8]> = host.split_inclusive(|&byte| byte == b'\n').collect();
    let lines: Vec<&[u8]> = copy.split_inclusive(|&byte| byte == b'\n').collect();
    let first_new = lines.iter().rposition(|line| known.contains(line)).map_or(0, |last_shared| last_shared + 1);
    [host, &lines[first_new..].concat()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packed_name_cannot_lead_out_of_the_refs() {
        let packed = |name: &str| parse_packed(Some(format!("{} {name}", "1".repeat(40)).into_bytes()));
        assert_eq!(packed("refs/heads/a").map(|packed| packed.len()), Some(1));
        for name in ["refs/../hooks/pre-commit", "hooks/pre-commit", "HEAD", "refs//a", "refs/heads/a.lock"] {
            assert_eq!(packed(name), None, "{name}");
        }
    }

    #[test]
    fn a_merged_log_does_not_revive_expired_entries() {
        assert_eq!(merge_logs(b"kept\nhosts\n", b"expired\nkept\ncopys\n"), b"kept\nhosts\ncopys\n");
    }
}
