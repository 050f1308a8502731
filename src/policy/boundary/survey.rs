//! The one bounded walk that finds `.env` files, nested checkouts, sockets and patterns' matches.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::{FileType, Metadata};
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::files::{digest, look_at, unless_absent, unless_out_of_reach};
use cofferdam_base::notice::Notice;
use cofferdam_os::identity::Ids;
use cofferdam_os::names::{RealPath, SYSTEM};
use cofferdam_os::permissions::{denies_entering, denies_searching};
use cofferdam_os::portable::{FileTypeExt, OsStrExt};

use super::ignore_files::IgnoreFile;
use super::patterns::{Pattern, Patterns};
use super::rules::{Effect, PathRules, Rank, Rule};
use super::toolchains::table;
use crate::settings::{PathEffect, PathRule};

/// `.env` files are looked for this deep: `a/b/.env` is found.
const DEFAULT_DEPTH: usize = 3;
const MAX_ENTRIES: usize = 5_000_000;
/// Each match is a mount, and the kernel allows 100,000 in all.
const MAX_MATCHES: usize = 5_000;

/// Providers put prefixes of their own before a mount point, and the whole must fit in 4,096 bytes.
const MAX_FOLDER_PATH: usize = 3_000;

/// Who commands are to a folder that is closed to us.
#[derive(Clone, Copy, Debug)]
pub(super) enum Opener {
    /// We ourselves, who can change the mode of our own folders.
    Caller(u32),
    /// Root or another user, who may well get in.
    Another,
}

impl Opener {
    pub(super) fn could_open(self, folder: &Metadata) -> bool {
        match self {
            Self::Caller(uid) => Ids::owning(folder).uid == uid,
            Self::Another => true,
        }
    }
}

/// What marks paths as denied, besides their own rules.
#[derive(Clone, Debug, Default)]
pub struct Matchers {
    pub(super) patterns: Patterns,
    pub(super) ignore_files: Vec<IgnoreFile>,
    /// Nearest last. None unless `.gitignore` files are to count.
    pub(super) gitignores: Option<Vec<IgnoreFile>>,
}

#[derive(Debug, Default)]
pub(super) struct Findings {
    pub(super) env_files: Vec<PathBuf>,
    pub(super) checkouts: Vec<PathBuf>,
    pub(super) denied: Vec<(PathBuf, Rule)>,
    pub(super) ignore_files: Vec<PathBuf>,
    /// The files that show which toolchains the project uses.
    pub(super) signs: BTreeSet<&'static str>,
    /// Those of all these that can decide about paths elsewhere.
    pub(super) cached_survey: Vec<PathBuf>,
    pub(super) notices: Vec<Notice>,
}

pub fn is_env_file(name: &OsStr) -> bool {
    let name = if SYSTEM.ignores_case() { Cow::from(name.to_ascii_lowercase()) } else { name.into() };
    let name = name.as_bytes();
    let is_example = || [".example", ".sample", ".template"].iter().any(|ending| name.ends_with(ending.as_bytes()));
    name == b".env" || (name.starts_with(b".env.") && !is_example())
}

/// The sockets that Linux lists as bound to an absolute path, wherever they are.
pub(super) fn bound_sockets() -> Result<BTreeSet<PathBuf>> {
    let (file, mut sockets) = (Path::new("/proc/net/unix"), BTreeSet::new());
    let table = if SYSTEM.is_linux() { std::fs::read(file).on("read", file)? } else { Vec::new() };
    for row in table.split(|&byte| byte == b'\n') {
        // No column before the path has a slash, but for an abstract name, which starts with @.
        let Some(start) = row.iter().position(|&byte| byte == b'/' || byte == b'@') else { continue };
        let name = Path::new(OsStr::from_bytes(&row[start..]));
        let path = match name.real() {
            _ if !name.is_absolute() => None,
            // It was bound through a descriptor of some process, which may have ended since.
            Err(_) if name.starts_with("/proc") => None,
            real => unless_out_of_reach(real).on("look at", name)?,
        };
        if let Some(path) = path
            && look_at(&path)?.is_some_and(|found| found.file_type().is_socket())
        {
            sockets.insert(path);
        }
    }
    Ok(sockets)
}

impl Matchers {
    pub fn of_patterns(rules: &[PathRule]) -> Result<Self> {
        let patterns = rules.iter().filter_map(|rule| Some(Pattern::compile(rule, rule.glob.as_ref()?)));
        Ok(Self { patterns: Patterns::new(patterns.collect::<Result<_>>()?)?, ..Self::default() })
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty() && self.ignore_files.is_empty() && self.gitignores.is_none()
    }

