//! Finding what has changed where no mount holds, at a cost that does not grow with the project.
//! It names paths, and [`observe`](super::observe) reads them.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, Result};
use cofferdam_base::files::{list, look_at};
use cofferdam_os::portable::MetadataExt;
use cofferdam_os::stamp::{FileStamp, Stamps};
use cofferdam_os::write::Entry;
use cofferdam_policy::boundary::path::{link_text, unsearchable_ancestor};
use cofferdam_policy::boundary::{
    Effect, IGNORE_FILES, Matchers, ProjectFindings, git, is_env_file, is_secret_file, may_be_secret_file,
};

use super::baseline::{Baseline, Denied};
use crate::project::provenance::vet::git_folder::{COUNTERS, UNFINISHED};

#[derive(Debug, PartialEq)]
pub(super) enum Change {
    /// A protected path that no mount covers, with the git folder that it is a control of, if any.
    Uncovered { path: PathBuf, git_folder: Option<PathBuf> },
    /// A link on the way to a protected path no longer has this text.
    Relinked { link: PathBuf, text: PathBuf },
    /// A checkout that git would now take for a git folder itself.
    CheckoutIsGitFolder(PathBuf),
    /// A `.git` file or link that leads somewhere that cannot be checked, or a git folder in a sandbox's own folders.
    StrayPointer(PathBuf),
    /// A file of a stopped rebase or cherry-pick.
    Unfinished(PathBuf),
    /// A readable `.env` file, or another file of secrets.
    EnvFile { path: PathBuf, stamp: Option<FileStamp>, arrival: Arrival },
    /// A new path that an ignore file lists.
    Listed(PathBuf),
    /// A new git folder.
    NewGitFolder { folder: PathBuf },
    /// It needs a mount that the sandbox lacks.
    Unmounted(PathBuf),
}

/// What is known of how a file of secrets came by its content.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Arrival {
    Unknown,
    /// It came from where commands cannot move files from.
    ByUser,
    /// It was empty at the last check.
    Filled,
}

/// What makes the next scan cheap. After a kill it starts out empty.
#[derive(Default)]
pub(super) struct Scanner {
    matchers: Matchers,
    gitlinks: git::Gitlinks,
    /// Readable `.env` files and ignore files, as they were when they were last dealt with.
    files: BTreeMap<PathBuf, Option<FileStamp>>,
    /// The names in the top folder that need no more looking at.
    settled: HashSet<OsString>,
    /// Those of `files` that have arrived [by the user](Arrival::ByUser) since the last scan.
    users_files: HashSet<PathBuf>,
    /// The new paths that an ignore file lists, since the last scan.
    listed: Vec<PathBuf>,
}

#[derive(Default)]
pub(super) struct Scan {
    pub(super) changes: Vec<Change>,
    /// What could not be looked at.
    pub(super) failures: Vec<Error>,
}

