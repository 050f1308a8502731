//! What mounts cannot prevent is detected here, around each command, at a cost that does not grow
//! with the project: a denied path that was absent, a swapped link, a new git folder or `.env` file.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::boundary::path::closed_above;
use crate::boundary::{
    Boundary, CLOCK_LAG, Effect, Exposure, Found, IGNORE_FILES, Matchers, PathRules, Provenance, Rank, git, is_env_file,
};
use crate::os::stamp::Stamp;

/// Who may have changed the project since the last look.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Suspect {
    Command,
    Host,
}

/// A path that a command should not have been able to write.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Intrusion {
    pub(crate) path: PathBuf,
    /// What belongs in its place.
    pub(crate) repair: Option<Repair>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Repair {
    Link(PathBuf),
    File(Vec<u8>),
}

#[derive(Debug, Default)]
pub(crate) struct Changes {
    pub(crate) intrusions: Vec<Intrusion>,
    /// Protected paths that are new, and that no command is to blame for.
    pub(crate) arrivals: Vec<PathBuf>,
    /// A path that needs a mount which the sandbox lacks.
    pub(crate) outdated_by: Option<PathBuf>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Watch {
    workspace: PathBuf,
    absent: Vec<(PathBuf, Effect)>,
    links: Vec<(PathBuf, PathBuf)>,
    /// The first is the repository's own. Empty if there is no repository.
    git_folders: Vec<PathBuf>,
    had_git: bool,
    matchers: Matchers,
    /// Readable `.env` files and ignore files, as last seen.
    stamps: Vec<(PathBuf, Option<Stamp>)>,
    /// The top folder when it was last listed, unless it might have changed within that same tick.
    listed: Option<Stamp>,
    /// The names in it that have been dealt with.
    settled: HashSet<OsString>,
}

impl Watch {
    pub(super) fn new(boundary: &Boundary, found: Found) -> Self {
        if !boundary.abilities.confines() {
            return Self::default();
        }
        let Found { links, git_folders, matchers, matched, readable_env_files: readable } = found;
        let (workspace, rules) = (&boundary.workspace, &boundary.rules);
        let denied_but_absent = |path: &Path| {
            let (at, rule) = rules.decide(path).cause?;
            let outside = rules.exposure(path.parent()?);
            let matters = (rule.effect == Effect::Protect && outside == Exposure::Write)
                || (rule.effect == Effect::Forbid && outside.shows_host());
            (at == path && matters && path.symlink_metadata().is_err() && closed_above(path).is_none())
                .then(|| (path.to_owned(), rule.effect))
        };
        let lists = IGNORE_FILES.iter().map(|name| workspace.join(name));
        let in_top = |path: &Path| path.file_name().filter(|_| path.parent() == Some(workspace)).map(OsString::from);
        Self {
            workspace: workspace.clone(),
            absent: rules.paths().filter_map(denied_but_absent).collect(),
            links: links
                .iter()
                .filter(|(link, _)| link.parent().is_some_and(|at| rules.exposure(at) == Exposure::Write))
                .cloned()
                .collect(),
            git_folders,
            had_git: workspace.join(".git").symlink_metadata().is_ok(),
            matchers,
            settled: rules
                .paths()
                .chain(readable.iter().chain(&matched).map(PathBuf::as_path))
                .filter_map(in_top)
                .collect(),
            stamps: readable.into_iter().chain(lists).map(|file| (file.clone(), Stamp::of(&file))).collect(),
            listed: None,
        }
    }

    pub(crate) fn look(&mut self, suspect: Suspect, rules: &PathRules, provenance: &Provenance) -> Changes {
        let mut look =
            Look { suspect, rules, provenance, workspace: &self.workspace.clone(), changes: Changes::default() };
        if self.workspace.as_os_str().is_empty() {
            return look.changes;
        }
        if suspect == Suspect::Command {
            self.absent.iter().for_each(|(path, _)| reopen_above(path));
        }
        for (path, effect) in self.absent.iter().filter(|(path, _)| path.symlink_metadata().is_ok()) {
            look.appeared(path, *effect);
        }
        for (link, text) in self.links.iter().filter(|(link, text)| link.read_link().ok().as_ref() != Some(text)) {
            match suspect {
                Suspect::Command => look
                    .changes
                    .intrusions
                    .push(Intrusion { path: link.clone(), repair: Some(Repair::Link(text.clone())) }),
                Suspect::Host => look.outdated(link),
            }
        }
        self.look_at_git(&mut look);
        self.look_at_top(&mut look);
        self.look_at_stamps(&mut look);
        look.changes
    }

