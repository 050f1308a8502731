//! Deciding what is to be done about each change, from the evidence and the judge's word.

use std::path::{Path, PathBuf};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::look_at;
use cofferdam_base::notice::Notice;
use cofferdam_os::portable::Details;
use cofferdam_os::stamp::FileId;

use super::baseline::Baseline;
use super::evidence::Suspicion;
use super::item::{Content, Item};
use super::scan::Change;
use crate::outcome::Denial;
use crate::project::provenance::vet::{Judgement, Vet, git_folder};
use crate::project::quarantine::Repair;

/// What is to be done about what the sandbox is to blame for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Response {
    HoldBack,
    /// Nothing yet: the command is still running, and may not have finished with the path.
    Wait,
}

#[derive(Default)]
pub(super) struct Look {
    /// What commands wrote at protected paths, and is now in quarantine.
    pub(super) quarantined: Vec<Denial>,
    pub(super) notices: Vec<Notice>,
    /// A path that needs a mount which the sandbox lacks.
    pub(super) outdated_by: Option<PathBuf>,
    /// Whether the project is no longer where it was.
    pub(super) has_moved: bool,
    /// The checkouts of the git folders that the sandbox has added.
    pub(super) new_checkouts: Vec<PathBuf>,
    /// Whether something that the sandbox is to blame for has been left for a later look.
    pub(super) has_waiting: bool,
    /// Whether something could not be taken to quarantine, as on Windows while a process has it open.
    pub(super) is_held_open: bool,
    /// Whether the baseline is to be stored again.
    pub(super) is_changed: bool,
}

/// What is to be done about one change.
pub(super) enum Action {
    Accept(Item),
    HoldBack(PathBuf, Option<Repair>),
    Unlink(PathBuf),
    Replace(PathBuf),
    TakeForUsers(PathBuf),
    Say(String),
}

/// Decides what is to be done. It changes nothing.
pub(super) struct Decider<'a> {
    pub(super) baseline: &'a Baseline,
    pub(super) vet: &'a Vet<'a>,
    pub(super) suspicion: Suspicion,
    pub(super) response: Response,
    pub(super) actions: &'a mut Vec<Action>,
    pub(super) look: &'a mut Look,
}

