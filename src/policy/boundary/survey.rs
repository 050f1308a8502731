//! The survey: the one bounded walk that finds files of secrets, nested checkouts, controls, sockets and patterns' matches.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::{FileType, Metadata};
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::files::{look_at, unless_absent};
use cofferdam_base::notice::Notice;
use cofferdam_os::identity::Ids;
use cofferdam_os::permissions::{denies_entering, denies_searching};
use cofferdam_os::portable::FileTypeExt;

use super::ignore_files::IgnoreFile;
use super::matchers::Matchers;
use super::rules::{Effect, PathRules, Rank, Rule};
use super::secret_files::SecretKind;
use super::toolchains::table;
use super::{control_names, generated_names};

/// In a shallow search `a/b/.env` is found, and no deeper file.
const SHALLOW_DEPTH: usize = 3;
const MAX_ENTRIES: usize = 5_000_000;
/// Each match is a mount, and the kernel allows 100,000 in all.
pub(super) const MAX_MATCHES: usize = 5_000;

/// Providers put prefixes of their own before a mount point, and the whole must fit in 4,096 bytes.
const MAX_FOLDER_PATH: usize = 3_000;

/// Who commands run as, which decides whether they could open a folder that is closed to Cofferdam.
#[derive(Clone, Copy, Debug)]
pub(super) enum CommandUser {
    /// The caller, with this uid, who can change the mode of their own folders.
    Caller(u32),
    /// Root or another user, who may well get in.
    Other,
}

impl CommandUser {
    pub(super) fn could_open(self, folder: &Metadata) -> bool {
        match self {
            Self::Caller(uid) => Ids::owning(folder).uid == uid,
            Self::Other => true,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Findings {
    /// Each under the name that it was found by, which may be a link's.
    pub(super) secret_files: Vec<(PathBuf, SecretKind)>,
    /// The folders below the workspace that may have an agent's settings or another control.
    pub(super) with_controls: BTreeSet<PathBuf>,
    pub(super) checkouts: Vec<PathBuf>,
    pub(super) denied: Vec<(PathBuf, Rule)>,
    pub(super) ignore_files: Vec<PathBuf>,
    /// The marker files that show which toolchains the project uses.
    pub(super) markers: BTreeSet<&'static str>,
    /// The paths found that can affect paths elsewhere. See [`CachedSurvey`](super::CachedSurvey).
    pub(super) cached_survey: Vec<PathBuf>,
    /// The folders that were searched for secrets and controls.
    pub(super) searched: Vec<PathBuf>,
    pub(super) notices: Vec<Notice>,
}

/// How far a survey looks for secrets and controls.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Depth {
    /// Everywhere but deep in generated folders.
    Any,
    /// For a folder that may be a whole home or a data set.
    Shallow,
}

/// What to search, and what to search for.
pub(super) struct Survey<'a> {
    pub(super) workspace: &'a Path,
    /// The top of the checkout around the workspace.
    pub(super) top: &'a Path,
    pub(super) rules: &'a PathRules,
    pub(super) matchers: &'a Matchers,
    pub(super) command_user: CommandUser,
    pub(super) depth: Depth,
}

/// A survey under way.
struct SurveyWalk<'a> {
    workspace: &'a Path,
    top: &'a Path,
    rules: &'a PathRules,
    /// The survey's matchers, with the `.gitignore` files above the current folder added.
    matchers: Matchers,
    findings: Findings,
    command_user: CommandUser,
    depth: Depth,
    entries_left: usize,
    /// If given, all other paths are skipped.
    only: Option<&'a HashSet<&'a Path>>,
}