    fn look_at_git(&self, look: &mut Look<'_>) {
        let dot_git = self.workspace.join(".git");
        let top = match self.git_folders.first() {
            Some(top) => top,
            None if self.had_git => return,
            None => match dot_git.symlink_metadata() {
                Ok(found) if found.is_dir() => &dot_git,
                Ok(_) => return look.appeared(&dot_git, Effect::Protect),
                Err(_) => return,
            },
        };
        let Ok(folders) = git::folders_in(top) else { return look.outdated(top) };
        for folder in folders.iter().filter(|folder| self.git_folders.binary_search(folder).is_err()) {
            look.outdated(folder);
            if look.suspect == Suspect::Command {
                let rigged = git::irregularities(folder, &self.workspace)
                    .into_iter()
                    .filter(|found| !is_lifted(look.rules, &found.path, folder));
                look.changes.intrusions.extend(
                    rigged.map(|found| Intrusion { path: found.path, repair: found.remainder.map(Repair::File) }),
                );
            }
        }
    }

    fn look_at_top(&mut self, look: &mut Look<'_>) {
        let stamp = Stamp::of(&self.workspace);
        if stamp.is_some() && stamp == self.listed {
            return;
        }
        self.listed = stamp.filter(|stamp| stamp.changed() + 2 * CLOCK_LAG < SystemTime::now());
        for entry in std::fs::read_dir(&self.workspace).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let Some(kind) = entry.file_type().ok().filter(|_| !self.settled.contains(&name)) else { continue };
            let path = entry.path();
            if let Some(rule) = self.matchers.rule_for(&path, kind) {
                // Looked at again next time: until there is a new sandbox, nothing stops a second try.
                self.listed = None;
                look.appeared(&path, rule.effect);
            } else if kind.is_file() && is_env_file(&name) {
                self.settled.insert(name);
                self.stamps.push((path, None));
            }
        }
    }

    fn look_at_stamps(&mut self, look: &mut Look<'_>) {
        for (file, seen) in &mut self.stamps {
            let stamp = Stamp::of(file);
            if std::mem::replace(seen, stamp) == stamp {
                continue;
            }
            match stamp {
                _ if !file.file_name().is_some_and(is_env_file) => look.outdated(file),
                Some(stamp) if look.suspect == Suspect::Command => look.provenance.made(file, stamp),
                Some(_)
                    if file.is_file()
                        && !look.provenance.keeps_readable(file, look.workspace, &mut git::Indexes::default()) =>
                {
                    look.outdated(file)
                }
                _ => {}
            }
        }
    }
}

struct Look<'a> {
    suspect: Suspect,
    rules: &'a PathRules,
    provenance: &'a Provenance,
    workspace: &'a Path,
    changes: Changes,
}

impl Look<'_> {
    fn outdated(&mut self, path: &Path) {
        self.changes.outdated_by.get_or_insert_with(|| path.to_owned());
    }

    fn appeared(&mut self, path: &Path, effect: Effect) {
        match self.suspect {
            _ if effect != Effect::Protect => self.outdated(path),
            Suspect::Command if !git::was_checked_out(path, self.workspace, self.provenance.session_start) => {
                // With a link on the way, the path itself may be some innocent file elsewhere.
                let link = path.ancestors().filter(|step| step.is_symlink()).last();
                self.changes.intrusions.push(Intrusion { path: link.unwrap_or(path).to_owned(), repair: None });
            }
            Suspect::Command => self.outdated(path),
            Suspect::Host => {
                self.changes.arrivals.push(path.to_owned());
                self.outdated(path);
            }
        }
    }
}

/// A command may have closed a folder to hide what it put there.
fn reopen_above(path: &Path) {
    for _ in path.ancestors() {
        let Some(folder) = closed_above(path).filter(|folder| !folder.ancestors().any(Path::is_symlink)) else {
            return;
        };
        let mode = folder.metadata().map_or(0, |found| found.mode());
        let _ = std::fs::set_permissions(folder, std::fs::Permissions::from_mode(mode | 0o700));
    }
}

/// Whether the user has allowed writing this very control of a git folder.
fn is_lifted(rules: &PathRules, path: &Path, folder: &Path) -> bool {
    let cause = rules.decide(path).cause;
    cause.is_some_and(|(at, rule)| {
        (rule.effect, rule.rank) == (Effect::Write, Rank::Chosen) && at != folder && at.starts_with(folder)
    })
}