impl Scanner {
    pub(super) fn new<'a>(
        workspace: &Path,
        found: ProjectFindings,
        ruled: impl Iterator<Item = &'a Path>,
        stamps: &mut Stamps,
    ) -> Self {
        let ProjectFindings { matchers, matched, masked, readable_env_files, gitlinks, hidden_git_lists, .. } = found;
        let mut settled = HashSet::new();
        let mut settle = |path: &Path| {
            if path.parent() == Some(workspace) {
                settled.extend(path.file_name().map(OsString::from));
            }
        };
        for path in ruled {
            settle(path);
        }
        for path in readable_env_files.iter().chain(&matched) {
            settle(path);
        }

        let masked_env_files = masked.into_iter().filter(|file| file.file_name().is_some_and(is_env_file));
        let ignore_files = IGNORE_FILES.map(|name| workspace.join(name)).into_iter().chain(hidden_git_lists);
        let mut files = BTreeMap::new();
        for file in readable_env_files.into_iter().chain(masked_env_files).chain(ignore_files) {
            stamps.note(&file);
            let stamp = FileStamp::of(&file);
            files.insert(file, stamp);
        }
        Self { matchers, gitlinks, files, settled, users_files: HashSet::new(), listed: Vec::new() }
    }

    /// Returns whether the file has changed since it was last dealt with.
    pub(super) fn add_secret_file(&mut self, path: PathBuf, is_users: bool) -> bool {
        if is_users {
            self.users_files.insert(path.clone());
        }
        let stamp = FileStamp::of(&path);
        *self.files.entry(path).or_default() != stamp
    }

    pub(super) fn add_listed(&mut self, path: PathBuf) {
        self.listed.push(path);
    }

    /// Stops looking at a file that has been covered.
    pub(super) fn forget(&mut self, path: &Path) {
        self.files.remove(path);
    }

    /// Stops reporting an `.env` file, until it no longer has `stamp`.
    pub(super) fn settle(&mut self, env_file: &Path, stamp: Option<FileStamp>) {
        self.files.insert(env_file.to_owned(), stamp);
        self.users_files.remove(env_file);
    }

    pub(super) fn scan(&mut self, baseline: &Baseline, home: Option<&Path>, stamps: &mut Stamps) -> Scan {
        let mut scan = Scan::default();
        let mut repositories = git::ReachableRepositories::default();
        let is_exposed = &|path: &Path| is_exposed(path, baseline);
        let mut search = git::Search { is_exposed, home, gitlinks: &mut self.gitlinks, stamps };
        search.extend(&mut repositories, &baseline.checkouts);
        scan.failures.append(&mut repositories.failures);

        for (path, denied) in &baseline.absent {
            stamps.note(path.parent().unwrap_or(path));
            scan.add(absent_path(path, *denied, baseline));
        }
        for (link, text) in &baseline.links {
            stamps.note(link.parent().unwrap_or(link));
            scan.add(known_link(link, text));
        }
        for folder in repositories.folders.keys() {
            scan.add(git_folder(folder, &repositories, baseline, stamps));
        }
        for (pointer, target) in &repositories.pointers {
            scan.changes.extend(git_pointer(pointer, target.as_deref(), baseline));
        }
        scan.add(self.top_folder(&baseline.workspace, stamps));
        scan.changes.extend(self.changed_files(stamps));
        scan.changes.extend(self.listed.drain(..).map(Change::Listed));
        scan
    }

    fn top_folder(&mut self, workspace: &Path, stamps: &mut Stamps) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        stamps.note(workspace);
        for (path, kind) in list(workspace)? {
            let Some(name) = path.file_name() else { continue };
            if self.settled.contains(name) {
                continue;
            }
            match self.matchers.rule_for(&path, kind.is_dir()) {
                Some(rule) if rule.effect == Effect::Protect => {
                    changes.push(Change::Uncovered { path, git_folder: None })
                }
                Some(_) => changes.push(Change::Unmounted(path)),
                None if kind.is_file() && is_secret_file(&path) => {
                    self.settled.insert(name.to_owned());
                    self.files.entry(path).or_default();
                }
                None => {}
            }
        }
        Ok(changes)
    }

    fn changed_files(&self, stamps: &mut Stamps) -> Vec<Change> {
        let mut changes = Vec::new();
        for (path, settled_stamp) in &self.files {
            stamps.note(path);
            let stamp = FileStamp::of(path);
            if stamp == *settled_stamp {
                continue;
            }
            if path.file_name().is_some_and(may_be_secret_file) {
                let arrival = match settled_stamp {
                    _ if self.users_files.contains(path) => Arrival::ByUser,
                    Some(earlier) if earlier.size == 0 => Arrival::Filled,
                    Some(_) | None => Arrival::Unknown,
                };
                changes.push(Change::EnvFile { path: path.clone(), stamp, arrival });
            } else {
                changes.push(Change::Unmounted(path.clone()));
            }
        }
        changes
    }
}

impl Scan {
    fn add(&mut self, found: Result<impl IntoIterator<Item = Change>>) {
        match found {
            Ok(changes) => self.changes.extend(changes),
            Err(error) => self.failures.push(error),
        }
    }
}

/// Whether a repository at `path` is this sandbox's to check.
fn is_exposed(path: &Path, baseline: &Baseline) -> bool {
    path == baseline.workspace
        || path == baseline.top
        || baseline.could_write(path)
        || baseline.git_protected.contains(path)
}