impl Decider<'_> {
    pub(super) fn decide(mut self, change: Change, (items, top): (Vec<Item>, Option<Details>)) -> Result<()> {
        match (change, top) {
            (Change::Unmounted(path), _) => self.actions.push(Action::Replace(path)),
            (Change::NewGitFolder(folder, checkout), _) => {
                if self.suspicion == Suspicion::Command {
                    self.look.new_checkouts.extend(checkout);
                }
                self.actions.push(Action::Replace(folder));
            }
            (Change::Relinked { link, text }, top) => self.relinked(link, text, items, top)?,
            (Change::Uncovered { path, git_folder }, Some(top)) => {
                self.uncovered(path, git_folder.as_deref(), items, &top)?
            }
            (Change::StrayPointer(path), Some(top)) => self.uncovered(path, None, items, &top)?,
            (Change::CheckoutIsGitFolder(folder), Some(head)) => self.checkout_is_git_folder(&folder, items, &head)?,
            (Change::Unfinished(_), Some(top)) => items.into_iter().for_each(|item| self.unfinished(item, &top)),
            (Change::EnvFile(_), _) | (_, None) => {}
        }
        Ok(())
    }

    fn is_suspect(&self, item: &Item, top: &Details) -> bool {
        let was_there =
            self.baseline.accepted.get(&item.path).is_some_and(|known| known.file == FileId::from(&item.found));
        self.baseline.could_write(&item.path) && self.suspicion.falls_on(&item.found, top, was_there)
    }

    fn hold_back(&mut self, path: PathBuf, repair: Option<Repair>) {
        match self.response {
            Response::HoldBack => self.actions.push(Action::HoldBack(path, repair)),
            Response::Wait => self.look.has_waiting = true,
        }
    }

    fn uncovered(&mut self, path: PathBuf, git_folder: Option<&Path>, items: Vec<Item>, top: &Details) -> Result<()> {
        let (count, mut failed, mut is_the_users) = (items.len(), Vec::new(), false);
        for item in items {
            if item.is_accepted(self.baseline) || self.baseline.is_granted(&item.path, &path) {
                continue;
            }
            let is_suspect = self.is_suspect(&item, top);
            // Git's own files are worth no word unless they name a program.
            let needs_judging = is_suspect || git_folder.is_some();
            let judgement =
                match if needs_judging { self.vet.content(&item, git_folder) } else { Ok(Judgement::Fails(None)) } {
                    Ok(judgement) => judgement,
                    Err(error) => {
                        self.actions.push(Action::Say(format!("{} could not be judged: {error}", item.path.display())));
                        Judgement::Fails(None)
                    }
                };
            match judgement {
                Judgement::Fails(remainder) if is_suspect => failed.push((item.path, remainder)),
                judgement => {
                    is_the_users |= judgement != Judgement::Passes;
                    self.actions.push(Action::Accept(item));
                }
            }
        }
        let is_whole = failed.len() == count && count > 0 && git_folder.is_none();
        if is_whole {
            self.hold_back(path, None);
            return Ok(());
        }
        let is_left = failed.len() < count || top.is_dir();
        failed.into_iter().for_each(|(path, remainder)| self.hold_back(path, remainder.map(Repair::File)));
        if is_the_users {
            self.actions.push(Action::TakeForUsers(path.clone()));
        }
        let stays_watched =
            !is_the_users && git_folder.is_some_and(|folder| self.baseline.git_watched.contains(folder));
        if is_left && !stays_watched && !git_folder::COUNTERS.iter().any(|name| path.ends_with(name)) {
            self.actions.push(Action::Replace(path));
        }
        Ok(())
    }

    fn relinked(&mut self, link: PathBuf, text: PathBuf, items: Vec<Item>, top: Option<Details>) -> Result<()> {
        let may_stay = match &top {
            // What is gone has no time of its own, but its folder has.
            None => {
                let folder = look_at(link.parent().unwrap_or(&link))?;
                let is_suspect = folder.is_some_and(|folder| {
                    self.suspicion.allows_writing() && self.suspicion.falls_on(&folder, &folder, true)
                });
                !is_suspect || self.vet.absence(&link)?
            }
            Some(top) => {
                let mut may_stay = true;
                for item in items.iter().filter(|item| self.is_suspect(item, top)) {
                    may_stay &= self.vet.content(item, None)? == Judgement::Passes;
                }
                may_stay
            }
        };
        if may_stay {
            self.actions.extend([Action::Unlink(link.clone()), Action::Replace(link)]);
        } else {
            self.hold_back(link, Some(Repair::Link(text)));
        }
        Ok(())
    }

    /// Its `config` and `hooks` may be the project's own files. Without `HEAD` they mean nothing to git.
    fn checkout_is_git_folder(&mut self, folder: &Path, items: Vec<Item>, head: &Details) -> Result<()> {
        let (head_file, real_head) = (folder.join("HEAD"), folder.join(".git/HEAD"));
        let mut is_rigged = false;
        for item in items {
            if item.is_accepted(self.baseline) {
                continue;
            }
            if !self.is_suspect(&item, &item.found) && !self.suspicion.falls_on(head, head, false) {
                self.actions.push(Action::Accept(item));
            } else if self.vet.content(&item, Some(folder))? != Judgement::Passes {
                is_rigged = true;
            }
        }
        if is_rigged && self.baseline.could_write(&head_file) {
            if look_at(&real_head)?.is_none()
                && folder.join(".git").is_dir()
                && let Some(Item { content: Content::File(text), .. }) = Item::at(&head_file).on("read", &head_file)?
            {
                self.hold_back(real_head, Some(Repair::File(text)));
            }
            self.hold_back(head_file, None);
        }
        Ok(())
    }

    /// The user may well want it, so it is only reported.
    fn unfinished(&mut self, item: Item, top: &Details) {
        let Some(command) = git_folder::pending_command(&item) else { return };
        if item.is_accepted(self.baseline) {
            return;
        }
        if self.is_suspect(&item, top) && self.response == Response::Wait {
            self.look.has_waiting = true;
            return;
        }
        if self.is_suspect(&item, top) {
            self.look.notices.push(Notice::warning(format_args!(
                "a command left git stopped, and `--continue` outside the sandbox would run `{command}`: \
                 continue inside, or read {} first",
                item.path.display()
            )));
        }
        self.actions.push(Action::Accept(item));
    }
}
