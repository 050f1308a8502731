//! One look at the project: find what has changed, blame only on evidence, ask the judge, and act.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::{list, look_at};
use cofferdam_base::notice::Notice;
use cofferdam_os::names::SYSTEM;
use cofferdam_os::portable::Details;
use cofferdam_os::stamp::{FileId, FileStamp, Stamps};
use cofferdam_policy::boundary::{Provenance, git};
use cofferdam_policy::settings::{Host, authorship};

use super::baseline::Baseline;
use super::decide::{Action, Decider, Look, Response};
use super::evidence::Suspicion;
use super::item::{Content, Item};
use super::scan::{Change, Scan, Scanner, reopen_above};
use crate::project::provenance::ledger::Ledger;
use crate::project::provenance::origins;
use crate::project::provenance::refs::Tips;
use crate::project::provenance::vet::{self, Vet};
use crate::project::quarantine::{Quarantine, Repair};
use crate::state::{self, State};

pub(super) struct Watch {
    pub(super) baseline: Baseline,
    pub(super) scanner: Scanner,
    /// All that the last look was read from.
    pub(super) stamps: Stamps,
    pub(super) host: Host,
    pub(super) state: State,
    /// Warnings that have been given.
    said: BTreeSet<String>,
    /// New protected paths that were taken for the user's.
    pub(super) users: BTreeSet<PathBuf>,
}

impl Watch {
    pub(super) fn new(baseline: Baseline, scanner: Scanner, stamps: Stamps, host: &Host, state: &State) -> Self {
        Self {
            baseline,
            scanner,
            stamps,
            host: host.clone(),
            state: state.clone(),
            said: BTreeSet::new(),
            users: BTreeSet::new(),
        }
    }

    /// Writes down the commits that a running command may have made, and returns the tips from before.
    pub(super) fn note_commits(&mut self) -> Result<Tips> {
        let earlier = self.baseline.tips.clone();
        let tips = Tips::read(&self.baseline.top, self.host.home().as_deref(), &mut Stamps::default())?;
        self.move_tips(tips, Suspicion::Command, &mut Look::default()).map(|()| earlier)
    }

    /// Watches the protected paths that git has had removed from another sandbox.
    fn reopen_removed(&mut self, stamps: &mut Stamps, look: &mut Look) -> Result<()> {
        let mut replaced = Vec::new();
        for (path, file) in &self.baseline.mounted {
            stamps.note(path.parent().unwrap_or(path));
            if self.baseline.mount_over(path)?.is_none() {
                replaced.push((path.clone(), vet::removed_entry(path, file)));
            }
        }
        let removed = if replaced.is_empty() { Default::default() } else { Ledger::of_removed(&self.state).read()? };
        for (path, _) in replaced.into_iter().filter(|(_, entry)| removed.contains(entry)) {
            self.baseline.reopen(&path);
            look.is_changed = true;
        }
        Ok(())
    }