fn absent_path(path: &Path, denied: Denied, baseline: &Baseline) -> Result<Option<Change>> {
    if look_at(path)?.is_none() {
        return Ok(None);
    }
    if denied == Denied::Forbidden {
        return Ok(Some(Change::Unmounted(path.to_owned())));
    }
    // With a link on the way, the path itself may be some innocent file elsewhere.
    if let Some(link) = path.ancestors().skip(1).filter(|step| step.is_symlink()).last() {
        return Ok(Some(Change::Uncovered { path: link.to_owned(), git_folder: None }));
    }
    let is_control = git::CONTROLS.iter().any(|name| path.ends_with(name));
    let git_folder = match path.parent() {
        Some(folder) if is_control && baseline.git_protected.contains(folder) => Some(folder.to_owned()),
        Some(_) | None => None,
    };
    Ok(Some(Change::Uncovered { path: path.to_owned(), git_folder }))
}

fn known_link(link: &Path, text: &Path) -> Result<Option<Change>> {
    if link_text(link)?.as_deref() == Some(text) {
        return Ok(None);
    }
    Ok(Some(Change::Relinked { link: link.to_owned(), text: text.to_owned() }))
}

/// `pointer` is a `.git` file or link, and `target` the git folder that it leads to.
fn git_pointer(pointer: &Path, target: Option<&Path>, baseline: &Baseline) -> Option<Change> {
    if baseline.git_protected.contains(pointer) {
        return None;
    }
    match target {
        Some(folder) if baseline.git_watched.contains(pointer) && baseline.git_watched.contains(folder) => None,
        Some(folder) if !is_exposed(folder, baseline) || baseline.is_private(folder) => {
            Some(Change::StrayPointer(pointer.to_owned()))
        }
        Some(_) | None => Some(Change::Unmounted(pointer.to_owned())),
    }
}

fn git_folder(
    folder: &Path,
    repositories: &git::ReachableRepositories,
    baseline: &Baseline,
    stamps: &mut Stamps,
) -> Result<Vec<Change>> {
    if baseline.is_private(folder) {
        // No later sandbox would know to protect it.
        return Ok(vec![Change::StrayPointer(folder.to_owned())]);
    }
    let mut changes = Vec::new();
    let mut controls = Vec::new();
    if !baseline.git_protected.contains(folder) {
        if !baseline.git_watched.contains(folder) {
            changes.push(Change::NewGitFolder { folder: folder.to_owned() });
        }
        let is_a_checkout = folder == baseline.workspace
            || repositories.folders.values().any(|other| other.checkout.as_deref() == Some(folder));
        if is_a_checkout {
            changes.push(Change::CheckoutIsGitFolder(folder.to_owned()));
            return Ok(changes);
        }
        controls.extend(git::CONTROLS);
    }
    for operation in ["rebase-merge", "rebase-apply", "sequencer"] {
        if look_at(&folder.join(operation))?.is_some() {
            stamps.note(&folder.join(operation));
            controls.extend(COUNTERS.iter().filter(|name| name.starts_with(operation)));
            for name in UNFINISHED.iter().filter(|name| name.starts_with(operation)) {
                changes.push(Change::Unfinished(folder.join(name)));
            }
        }
    }
    for name in controls {
        let path = folder.join(name);
        if look_at(&path)?.is_some() && !baseline.is_granted(&path, folder) {
            changes.push(Change::Uncovered { path, git_folder: Some(folder.to_owned()) });
        }
    }
    Ok(changes)
}

/// A command may have closed a folder to hide what it put there.
pub(super) fn reopen_above(path: &Path, baseline: &Baseline) {
    for _ in path.ancestors() {
        let Some(folder) = unsearchable_ancestor(path) else { return };
        if !baseline.could_write(folder) || folder.ancestors().any(Path::is_symlink) {
            return;
        }
        let mode = folder.metadata().map_or(0, |found| found.mode());
        // If it stays closed, it is closed to the user's git and agent too.
        if Entry::at(folder).and_then(|entry| entry.set_folder_mode(mode as u16 & 0o7777 | 0o700)).is_err() {
            return;
        }
    }
}
