//! Which of the project's files may be stored.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use cofferdam_base::error::Result;
use cofferdam_policy::boundary::{Boundary, Exposure, Matchers, Provenance, git, is_secret_file, may_be_secret_file};
use cofferdam_policy::settings::{Host, PathEffect, PathRule, Settings};

use super::model::Span;
use super::objects;
use crate::project::provenance::ledger::repository_folder;
use crate::state::State;

/// What a rule on this very path says.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mark {
    Shown,
    Protected,
    Forbidden,
}

#[derive(Clone)]
pub(super) struct Scope {
    pub(super) host: Host,
    pub(super) state: State,
    top: PathBuf,
    /// What any of them hides is forbidden.
    boundaries: Vec<Arc<Boundary>>,
    provenance: Arc<Provenance>,
    marks: HashMap<OsString, Mark>,
    /// The folders that have an entry which is marked as forbidden.
    with_forbidden: HashSet<PathBuf>,
    /// Hidden folders with something in them that is shown.
    half_hidden: Vec<PathBuf>,
    /// The patterns of other sessions that are at work.
    others: Matchers,
    /// Of a linked worktree, which commands can write although it is not in the project.
    pub(super) git_folder: Option<PathBuf>,
    /// The real path of the git folder that has the project's own `HEAD`.
    pub(super) own_checkout: Option<PathBuf>,
    /// The values of the keys `generated` and `track_also`.
    pub(super) generated_names: Vec<OsString>,
    pub(super) tracked_names: Vec<OsString>,
    object_pool: OnceLock<Option<PathBuf>>,
}

/// Whether `path` is in a git folder, or is one.
pub(super) fn is_gits(path: &Path, is_folder: bool) -> bool {
    let folders = if is_folder { Some(path) } else { path.parent() };
    path.is_absolute() || folders.is_some_and(|folders| folders.iter().any(|step| step == ".git"))
}

impl Scope {
    pub(super) fn new(
        top: &Path,
        boundaries: &[Arc<Boundary>],
        provenance: &Arc<Provenance>,
        settings: &Settings,
        state: &State,
    ) -> Result<Self> {
        let boundaries: Vec<_> = boundaries.iter().filter(|it| it.abilities.confines()).cloned().collect();
        let own_checkout = git::folder_of(top)?;
        let common = own_checkout.as_deref().map(git::common_of).transpose()?;
        let is_writable = |folder: &PathBuf| match boundaries.first() {
            Some(boundary) => boundary.rules.exposure(folder) == Exposure::Write,
            None => folder.join("HEAD").exists(),
        };
        let git_folder =
            common.filter(|folder| !folder.starts_with(top) && !top.starts_with(folder) && is_writable(folder));
        let (marks, half_hidden, others) = Default::default();
        let (host, provenance) = (settings.host.clone(), provenance.clone());
        let mut scope = Self {
            host,
            state: state.clone(),
            top: top.into(),
            boundaries,
            provenance,
            marks,
            with_forbidden: HashSet::new(),
            half_hidden,
            others,
            git_folder,
            own_checkout,
            generated_names: settings.values.generated.iter().map(|name| name.value.clone().into()).collect(),
            tracked_names: settings.values.track_also.iter().map(|name| name.value.clone().into()).collect(),
            object_pool: OnceLock::new(),
        };
        for boundary in scope.boundaries.clone() {
            let rules = &boundary.rules;
            for (real, path) in rules.paths().filter_map(|real| Some((real, scope.name_of(real)?))).collect::<Vec<_>>()
            {
                let mark = match rules.exposure(real) {
                    Exposure::Write => Mark::Shown,
                    exposure if exposure.shows_host() && rules.exposure_unprotected(real) == Exposure::Write => {
                        Mark::Protected
                    }
                    exposure if exposure.shows_host() => Mark::Shown,
                    _ if rules.shows_any_in(real) => {
                        scope.half_hidden.push(path);
                        continue;
                    }
                    _ => Mark::Forbidden,
                };
                scope.mark(path, mark);
            }
        }
        scope.name_of(state.root()).into_iter().for_each(|path| scope.mark(path, Mark::Forbidden));
        Ok(scope)
    }

    fn mark(&mut self, path: PathBuf, mark: Mark) {
        if mark == Mark::Forbidden {
            self.with_forbidden.extend(path.parent().map(Path::to_owned));
        }
        self.marks.entry(path.into()).and_modify(|held| *held = mark.max(*held)).or_insert(mark);
    }