    /// `suspect` is asked once the project has been read, and only if something has changed.
    pub(super) fn look(
        &mut self,
        may_have_run: bool,
        before_reading: impl FnOnce(),
        suspect: impl FnOnce() -> Suspicion,
        response: Response,
        provenance: &Provenance,
    ) -> Look {
        let mut look = Look::default();
        if self.stamps.are_current() || !self.follow_project(may_have_run, &mut look) {
            return look;
        }
        before_reading();
        if may_have_run {
            let git_folders = self.baseline.checkouts.iter().map(|checkout| checkout.join(".git/config"));
            self.baseline
                .absent
                .keys()
                .cloned()
                .chain(git_folders)
                .for_each(|path| reopen_above(&path, &self.baseline));
        }
        let mut stamps = Stamps::default();
        let reopened = self.reopen_removed(&mut stamps, &mut look);
        let Scan { changes, mut failures } =
            self.scanner.scan(&self.baseline, self.host.home().as_deref(), &mut stamps);
        let read: Vec<_> = changes.into_iter().map(|change| (items_of(&change, &mut stamps), change)).collect();
        failures.extend(reopened.err());
        let tips = Tips::read(&self.baseline.top, self.host.home().as_deref(), &mut stamps);
        self.stamps = stamps;
        if read.is_empty() && failures.is_empty() && tips.as_ref().is_ok_and(|(tips, _)| *tips == self.baseline.tips) {
            return look;
        }

        let suspicion = suspect();
        tracing::debug!(?suspicion, changes = read.len(), "looked at the project");
        let earlier = self.baseline.tips.clone();
        failures.extend(tips.and_then(|tips| self.move_tips(tips, suspicion, &mut look)).err());
        let (vet, mut actions) = (Vet::new(&self.baseline, &earlier, &self.host, &self.state), Vec::new());
        let mut env_files = Vec::new();
        for (items, change) in read {
            let decider = Decider {
                baseline: &self.baseline,
                vet: &vet,
                suspicion,
                response,
                actions: &mut actions,
                look: &mut look,
            };
            match change {
                Change::EnvFile(file) => env_files.push(file),
                change => failures.extend(items.and_then(|items| decider.decide(change, items)).err()),
            }
        }
        for file in env_files {
            failures.extend(self.env_file(&file, suspicion, response, provenance, &mut look).err());
        }
        actions.into_iter().for_each(|action| self.act(action, suspicion, &mut look));
        for failure in failures {
            look.outdated_by.get_or_insert_with(|| self.baseline.workspace.clone());
            self.act(Action::Say(format!("part of the project could not be checked: {failure}")), suspicion, &mut look);
        }
        if look.has_waiting {
            self.stamps = Stamps::default();
        }
        look
    }

    /// Has the baseline speak of the folder that the sandbox really has. False if that cannot be found.
    fn follow_project(&mut self, may_have_run: bool, look: &mut Look) -> bool {
        let (old, identity) = (self.baseline.workspace.clone(), self.baseline.identity);
        let is_it = |path: &PathBuf| FileId::of(path).is_ok_and(|found| found == identity);
        if is_it(&old) {
            return true;
        }
        (look.outdated_by, look.has_moved) = (Some(old.clone()), true);
        let beside = old.parent().and_then(|parent| list(parent).ok()).unwrap_or_default();
        match beside.into_iter().filter(|(_, kind)| kind.is_dir()).map(|(path, _)| path).find(is_it) {
            Some(new) => {
                (self.baseline, self.scanner, look.is_changed) =
                    (self.baseline.clone().moved_to(&new), Scanner::default(), true);
                true
            }
            None => {
                if may_have_run {
                    let text =
                        format!("{} was moved or removed while a command ran, and could not be checked", old.display());
                    self.act(Action::Say(text), Suspicion::Command, look);
                }
                false
            }
        }
    }

    fn move_tips(
        &mut self,
        (tips, folders): (Tips, Vec<PathBuf>),
        suspicion: Suspicion,
        look: &mut Look,
    ) -> Result<()> {
        let (new, could_commit) =
            (tips.without(&self.baseline.tips), folders.iter().any(|folder| self.baseline.could_write(folder)));
        if suspicion.allows_writing() {
            if could_commit && new != Tips::default() {
                origins::note(&new, &self.baseline, &self.state)?;
            }
            Ledger::of_former_tips(&self.state, &self.baseline.top)
                .add(&self.baseline.tips.without(&tips).ids().collect::<Vec<_>>())?;
        }
        look.is_changed |= tips != self.baseline.tips;
        self.baseline.tips = tips;
        Ok(())
    }