impl Survey<'_> {
    pub(super) fn run(&self) -> Result<Findings> {
        self.run_within(MAX_ENTRIES, None)
    }

    /// What [`Self::run`] would find on the way to `paths`.
    pub(super) fn run_along<'a>(&self, paths: impl Iterator<Item = &'a Path>) -> Result<Findings> {
        let steps = paths.flat_map(Path::ancestors).collect();
        self.run_within(MAX_ENTRIES, Some(&steps))
    }

    fn run_within(&self, max_entries: usize, only: Option<&HashSet<&Path>>) -> Result<Findings> {
        let mut roots: Vec<_> = self.matchers.patterns.bases().chain([self.top]).collect();
        roots.sort();
        roots.dedup_by(|inner, outer| inner.starts_with(outer));
        let mut walk = SurveyWalk {
            workspace: self.workspace,
            top: self.top,
            rules: self.rules,
            matchers: self.matchers.clone(),
            findings: Findings::default(),
            command_user: self.command_user,
            depth: self.depth,
            entries_left: max_entries,
            only,
        };
        let mut pending: Vec<_> = roots.into_iter().map(Path::to_owned).collect();
        while let Some(folder) = pending.pop() {
            walk.visit(&folder, &mut pending)?;
            if walk.entries_left == 0 {
                let message = format!(
                    "the search for denied paths passed its bound of {max_entries} files in {}",
                    folder.display()
                );
                return Err(Error::invalid(message, "name folders, or use patterns without **"));
            }
            if walk.findings.denied.len() > MAX_MATCHES {
                let message =
                    format!("more than {MAX_MATCHES} paths are denied one by one, the last in {}", folder.display());
                return Err(Error::invalid(message, "deny their folders instead"));
            }
        }
        Ok(walk.findings)
    }
}

impl SurveyWalk<'_> {
    fn visit(&mut self, folder: &Path, pending: &mut Vec<PathBuf>) -> Result<()> {
        let is_in_default_search = self.is_in_default_search(folder);
        if folder.as_os_str().len() > MAX_FOLDER_PATH {
            let rule = Rule::default(Effect::Forbid, "its path is too long to search it for secrets");
            self.findings.denied.push((folder.to_owned(), rule.ranked(Rank::Fixed)));
            return Ok(());
        }
        if denies_searching(folder) {
            return self.forbid_unlistable(folder);
        }
        self.update_gitignores(folder)?;
        if is_in_default_search {
            self.findings.searched.push(folder.to_owned());
        }
        let has_matchers = self.wants_matches_in(folder);
        for entry in unless_absent(folder.read_dir()).on("list", folder)?.into_iter().flatten().take(self.entries_left)
        {
            self.entries_left -= 1;
            // The folder, or the entry, may have been removed just now.
            let Some(entry) = unless_absent(entry).on("list", folder)? else { break };
            let Some(kind) = unless_absent(entry.file_type()).on("list", folder)? else { continue };
            let name = entry.file_name();
            // `.git` is never skipped: a checkout on the way protects paths in it.
            if self.only.is_some_and(|steps| name != ".git" && !steps.contains(entry.path().as_path())) {
                continue;
            }
            if is_in_default_search {
                self.note_defaults(folder, &name, kind);
            }
            if !has_matchers && !kind.is_dir() {
                continue;
            }
            let path = entry.path();
            let rule = if has_matchers { self.matchers.rule_for(&path, kind.is_dir()) } else { None };
            let is_forbidden_whole =
                rule.as_ref().is_some_and(|rule| rule.effect == Effect::Forbid) && !self.rules.has_any_in(&path);
            if let Some(rule) = rule {
                if kind.is_symlink() {
                    self.findings.cached_survey.push(path.clone());
                }
                self.findings.denied.push((path.clone(), rule));
            }
            let by_default = || self.is_in_default_search(&path) || self.workspace.starts_with(&path);
            if kind.is_dir() && !is_forbidden_whole && (by_default() || self.wants_matches_in(&path)) {
                pending.push(path);
            }
        }
        Ok(())
    }

    /// Drops the `.gitignore` files of the folders that the walk has left, and reads the one in `folder`.
    fn update_gitignores(&mut self, folder: &Path) -> Result<()> {
        if let Some(gitignores) = &mut self.matchers.gitignores
            && folder.starts_with(self.top)
            && !self.workspace.starts_with(folder)
        {
            gitignores.retain(|file| {
                folder.starts_with(file.matcher.path()) || self.workspace.starts_with(file.matcher.path())
            });
            if let Some(file) = IgnoreFile::read(folder, ".gitignore", &mut self.findings.notices)? {
                let path = folder.join(".gitignore");
                if path.is_symlink() {
                    self.findings.cached_survey.push(path.clone());
                }
                self.findings.ignore_files.push(path);
                gitignores.push(file);
            }
        }
        Ok(())
    }

    fn is_in_default_search(&self, folder: &Path) -> bool {
        SearchArea { workspace: self.workspace, top: self.top, depth: self.depth }.contains(folder)
    }

    /// Forbids a folder that cannot be listed, unless commands could get no further into it than Cofferdam does.
    fn forbid_unlistable(&mut self, folder: &Path) -> Result<()> {
        let Some(found) = look_at(folder)? else { return Ok(()) };
        let can_be_entered = !denies_entering(folder);
        if can_be_entered && self.workspace.starts_with(folder) && self.workspace != folder {
            let message = format_args!("cannot search {} for denied paths: it cannot be listed", folder.display());
            return Err(Error::invalid(message, "start the pattern further down, or give yourself read permission"));
        }
        if can_be_entered || self.command_user.could_open(&found) {
            self.findings.denied.push((folder.to_owned(), Rule::unsearchable()));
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

    /// Whether `folder` holds installed packages that every ignore file lets through.
    fn is_spared(&self, folder: &Path) -> bool {
        self.matchers.gitignores.is_none() && self.matchers.ignore_files.iter().all(|file| file.spares_all_in(folder))
    }

    fn note_defaults(&mut self, folder: &Path, name: &OsStr, kind: FileType) {
        if folder != self.workspace && control_names::may_be_control(name) {
            self.findings.with_controls.insert(folder.to_owned());
        } else if let Some(secret) = SecretKind::of_name(name).filter(|_| kind.is_file() || kind.is_symlink()) {
            let path = folder.join(name);
            if kind.is_symlink() {
                self.findings.cached_survey.push(path.clone());
            }
            self.findings.secret_files.push((path, secret));
        } else if kind.is_socket() {
            self.findings.denied.push((folder.join(name), Rule::default(Effect::Forbid, "it is a socket of the host")));
        } else if name == ".git" && folder != self.workspace && folder != self.top {
            self.findings.checkouts.push(folder.to_owned());
            self.findings.cached_survey.push(folder.to_owned());
        } else if let Some(marker) = table::marker(name)
            && (folder.strip_prefix(self.workspace).is_ok_and(is_shallow) || self.workspace.starts_with(folder))
            && self.findings.markers.insert(marker)
        {
            self.findings.cached_survey.push(folder.join(name));
        }
    }
}

/// The folders that are searched for secrets, sockets, checkouts and controls.
pub(super) struct SearchArea<'a> {
    pub(super) workspace: &'a Path,
    pub(super) top: &'a Path,
    pub(super) depth: Depth,
}

