//! The one bounded walk that finds `.env` files, nested checkouts, sockets and patterns' matches.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::FileType;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

use super::patterns::{IgnoreFile, Pattern};
use super::rules::{Effect, PathRules, Rule};
use crate::error::{Error, Result};
use crate::os::identity::Ids;

/// `.env` files are looked for this deep: `a/b/.env` is found.
const DEFAULT_DEPTH: usize = 3;
const MAX_ENTRIES: usize = 5_000_000;
/// Each match is a mount, and the kernel allows 100,000 in all.
const MAX_MATCHES: usize = 5_000;

/// What marks paths as denied, besides their own rules.
#[derive(Clone, Debug, Default)]
pub(crate) struct Matchers {
    pub(super) patterns: Vec<Pattern>,
    pub(super) ignore_files: Vec<IgnoreFile>,
    /// Nearest last. None unless `.gitignore` files are to count.
    pub(super) gitignores: Option<Vec<IgnoreFile>>,
}

#[derive(Debug, Default)]
pub(super) struct Findings {
    pub(super) env_files: Vec<PathBuf>,
    pub(super) checkouts: Vec<PathBuf>,
    pub(super) denied: Vec<(PathBuf, Rule)>,
    pub(super) has_rust: bool,
}

pub(crate) fn is_env_file(name: &OsStr) -> bool {
    let name = name.as_bytes();
    let is_example = || [".example", ".sample", ".template"].iter().any(|ending| name.ends_with(ending.as_bytes()));
    name == b".env" || (name.starts_with(b".env.") && !is_example())
}

/// The sockets that Linux lists as bound to an absolute path, wherever they are.
pub(super) fn bound_sockets() -> BTreeSet<PathBuf> {
    let table = std::fs::read("/proc/net/unix").unwrap_or_default();
    // No column before the path has a slash.
    let names =
        table.split(|&byte| byte == b'\n').filter_map(|row| Some(&row[row.iter().position(|&it| it == b'/')?..]));
    let paths = names.filter_map(|name| Path::new(OsStr::from_bytes(name)).canonicalize().ok());
    paths.filter(|path| path.metadata().is_ok_and(|found| found.file_type().is_socket())).collect()
}

impl Matchers {
    /// The strictest rule that some pattern or ignore file has for `path`.
    pub(crate) fn rule_for(&self, path: &Path, kind: FileType) -> Option<Rule> {
        let matching = self.patterns.iter().filter(|pattern| pattern.matches(path));
        let by_pattern = matching.map(|pattern| Rule::chosen(&pattern.rule));
        let decided = |file: &IgnoreFile| {
            let decided =
                Some(file).filter(|file| path.starts_with(file.matcher.path()))?.matcher.matched(path, kind.is_dir());
            let rule = || Rule {
                origin: file.origin.clone(),
                ..Rule::default(Effect::Forbid, "it is listed in an ignore file")
            };
            (!decided.is_none()).then(|| decided.is_ignore().then(rule))
        };
        let by_git = self.gitignores.iter().flatten().rev().find_map(decided).flatten();
        let by_list =
            self.ignore_files.iter().filter_map(decided).flatten().chain(by_git).filter(|_| !path.ends_with(".git"));
        by_pattern.chain(by_list).max_by_key(|rule| (rule.effect, rule.rank))
    }
}

struct Walk<'a> {
    workspace: &'a Path,
    rules: &'a PathRules,
    matchers: Matchers,
    findings: Findings,
    entries_left: usize,
}

pub(super) fn survey(workspace: &Path, rules: &PathRules, matchers: &Matchers) -> Result<Findings> {
    survey_within(workspace, rules, matchers, MAX_ENTRIES)
}

fn survey_within(workspace: &Path, rules: &PathRules, matchers: &Matchers, entries: usize) -> Result<Findings> {
    let mut roots: Vec<_> = matchers.patterns.iter().map(|pattern| pattern.base.as_path()).chain([workspace]).collect();
    roots.sort();
    roots.dedup_by(|inner, outer| inner.starts_with(outer));
    let mut walk =
        Walk { workspace, rules, matchers: matchers.clone(), findings: Findings::default(), entries_left: entries };
    let mut pending: Vec<_> = roots.into_iter().map(Path::to_owned).collect();
    while let Some(folder) = pending.pop() {
        walk.visit(&folder, &mut pending)?;
        if walk.entries_left == 0 {
            let message =
                format!("the search for denied paths passed its bound of {entries} files in {}", folder.display());
            return Err(Error::invalid(message, "name folders, or use patterns without **"));
        }
        if walk.findings.denied.len() + walk.findings.env_files.len() > MAX_MATCHES {
            let message =
                format!("more than {MAX_MATCHES} paths are denied one by one, the last in {}", folder.display());
            return Err(Error::invalid(message, "deny their folders instead"));
        }
    }
    Ok(walk.findings)
}