    /// The same for two that say the same.
    pub(super) fn digest(&self) -> String {
        let patterns = self.patterns.rules().map(|(base, rule)| format!("{:?}", (base, &rule.glob, rule.effect)));
        let lists = self.ignore_files.iter().chain(self.gitignores.iter().flatten()).map(|list| list.digest.clone());
        digest(patterns.chain(lists).chain([self.gitignores.is_some().to_string()]))
    }

    /// Whether the next boundary would forbid `path`. Ignore files say nothing of what is in a git folder.
    pub fn forbid(&self, path: &Path, is_folder: bool, is_gits: bool) -> bool {
        match is_gits {
            true => self.patterns.matching(path).any(|rule| rule.effect == PathEffect::Forbid),
            false => self.rule_for(path, is_folder).is_some_and(|rule| rule.effect == Effect::Forbid),
        }
    }

    /// The strictest rule that some pattern or ignore file has for `path`.
    pub fn rule_for(&self, path: &Path, is_folder: bool) -> Option<Rule> {
        let mut rules: Vec<_> = self.patterns.matching(path).map(Rule::chosen).collect();
        // A nearer `.gitignore` never lifts what an outer one lists: a command could have written it.
        for file in self.ignore_files.iter().chain(self.gitignores.iter().flatten()) {
            if file.matcher.matched(path, is_folder).is_ignore()
                && path.starts_with(file.matcher.path())
                && !path.ends_with(".git")
                && !file.spares(path, is_folder)
            {
                let rule = Rule::default(Effect::Forbid, "it is listed in an ignore file");
                rules.push(Rule { origin: file.origin.clone(), ..rule });
            }
        }
        rules.into_iter().max_by_key(|rule| (rule.effect, rule.rank))
    }
}

struct Walk<'a> {
    workspace: &'a Path,
    top: &'a Path,
    rules: &'a PathRules,
    matchers: Matchers,
    findings: Findings,
    opener: Opener,
    extent: Extent<'a>,
}

/// How much a walk may look at.
#[derive(Clone, Copy)]
struct Extent<'a> {
    entries: usize,
    only: Option<&'a HashSet<&'a Path>>,
}

/// `project` is the workspace, and the top of the checkout around it.
pub(super) fn survey(
    project: (&Path, &Path),
    rules: &PathRules,
    matchers: &Matchers,
    opener: Opener,
) -> Result<Findings> {
    survey_within(project, rules, matchers, opener, Extent { entries: MAX_ENTRIES, only: None })
}

/// What [`survey`] would find on the way to `paths`.
pub(super) fn survey_along<'a>(
    paths: impl Iterator<Item = &'a Path>,
    project: (&Path, &Path),
    rules: &PathRules,
    matchers: &Matchers,
    opener: Opener,
) -> Result<Findings> {
    let steps = paths.flat_map(Path::ancestors).collect();
    survey_within(project, rules, matchers, opener, Extent { entries: MAX_ENTRIES, only: Some(&steps) })
}