impl SearchArea<'_> {
    pub(super) fn contains(&self, folder: &Path) -> bool {
        let is_on_the_way = folder.starts_with(self.top) && self.workspace.starts_with(folder);
        let is_searched = |rest: &Path| is_shallow(rest) || (self.depth == Depth::Any && is_source(rest));
        is_on_the_way || [self.workspace, self.top].iter().any(|root| folder.strip_prefix(root).is_ok_and(is_searched))
    }
}

/// `folder` is relative to the workspace. No marker makes it count as generated here, since a command could add one
/// to uncover what is in it.
pub(super) fn is_source(folder: &Path) -> bool {
    !folder.iter().any(|name| name == ".git" || name == "site-packages" || generated_names::is_well_known(name))
}

/// `folder` is relative to the workspace.
fn is_shallow(folder: &Path) -> bool {
    folder.iter().count() < SHALLOW_DEPTH && !folder.iter().any(|name| name == ".git" || name == "node_modules")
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
            Survey {
                workspace: folder.path(),
                top: folder.path(),
                rules: &PathRules::default(),
                matchers: &Matchers::default(),
                command_user: CommandUser::Other,
                depth: Depth::Any,
            }
            .run_within(bound, None)
        };
        assert_eq!(walk(5).unwrap().secret_files, [(folder.path().join(".env"), SecretKind::Env)]);
        assert!(walk(3).unwrap_err().to_string().contains("bound of 3"));
    }
}
