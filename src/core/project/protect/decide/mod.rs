//! The third stage of a check: what is to be done about each change. It reads nothing and changes nothing.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cofferdam_os::stamp::FileStamp;

use super::attribute::{AttributedChange, AttributedFile, Author};
use super::baseline::{Baseline, Fingerprint};
use super::evidence::Suspicion;
use super::item::Snapshot;
use super::observe::FileKind;
use super::scan::Change;
use crate::project::provenance::vet::git_folder::COUNTERS;
use crate::project::quarantine::Repair;

/// What is to be done about what the sandbox is to blame for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Response {
    HoldBack,
    /// Nothing yet: the command is still running, and may not have finished with the path.
    Wait,
}

/// A fact that a decision needs, and that the observation lacks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Question {
    /// Is this file harmless? `git_folder` is the one that it is a control of, if any.
    Content { path: PathBuf, git_folder: Option<PathBuf> },
    /// Does a commit of the user's remove this link?
    Removal(PathBuf),
    /// Would this file of a stopped rebase make `--continue` run a program?
    PendingCommand(PathBuf),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Verdict {
    Passes,
    Fails,
    FailsInPart {
        harmless_part: Vec<u8>,
    },
    WouldRun(String),
    /// Judging failed with this error. It counts as `Fails`.
    Unknown(String),
    /// A remote is being asked. It counts as `Fails`, but nothing is held back yet.
    AwaitsRemote,
}

pub(super) type Verdicts = BTreeMap<Question, Verdict>;

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    /// Lets this version of a file stay, in later checks too.
    Accept {
        path: PathBuf,
        fingerprint: Fingerprint,
    },
    HoldBack(HoldBack),
    /// Leaves a suspect for the check after its command.
    Wait,
    /// The sandbox lacks a mount on this path.
    Mount(PathBuf),
    /// And what runs in it must not wait for that.
    CoverNow(PathBuf),
    /// Stops expecting this link.
    ForgetLink(PathBuf),
    TakeForUsers(PathBuf),
    EnvFile(EnvFileAction),
    Warn(String),
    WarnOnce(String),
}

/// Moves a path to quarantine.
#[derive(Debug, PartialEq)]
pub(super) struct HoldBack {
    pub(super) path: PathBuf,
    /// What the decision was made on.
    pub(super) observed: Snapshot,
    pub(super) repair: Option<Repair>,
}

#[derive(Debug, PartialEq)]
pub(super) struct EnvFileAction {
    pub(super) path: PathBuf,
    pub(super) stamp: Option<FileStamp>,
    /// Whether Cofferdam's own settings in it are to be marked as a command's.
    pub(super) distrusts_settings: bool,
    pub(super) treatment: EnvTreatment,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum EnvTreatment {
    /// A command made it, so it holds nothing that is secret from commands.
    KeepReadable,
    /// A job or the user made it, so it may hold the user's secrets.
    CoverUnlessKnown,
    /// It is the user's, and only git can vouch for it.
    CoverUnlessTracked,
    /// It holds nothing.
    Ignore,
}

/// All that a decision depends on, besides the changes.
pub(super) struct Decider<'a> {
    pub(super) baseline: &'a Baseline,
    pub(super) verdicts: &'a Verdicts,
    pub(super) suspicion: Suspicion,
    pub(super) response: Response,
}

/// What [`Decider::decide`] has to know about these changes.
pub(super) fn questions(changes: &[AttributedChange]) -> Vec<Question> {
    let mut questions = Vec::new();
    for attributed in changes {
        if let Change::Relinked { link, .. } = &attributed.change
            && attributed.author == Author::Sandbox
        {
            questions.push(Question::Removal(link.clone()));
        }
        for file in &attributed.files {
            questions.extend(question_about(file, &attributed.change));
        }
    }
    questions
}

fn question_about(file: &AttributedFile, change: &Change) -> Option<Question> {
    let path = file.path.clone();
    match (change, file.author) {
        (_, Author::Irrelevant) => None,
        (Change::Unfinished(_), _) => Some(Question::PendingCommand(path)),
        // The user's own git files are judged too, since they are worth no notice unless they name a program.
        (Change::Uncovered { git_folder: Some(folder), .. }, _)
        | (Change::CheckoutIsGitFolder(folder), Author::Sandbox) => {
            Some(Question::Content { path, git_folder: Some(folder.clone()) })
        }
        (_, Author::Sandbox) => Some(Question::Content { path, git_folder: None }),
        (_, Author::User) => None,
    }
}