fn survey_within(
    (workspace, top): (&Path, &Path),
    rules: &PathRules,
    matchers: &Matchers,
    opener: Opener,
    extent: Extent<'_>,
) -> Result<Findings> {
    let mut roots: Vec<_> = matchers.patterns.bases().chain([top]).collect();
    roots.sort();
    roots.dedup_by(|inner, outer| inner.starts_with(outer));
    let mut walk =
        Walk { workspace, top, rules, opener, matchers: matchers.clone(), findings: Findings::default(), extent };
    let mut pending: Vec<_> = roots.into_iter().map(Path::to_owned).collect();
    while let Some(folder) = pending.pop() {
        walk.visit(&folder, &mut pending)?;
        if walk.extent.entries == 0 {
            let entries = extent.entries;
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
        let has_defaults = self.has_defaults(folder);
        if folder.as_os_str().len() > MAX_FOLDER_PATH {
            let rule = Rule::default(Effect::Forbid, "its path is too long to search it for secrets");
            self.findings.denied.push((folder.to_owned(), rule.ranked(Rank::Fixed)));
            return Ok(());
        }
        if denies_searching(folder) {
            return self.cover_closed(folder);
        }
        if let Some(gitignores) = &mut self.matchers.gitignores
            && folder.starts_with(self.top)
            && !self.workspace.starts_with(folder)
        {
            gitignores.retain(|file| {
                folder.starts_with(file.matcher.path()) || self.workspace.starts_with(file.matcher.path())
            });
            if let Some(file) = IgnoreFile::read(folder, ".gitignore", &mut self.findings.notices)? {
                self.findings.ignore_files.push(folder.join(".gitignore"));
                self.findings.cached_survey.extend(Some(folder.join(".gitignore")).filter(|it| it.is_symlink()));
                gitignores.push(file);
            }
        }
        let has_matchers = self.wants_matches_in(folder);
        for entry in
            unless_absent(folder.read_dir()).on("list", folder)?.into_iter().flatten().take(self.extent.entries)
        {
            self.extent.entries -= 1;
            // The folder, or the entry, may have been removed just now.
            let Some(entry) = unless_absent(entry).on("list", folder)? else { break };
            let Some(kind) = unless_absent(entry.file_type()).on("list", folder)? else { continue };
            let name = entry.file_name();
            // A checkout on the way protects paths in it.
            if self.extent.only.is_some_and(|steps| name != ".git" && !steps.contains(entry.path().as_path())) {
                continue;
            }
            if has_defaults {
                self.note_defaults(folder, &name, kind);
            }
            if !has_matchers && !kind.is_dir() {
                continue;
            }
            let path = entry.path();
            let rule = if has_matchers { self.matchers.rule_for(&path, kind.is_dir()) } else { None };
            let is_closed =
                rule.as_ref().is_some_and(|rule| rule.effect == Effect::Forbid) && !self.rules.has_any_in(&path);
            self.findings.cached_survey.extend((rule.is_some() && kind.is_symlink()).then(|| path.clone()));
            self.findings.denied.extend(rule.map(|rule| (path.clone(), rule)));
            let by_default = || self.has_defaults(&path) || self.workspace.starts_with(&path);
            if kind.is_dir() && !is_closed && (by_default() || self.wants_matches_in(&path)) {
                pending.push(path);
            }
        }
        Ok(())
    }

    fn has_defaults(&self, folder: &Path) -> bool {
        let is_on_the_way = folder.starts_with(self.top) && self.workspace.starts_with(folder);
        is_on_the_way
            || [self.workspace, self.top].iter().any(|root| folder.strip_prefix(root).is_ok_and(searched_by_default))
    }

    /// What we cannot list is covered whole, unless commands could get no further than we do.
    fn cover_closed(&mut self, folder: &Path) -> Result<()> {
        let Some(found) = look_at(folder)? else { return Ok(()) };
        let can_be_entered = !denies_entering(folder);
        if can_be_entered && self.workspace.starts_with(folder) && self.workspace != folder {
            let message = format_args!("cannot search {} for denied paths: it cannot be listed", folder.display());
            return Err(Error::invalid(message, "start the pattern further down, or give yourself read permission"));
        }
        if can_be_entered || self.opener.could_open(&found) {
            self.findings.denied.push((folder.to_owned(), Rule::closed()));
        }
        Ok(())
    }

    fn wants_matches_in(&self, folder: &Path) -> bool {
        let has_lists = !self.matchers.ignore_files.is_empty() || self.matchers.gitignores.is_some();
        let by_list = has_lists
            && folder.strip_prefix(self.top).is_ok_and(|rest| !rest.iter().any(|name| name == ".git"))
            && !self.is_spared(folder);
        let by_pattern = || self.matchers.patterns.reach_into(folder);
        by_list || (by_pattern() && (self.rules.exposure(folder).shows_host() || self.rules.has_any_in(folder)))
    }

    /// Whether it holds packages that every list lets through.
    fn is_spared(&self, folder: &Path) -> bool {
        self.matchers.gitignores.is_none() && self.matchers.ignore_files.iter().all(|file| file.spares_all_in(folder))
    }

    fn note_defaults(&mut self, folder: &Path, name: &OsStr, kind: FileType) {
        if kind.is_file() && is_env_file(name) {
            self.findings.env_files.push(folder.join(name));
        } else if kind.is_socket() {
            self.findings.denied.push((folder.join(name), Rule::default(Effect::Forbid, "it is a socket of the host")));
        } else if name == ".git" && folder != self.workspace && folder != self.top {
            self.findings.checkouts.push(folder.to_owned());
            self.findings.cached_survey.push(folder.to_owned());
        } else if let Some(sign) = table::sign(name)
            && (folder.starts_with(self.workspace) || self.workspace.starts_with(folder))
            && self.findings.signs.insert(sign)
        {
            self.findings.cached_survey.push(folder.join(name));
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
        let walk = |bound| {
            survey_within(
                (folder.path(), folder.path()),
                &PathRules::default(),
                &Matchers::default(),
                Opener::Another,
                Extent { entries: bound, only: None },
            )
        };
        assert_eq!(walk(5).unwrap().env_files, [folder.path().join(".env")]);
        assert!(walk(3).unwrap_err().to_string().contains("bound of 3"));
    }
}