    fn env_file(
        &mut self,
        file: &Path,
        suspicion: Suspicion,
        response: Response,
        provenance: &Provenance,
        look: &mut Look,
    ) -> Result<()> {
        let (workspace, stamp) = (&self.baseline.workspace, FileStamp::of(file));
        if let Some(found) = look_at(file)? {
            let is_suspect = self.baseline.could_write(file) && suspicion.falls_on(&found, &found, false);
            if is_suspect
                && *file == workspace.join(".env")
                && let Some(mark) = authorship::marker_file_for(file, workspace, &self.host)
                && self.baseline.env_mark.as_ref() != Some(&mark)
            {
                self.state.folder(authorship::FOLDER)?;
                state::write_atomically(&mark, b"1\n", 0o600)?;
            }
            match stamp {
                _ if is_suspect && response == Response::Wait => {
                    look.has_waiting = true;
                    return Ok(());
                }
                Some(stamp) if is_suspect && suspicion == Suspicion::Command => provenance.made(file, stamp),
                _ if found.is_file()
                    && !provenance.keeps_readable(
                        file,
                        workspace,
                        &self.baseline.top,
                        &mut git::Indexes::default(),
                    ) =>
                {
                    look.outdated_by.get_or_insert_with(|| file.to_owned());
                }
                _ => {}
            }
        }
        self.scanner.files.iter_mut().filter(|(known, _)| known == file).for_each(|(_, seen)| *seen = stamp);
        Ok(())
    }

    fn act(&mut self, action: Action, suspicion: Suspicion, look: &mut Look) {
        match action {
            Action::Accept(item) => {
                if let Some(failure) = self.note_addresses(&item, suspicion).err() {
                    look.notices.push(Notice::warning(failure));
                }
                self.baseline.accepted.insert(item.path.clone(), item.as_accepted());
                look.is_changed = true;
            }
            Action::HoldBack(path, repair) => {
                if let Some(Repair::File(text)) = &repair
                    && let Err(failure) = self.note_addresses_in(text)
                {
                    look.notices.push(Notice::warning(failure));
                }
                let who = if suspicion == Suspicion::Command { "a command" } else { "a job or a command" };
                let held = Quarantine::of(&self.state).hold_back(&path, repair.as_ref(), who);
                look.notices.push(held.notice);
                look.quarantined.extend(held.denial);
                look.is_held_open |= SYSTEM.is_windows() && repair.is_none() && path.symlink_metadata().is_ok();
                self.stamps = Stamps::default();
            }
            Action::Unlink(link) => look.is_changed |= self.baseline.links.remove(&link).is_some(),
            Action::Replace(path) => drop(look.outdated_by.get_or_insert(path)),
            Action::TakeForUsers(path) => {
                let text = format!("{} is new and was taken for yours; it is protected from now on", path.display());
                self.users.insert(path);
                self.act(Action::Say(text), suspicion, look);
            }
            Action::Say(text) => {
                if self.said.insert(text.clone()) {
                    look.notices.push(Notice::warning(text));
                }
            }
        }
    }

    /// A remote that a command has set must never be asked to vouch for a file.
    fn note_addresses(&self, item: &Item, suspicion: Suspicion) -> Result<()> {
        match &item.content {
            Content::File(text) if item.path.ends_with("config") && suspicion != Suspicion::Nobody => {
                self.note_addresses_in(text)
            }
            _ => Ok(()),
        }
    }

    fn note_addresses_in(&self, config: &[u8]) -> Result<()> {
        let entries = git::config::parse(config).unwrap_or_default();
        let addresses = entries.iter().filter(|entry| entry.key == "url").map(|entry| vet::address_entry(&entry.value));
        Ledger::of_sandboxes(&self.state, &self.baseline.top).add(&addresses.collect::<Vec<_>>())
    }
}

/// The files that a change is about, and what the path that holds them is.
fn items_of(change: &Change, stamps: &mut Stamps) -> Result<(Vec<Item>, Option<Details>)> {
    let (top, paths) = match change {
        Change::Uncovered { path, .. }
        | Change::Relinked { link: path, .. }
        | Change::StrayPointer(path)
        | Change::Unfinished(path) => (path.clone(), vec![path.clone()]),
        Change::CheckoutIsGitFolder(folder) => {
            (folder.join("HEAD"), git::CONTROLS.map(|name| folder.join(name)).into())
        }
        Change::EnvFile(_) | Change::NewGitFolder(..) | Change::Unmounted(_) => return Ok((Vec::new(), None)),
    };
    let mut items = Vec::new();
    for path in paths {
        items.extend(Item::all_at(&path, stamps).on("look at", &path)?);
    }
    Ok((items, look_at(&top)?))
}
