//! Finding what has changed where no mount holds, at a cost that does not grow with the project.
//! Who changed it, and whether it may stay, is for others to say.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, Result};
use cofferdam_base::files::{list, look_at};
use cofferdam_os::portable::{MetadataExt, set_mode};
use cofferdam_os::stamp::{FileStamp, Stamps};
use cofferdam_policy::boundary::path::{link_text, unsearchable_ancestor};
use cofferdam_policy::boundary::{Effect, IGNORE_FILES, Matchers, ProjectFindings, git, is_env_file};

use super::baseline::Baseline;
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
    /// A readable `.env` file.
    EnvFile(PathBuf),
    /// A new git folder, and the checkout that it says it belongs to.
    NewGitFolder(PathBuf, Option<PathBuf>),
    /// It needs a mount that the sandbox lacks.
    Unmounted(PathBuf),
}

/// What makes the next scan cheap. After a kill it starts out empty.
#[derive(Default)]
pub(super) struct Scanner {
    matchers: Matchers,
    gitlinks: git::Gitlinks,
    /// Readable `.env` files and ignore files, as they were when they were last dealt with.
    pub(super) files: Vec<(PathBuf, Option<FileStamp>)>,
    /// The names in the top folder that need no more looking at.
    settled: HashSet<OsString>,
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
        let ProjectFindings { matchers, matched, masked, readable_env_files, gitlinks, .. } = found;
        let in_top =
            |path: &Path| if path.parent() == Some(workspace) { path.file_name().map(OsString::from) } else { None };
        let mut settled: HashSet<_> = ruled.filter_map(in_top).collect();
        settled.extend(readable_env_files.iter().chain(&matched).filter_map(|path| in_top(path)));
        let masked = masked.into_iter().filter(|file| file.file_name().is_some_and(is_env_file));
        let files = readable_env_files.into_iter().chain(masked).chain(IGNORE_FILES.map(|name| workspace.join(name)));
        let files = files.inspect(|file| stamps.note(file)).map(|file| (file.clone(), FileStamp::of(&file))).collect();
        Self { matchers, gitlinks, files, settled }
    }

    pub(super) fn scan(&mut self, baseline: &Baseline, home: Option<&Path>, stamps: &mut Stamps) -> Scan {
        let mut scan = Scan::default();
        let is_exposed = &|path: &Path| {
            path == baseline.workspace
                || path == baseline.top
                || baseline.could_write(path)
                || baseline.git_protected.contains(path)
        };
        let mut reach = git::ReachableRepositories::default();
        git::Search { is_exposed, home, gitlinks: &mut self.gitlinks, stamps }.extend(&mut reach, &baseline.checkouts);
        scan.failures.append(&mut reach.failures);
        for (path, is_protected) in &baseline.absent {
            stamps.note(path.parent().unwrap_or(path));
            let found = absent_path(path, *is_protected, baseline);
            scan.add(found.map(Vec::from_iter));
        }
        for (link, text) in &baseline.links {
            stamps.note(link.parent().unwrap_or(link));
            let is_same = link_text(link).map(|now| now.as_ref() == Some(text));
            scan.add(is_same.map(|same| {
                if same { Vec::new() } else { vec![Change::Relinked { link: link.clone(), text: text.clone() }] }
            }));
        }
        for folder in reach.folders.keys() {
            scan.add(git_folder(folder, &reach, baseline, stamps));
        }
        for (pointer, target) in reach.pointers.iter().filter(|(pointer, _)| !baseline.git_protected.contains(*pointer))
        {
            if baseline.git_watched.contains(pointer)
                && target.as_ref().is_some_and(|it| baseline.git_watched.contains(it))
            {
                continue;
            }
            let is_checked = target.as_ref().is_none_or(|folder| is_exposed(folder) && !baseline.is_private(folder));
            scan.changes.push(if is_checked {
                Change::Unmounted(pointer.clone())
            } else {
                Change::StrayPointer(pointer.clone())
            });
        }
        let top = self.top_folder(&baseline.workspace, stamps);
        scan.add(top);
        for (file, seen) in &self.files {
            stamps.note(file);
            if FileStamp::of(file) != *seen {
                let is_env = file.file_name().is_some_and(is_env_file);
                scan.changes.push(if is_env { Change::EnvFile(file.clone()) } else { Change::Unmounted(file.clone()) });
            }
        }
        scan
    }

    fn top_folder(&mut self, workspace: &Path, stamps: &mut Stamps) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        stamps.note(workspace);
        for (path, kind) in list(workspace)? {
            let Some(name) = path.file_name().filter(|name| !self.settled.contains(*name)) else { continue };
            match self.matchers.rule_for(&path, kind.is_dir()) {
                Some(rule) if rule.effect == Effect::Protect => {
                    changes.push(Change::Uncovered { path, git_folder: None })
                }
                Some(_) => changes.push(Change::Unmounted(path)),
                None if kind.is_file() && is_env_file(name) => {
                    self.settled.insert(name.to_owned());
                    self.files.push((path, None));
                }
                None => {}
            }
        }
        Ok(changes)
    }
}

impl Scan {
    fn add(&mut self, found: Result<Vec<Change>>) {
        match found {
            Ok(changes) => self.changes.extend(changes),
            Err(error) => self.failures.push(error),
        }
    }
}

fn absent_path(path: &Path, is_protected: bool, baseline: &Baseline) -> Result<Option<Change>> {
    if look_at(path)?.is_none() {
        return Ok(None);
    }
    if !is_protected {
        return Ok(Some(Change::Unmounted(path.to_owned())));
    }
    // With a link on the way, the path itself may be some innocent file elsewhere.
    if let Some(link) = path.ancestors().skip(1).filter(|step| step.is_symlink()).last() {
        return Ok(Some(Change::Uncovered { path: link.to_owned(), git_folder: None }));
    }
    let is_control = git::CONTROLS.iter().any(|name| path.ends_with(name));
    let git_folder = path.parent().filter(|folder| is_control && baseline.git_protected.contains(*folder));
    Ok(Some(Change::Uncovered { path: path.to_owned(), git_folder: git_folder.map(Path::to_owned) }))
}

fn git_folder(
    folder: &Path,
    reach: &git::ReachableRepositories,
    baseline: &Baseline,
    stamps: &mut Stamps,
) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    if baseline.is_private(folder) {
        // No later sandbox would know to protect it.
        return Ok(vec![Change::StrayPointer(folder.to_owned())]);
    }
    let mut controls = Vec::new();
    if !baseline.git_protected.contains(folder) {
        if !baseline.git_watched.contains(folder) {
            changes.push(Change::NewGitFolder(folder.to_owned(), reach.folders[folder].checkout.clone()));
        }
        if folder == baseline.workspace || reach.folders.values().any(|other| other.checkout.as_deref() == Some(folder))
        {
            changes.push(Change::CheckoutIsGitFolder(folder.to_owned()));
            return Ok(changes);
        }
        controls.extend(git::CONTROLS);
    }
    for state in ["rebase-merge", "rebase-apply", "sequencer"] {
        if look_at(&folder.join(state))?.is_some() {
            stamps.note(&folder.join(state));
            controls.extend(COUNTERS.iter().filter(|name| name.starts_with(state)));
            let files = UNFINISHED.iter().filter(|name| name.starts_with(state));
            changes.extend(files.map(|name| Change::Unfinished(folder.join(name))));
        }
    }
    for path in controls.into_iter().map(|name| folder.join(name)) {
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
        if set_mode(folder, mode | 0o700).is_err() {
            return;
        }
    }
}