impl Walk<'_> {
    fn visit(&mut self, folder: &Path, pending: &mut Vec<PathBuf>) -> Result<()> {
        let inside = folder.strip_prefix(self.workspace).ok();
        let has_defaults = inside.is_some_and(searched_by_default);
        if let Some(gitignores) = self.matchers.gitignores.as_mut().filter(|_| inside.is_some_and(|rest| rest != "")) {
            gitignores.retain(|file| folder.starts_with(file.matcher.path()));
            gitignores.extend(IgnoreFile::read(folder, ".gitignore")?);
        }
        if access(folder, Access::READ_OK | Access::EXEC_OK) == Err(rustix::io::Errno::ACCESS) {
            let can_open = folder.metadata().is_ok_and(|found| Ids::owning(&found).uid == Ids::current().uid);
            self.findings.denied.extend(can_open.then(|| (folder.to_owned(), Rule::closed())));
            return Ok(());
        }
        let has_matchers = self.wants_matches_in(folder);
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten().take(self.entries_left) {
            self.entries_left -= 1;
            let Ok(kind) = entry.file_type() else { continue };
            if has_defaults {
                self.note_defaults(folder, &entry.file_name(), kind);
            }
            if !has_matchers && !kind.is_dir() {
                continue;
            }
            let path = entry.path();
            let rule = has_matchers.then(|| self.matchers.rule_for(&path, kind)).flatten();
            let is_closed =
                rule.as_ref().is_some_and(|rule| rule.effect == Effect::Forbid) && !self.rules.has_any_in(&path);
            self.findings.denied.extend(rule.map(|rule| (path.clone(), rule)));
            let by_default =
                || path.strip_prefix(self.workspace).map_or(self.workspace.starts_with(&path), searched_by_default);
            if kind.is_dir() && !is_closed && (by_default() || self.wants_matches_in(&path)) {
                pending.push(path);
            }
        }
        Ok(())
    }

    fn wants_matches_in(&self, folder: &Path) -> bool {
        let has_lists = !self.matchers.ignore_files.is_empty() || self.matchers.gitignores.is_some();
        let by_list =
            has_lists && folder.strip_prefix(self.workspace).is_ok_and(|rest| !rest.iter().any(|name| name == ".git"));
        let by_pattern = || self.matchers.patterns.iter().any(|pattern| pattern.reaches_into(folder));
        by_list || (by_pattern() && (self.rules.exposure(folder).shows_host() || self.rules.has_any_in(folder)))
    }

    fn note_defaults(&mut self, folder: &Path, name: &OsStr, kind: FileType) {
        if kind.is_file() && is_env_file(name) {
            self.findings.env_files.push(folder.join(name));
        } else if kind.is_socket() {
            self.findings.denied.push((folder.join(name), Rule::default(Effect::Forbid, "it is a socket of the host")));
        } else if name == ".git" && folder != self.workspace {
            self.findings.checkouts.push(folder.to_owned());
        } else if name == "Cargo.toml" {
            self.findings.has_rust = true;
        }
    }
}

/// For a folder given relative to the workspace.
fn searched_by_default(folder: &Path) -> bool {
    folder.iter().count() < DEFAULT_DEPTH && !folder.iter().any(|name| name == ".git" || name == "node_modules")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_walk_past_its_bound_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        for name in [".env", ".env.example", "a", "b"] {
            std::fs::write(folder.path().join(name), "").unwrap();
        }
        let walk = |bound| survey_within(folder.path(), &PathRules::default(), &Matchers::default(), bound);
        assert_eq!(walk(5).unwrap().env_files, [folder.path().join(".env")]);
        assert!(walk(3).unwrap_err().to_string().contains("bound of 3"));
    }
}
