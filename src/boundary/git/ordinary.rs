//! Telling a git folder as `git init`, `git worktree add` or `git submodule` makes it from one that
//! has been rigged.

use std::path::{Path, PathBuf};

use super::config::{self, Entry};
use super::{CONTROLS, common_of};

/// Keys by section that name no program and no other config.
const HARMLESS: [(&str, &[&str]); 10] = [
    ("core", &["repositoryformatversion", "filemode", "bare", "logallrefupdates", "ignorecase", "precomposeunicode"]),
    ("core", &["symlinks", "autocrlf", "eol", "sparsecheckout", "sparsecheckoutcone"]),
    ("extensions", &["objectformat", "refstorage", "worktreeconfig", "relativeworktrees"]),
    ("user", &["name", "email"]),
    ("remote", &["url", "pushurl", "fetch", "tagopt"]),
    ("branch", &["remote", "merge", "rebase"]),
    ("submodule", &["url", "active"]),
    ("init", &["defaultbranch"]),
    ("pull", &["rebase", "ff"]),
    ("commit", &["gpgsign"]),
];

/// A control file that is not as git would have made it.
pub(crate) struct Irregularity {
    pub(crate) path: PathBuf,
    /// For a config: what is left of it without the offending keys.
    pub(crate) remainder: Option<Vec<u8>>,
}

pub(crate) fn irregularities(folder: &Path, workspace: &Path) -> Vec<Irregularity> {
    let whole = |path| Irregularity { path, remainder: None };
    let mut found = Vec::new();
    for name in CONTROLS {
        let path = folder.join(name);
        let Ok(kind) = path.symlink_metadata() else { continue };
        match name {
            "hooks" if kind.is_dir() => {
                let hooks = std::fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path());
                found.extend(hooks.filter(|hook| hook.extension().is_none_or(|ending| ending != "sample")).map(whole));
            }
            "commondir" if kind.is_file() && common_of(folder).is_ok_and(|common| common != folder) => {}
            "config" | "config.worktree" if kind.is_file() => match config::entries(&path) {
                Ok(entries) => {
                    let harmless: Vec<_> =
                        entries.iter().filter(|entry| is_harmless(entry, folder, workspace)).collect();
                    if harmless.len() < entries.len() {
                        found.push(Irregularity {
                            path,
                            remainder: Some(harmless.into_iter().flat_map(Entry::to_text).collect()),
                        });
                    }
                }
                Err(_) => found.push(whole(path)),
            },
            _ => found.push(whole(path)),
        }
    }
    found
}

fn is_harmless(entry: &Entry, folder: &Path, workspace: &Path) -> bool {
    let value = String::from_utf8_lossy(&entry.value);
    if (entry.section.as_str(), entry.key.as_str()) == ("core", "worktree") {
        return crate::boundary::path::resolve(&folder.join(&*value))
            .is_ok_and(|named| named.real.starts_with(workspace));
    }
    // `ext::` and its like name a helper program.
    let names_a_helper = value.split_once("::").is_some_and(|(scheme, _)| scheme.chars().all(char::is_alphanumeric));
    !names_a_helper
        && HARMLESS.iter().any(|(section, keys)| entry.section == *section && keys.contains(&entry.key.as_str()))
}