    /// Also forbids what the sessions of these spans do.
    pub(super) fn beside<'a>(&self, spans: impl Iterator<Item = &'a Span>) -> Result<Self> {
        let (mut scope, mut patterns) = (self.clone(), Vec::new());
        for (path, glob) in spans.flat_map(|span| &span.forbidden) {
            let rule = PathRule { glob: glob.clone(), ..PathRule::new(PathEffect::Forbid, path.into()) };
            if glob.is_some() {
                patterns.push(rule);
            } else if let Some(path) = self.name_of(&cofferdam_policy::boundary::path::resolve(&rule.path)?.real) {
                scope.mark(path, Mark::Forbidden);
            }
        }
        Ok(Self { others: Matchers::of_patterns(&patterns)?, ..scope })
    }

    /// What the journal calls the real path `real`. None if that is outside.
    pub(super) fn name_of(&self, real: &Path) -> Option<PathBuf> {
        let is_outer = self.git_folder.as_ref().is_some_and(|folder| real.starts_with(folder));
        real.strip_prefix(&self.top).ok().or(is_outer.then_some(real)).map(Path::to_owned)
    }

    /// Where the journals of the repository's worktrees share their copies of git's objects.
    pub(super) fn object_pool(&self) -> Option<&Path> {
        let find = || {
            let repository = repository_folder(&self.state, &self.top).ok()?;
            repository.create().ok()?;
            Some(objects::pool_of(&repository))
        };
        self.object_pool.get_or_init(find).as_deref()
    }

    pub(super) fn real(&self, path: &Path) -> PathBuf {
        if path == "" { self.top.clone() } else { self.top.join(path) }
    }

    /// For a path in a folder that is not forbidden.
    pub(super) fn forbids(&self, path: &Path, is_folder: bool) -> bool {
        let mark = self.marks.get(path.as_os_str());
        if mark == Some(&Mark::Forbidden) {
            return true;
        }
        if self.half_hidden.iter().any(|folder| path.starts_with(folder)) {
            return !self.boundaries.iter().all(|boundary| boundary.rules.shows_any_in(&self.real(path)));
        }
        // A file that is newer than the boundary has no rule of its own yet.
        let unruled = self.boundaries.iter().map(|boundary| &*boundary.matchers).filter(|_| mark.is_none());
        unruled.chain([&self.others]).any(|matchers| {
            !matchers.is_empty() && matchers.forbid(&self.real(path), is_folder, is_gits(path, is_folder))
        })
    }

    /// False if [`Self::forbids`] is so for all that is in `folder`.
    pub(super) fn may_forbid_in(&self, folder: &Path) -> bool {
        let mut matchers = self.boundaries.iter().map(|boundary| &*boundary.matchers).chain([&self.others]);
        self.with_forbidden.contains(folder) || !self.half_hidden.is_empty() || matchers.any(|it| !it.is_empty())
    }

    pub(super) fn forbids_with_folders(&self, path: &Path, is_folder: bool) -> bool {
        path.ancestors().any(|step| step != "" && self.forbids(step, is_folder || step != path))
    }

    /// Whether it is a file of secrets that commands have neither made nor been given.
    pub(super) fn is_secret(&self, path: &Path) -> bool {
        let is_readable = |boundary: &Arc<Boundary>| {
            let real = self.real(path);
            boundary.rules.chosen_grants().any(|granted| granted == real)
                || self.provenance.has_made(&real, &boundary.workspace)
        };
        path.file_name().is_some_and(may_be_secret_file)
            && is_secret_file(&self.real(path))
            && !self.boundaries.first().is_some_and(is_readable)
    }

    /// The protected path that `path` is, or is in.
    pub(super) fn protected_over<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.ancestors().filter(|step| self.marks.get(step.as_os_str()) == Some(&Mark::Protected)).last()
    }

    pub(super) fn is_marked_protected(&self, path: &Path) -> bool {
        self.marks.get(path.as_os_str()) == Some(&Mark::Protected)
    }

    pub(super) fn has_rules_in(&self, path: &Path) -> bool {
        self.marks.keys().any(|marked| Path::new(marked).starts_with(path))
    }

    /// Whether commands may write it.
    pub(super) fn is_writable(&self, path: &Path) -> bool {
        self.boundaries.iter().all(|boundary| boundary.rules.exposure(&self.real(path)) == Exposure::Write)
    }

    /// Where in the project the commands in `boundary` can write.
    pub(super) fn reach(&self, boundary: &Boundary) -> Vec<PathBuf> {
        let rules = &boundary.rules;
        if !boundary.abilities.confines() || rules.exposure(&self.top) == Exposure::Write {
            return vec![PathBuf::new()];
        }
        let writable = rules.chosen_grants().filter(|place| rules.exposure(place) == Exposure::Write);
        writable.filter_map(|place| self.name_of(place)).collect()
    }
}