impl Decider<'_> {
    pub(super) fn decide(&self, changes: &[AttributedChange]) -> Vec<Action> {
        let mut actions = Vec::new();
        for (question, verdict) in self.verdicts {
            if let Verdict::Unknown(error) = verdict {
                let (Question::Content { path, .. } | Question::Removal(path) | Question::PendingCommand(path)) =
                    question;
                actions.push(Action::WarnOnce(format!("{} could not be judged: {error}", path.display())));
            }
        }
        for attributed in changes {
            let asked = questions(std::slice::from_ref(attributed));
            let awaits_remote = asked.iter().any(|it| self.verdicts.get(it) == Some(&Verdict::AwaitsRemote));
            let response = match &attributed.change {
                _ if awaits_remote => Response::Wait,
                // No command has any business there, and the mount cannot come back until it is settled.
                Change::Uncovered { path, .. } if self.baseline.fallen.contains_key(path) => Response::HoldBack,
                _ => self.response,
            };
            actions.extend(Decider { response, ..*self }.decide_one(attributed));
        }
        // The first path that needs a mount is the one that the user is told of, and a secret matters most.
        actions.sort_by_key(|action| !matches!(action, Action::EnvFile(_)));
        actions
    }

    fn decide_one(&self, attributed: &AttributedChange) -> Vec<Action> {
        match &attributed.change {
            Change::Unmounted(path) => vec![Action::Mount(path.clone())],
            Change::NewGitFolder { folder } => vec![Action::Mount(folder.clone())],
            Change::Listed(path) if attributed.author == Author::User => vec![Action::CoverNow(path.clone())],
            Change::Listed(path) => vec![Action::Mount(path.clone())],
            Change::EnvFile { path, stamp, .. } => vec![self.env_file(attributed, path, *stamp)],
            Change::Relinked { link, text } => self.relinked(attributed, link, text),
            // It went away while it was being observed.
            _ if attributed.kind.is_none() => Vec::new(),
            Change::Uncovered { path, git_folder } => self.uncovered(attributed, path, git_folder.as_deref()),
            Change::StrayPointer(path) => self.uncovered(attributed, path, None),
            Change::CheckoutIsGitFolder(folder) => self.checkout_is_git_folder(attributed, folder),
            Change::Unfinished(_) => self.unfinished(attributed),
        }
    }

    /// What has not been judged fails.
    fn verdict(&self, question: Option<Question>) -> &Verdict {
        match question {
            Some(question) => self.verdicts.get(&question).unwrap_or(&Verdict::Fails),
            None => &Verdict::Fails,
        }
    }

    fn verdict_on(&self, file: &AttributedFile, change: &Change) -> &Verdict {
        self.verdict(question_about(file, change))
    }

    fn may_not_stay(&self, file: &AttributedFile, change: &Change) -> bool {
        file.author == Author::Sandbox && *self.verdict_on(file, change) != Verdict::Passes
    }

    fn hold_back(&self, path: &Path, observed: Snapshot, repair: Option<Repair>) -> Action {
        match self.response {
            Response::HoldBack => Action::HoldBack(HoldBack { path: path.to_owned(), observed, repair }),
            Response::Wait => Action::Wait,
        }
    }

    fn former_version(&self, path: &Path) -> Option<Repair> {
        self.baseline.former_content(path).map(|content| Repair::File(content.to_vec()))
    }

    fn uncovered(&self, attributed: &AttributedChange, path: &Path, git_folder: Option<&Path>) -> Vec<Action> {
        let AttributedChange { change, files, .. } = attributed;
        let staying = files.iter().filter(|file| !self.may_not_stay(file, change)).count();
        // Git needs its own folders, so there the files go one by one.
        if staying == 0 && !files.is_empty() && git_folder.is_none() {
            return vec![self.hold_back(path, snapshot_of(files), self.former_version(path))];
        }

        let mut actions = Vec::new();
        let mut is_the_users = false;
        for file in files {
            match (file.author, self.verdict_on(file, change)) {
                (Author::Irrelevant, _) => {}
                (_, Verdict::Passes) => actions.push(accept(file)),
                (Author::User, _) => {
                    is_the_users = true;
                    actions.push(accept(file));
                }
                (Author::Sandbox, Verdict::FailsInPart { harmless_part }) => {
                    let repair = Repair::File(harmless_part.clone());
                    actions.push(self.hold_back(&file.path, snapshot_of([file]), Some(repair)));
                }
                (Author::Sandbox, _) => {
                    actions.push(self.hold_back(&file.path, snapshot_of([file]), self.former_version(&file.path)));
                }
            }
        }
        if self.baseline.fallen.contains_key(path) {
            actions.push(Action::CoverNow(path.to_owned()));
            return actions;
        }
        if is_the_users {
            actions.push(Action::TakeForUsers(path.to_owned()));
        }

        let is_still_there = staying > 0 || attributed.kind == Some(FileKind::Folder);
        // A repository that a command made gets no mounts, so that commands can remove it again.
        let is_only_watched = git_folder.is_some_and(|folder| self.baseline.git_watched.contains(folder));
        let is_counter = COUNTERS.iter().any(|name| path.ends_with(name));
        if is_still_there && !is_counter && (is_the_users || !is_only_watched) {
            actions.push(Action::Mount(path.to_owned()));
        }
        actions
    }

    fn relinked(&self, attributed: &AttributedChange, link: &Path, text: &Path) -> Vec<Action> {
        let AttributedChange { change, files, author, .. } = attributed;
        let is_wrongly_removed =
            *author == Author::Sandbox && *self.verdict(Some(Question::Removal(link.to_owned()))) != Verdict::Passes;
        let is_wrongly_replaced = files.iter().any(|file| self.may_not_stay(file, change));
        if is_wrongly_removed || is_wrongly_replaced {
            vec![self.hold_back(link, snapshot_of(files), Some(Repair::Link(text.to_owned())))]
        } else {
            vec![Action::ForgetLink(link.to_owned()), Action::Mount(link.to_owned())]
        }
    }

    /// Only `HEAD` is held back. `config` and `hooks` may be the project's own, and mean nothing to git without it.
    fn checkout_is_git_folder(&self, attributed: &AttributedChange, folder: &Path) -> Vec<Action> {
        let AttributedChange { change, files, head, .. } = attributed;
        let mut actions: Vec<_> = files.iter().filter(|file| file.author == Author::User).map(accept).collect();
        let head_path = folder.join("HEAD");
        let is_rigged = files.iter().any(|file| self.may_not_stay(file, change));
        if is_rigged
            && self.baseline.could_write(&head_path)
            && let Some(head) = head
        {
            if let Some(text) = &head.text_to_put_back {
                let repair = Repair::File(text.clone());
                actions.push(self.hold_back(&folder.join(".git/HEAD"), Snapshot::default(), Some(repair)));
            }
            actions.push(self.hold_back(&head_path, head.snapshot.clone(), None));
        }
        actions
    }

    /// The user may well want the rebase as it is, so it is only reported.
    fn unfinished(&self, attributed: &AttributedChange) -> Vec<Action> {
        let mut actions = Vec::new();
        for file in &attributed.files {
            let Verdict::WouldRun(command) = self.verdict_on(file, &attributed.change) else { continue };
            if file.author == Author::Sandbox {
                if self.response == Response::Wait {
                    actions.push(Action::Wait);
                    continue;
                }
                actions.push(Action::Warn(format!(
                    "a command left git stopped, and `--continue` outside the sandbox would run `{command}`: \
                     continue inside, or read {} first",
                    file.path.display()
                )));
            }
            actions.push(accept(file));
        }
        actions
    }

    fn env_file(&self, attributed: &AttributedChange, path: &Path, stamp: Option<FileStamp>) -> Action {
        let is_suspect = attributed.author == Author::Sandbox;
        let had_command = matches!(self.suspicion, Suspicion::Command | Suspicion::NoNewFilesSince(_));
        let is_empty = stamp.is_some_and(|stamp| stamp.size == 0);
        let treatment = if attributed.kind != Some(FileKind::File) {
            EnvTreatment::Ignore
        } else if had_command && (is_suspect || is_empty) {
            EnvTreatment::KeepReadable
        } else if is_empty && self.suspicion != Suspicion::Nobody {
            // A job may be about to fill it.
            EnvTreatment::Ignore
        } else if is_suspect {
            EnvTreatment::CoverUnlessKnown
        } else {
            EnvTreatment::CoverUnlessTracked
        };
        let distrusts_settings = is_suspect && path == self.baseline.workspace.join(".env");
        Action::EnvFile(EnvFileAction { path: path.to_owned(), stamp, distrusts_settings, treatment })
    }
}

fn accept(file: &AttributedFile) -> Action {
    Action::Accept { path: file.path.clone(), fingerprint: file.fingerprint.clone() }
}

fn snapshot_of<'a>(files: impl IntoIterator<Item = &'a AttributedFile>) -> Snapshot {
    files.into_iter().map(|file| (file.path.clone(), file.fingerprint.clone())).collect()
}
