//! Turning what the lookout has heard into work for the next check.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cofferdam_os::feed::NotificationKind;
use cofferdam_os::stamp::Stamps;
use cofferdam_policy::boundary::{Boundary, NewPath, may_be_secret_file};

use super::baseline::Denied;
use super::covers::{fallen_mounts, has_any_in};
use super::item::Item;
use super::lookout::News;
use super::watch::Watch;

impl Watch {
    /// Returns whether a check has something to look at.
    pub(super) fn take_news(&mut self, news: News, boundary: &Boundary) -> bool {
        let has_missed_events =
            !news.is_complete || news.listed.iter().any(|entry| self.covers.is_denied(&entry.path, &self.baseline));
        let mut may_have_fallen = has_missed_events;
        let mut has_work = false;
        let mut arrivals = BTreeMap::new();
        if has_missed_events {
            self.covers.distrust_histories(&self.baseline);
        }
        for entry in news.listed {
            *arrivals.entry(entry.path).or_default() |= entry.kind == NotificationKind::MovedIn;
        }
        for notification in &news.notifications {
            may_have_fallen |= self.covers.hear(notification, &self.baseline);
            let path = notification.path.clone();
            has_work |= has_any_in(&self.baseline.absent, &path) && !notification.kind.is_in_place();
            // Whether a file holds secrets can depend on what is written to it.
            let is_of_interest = match notification.kind {
                NotificationKind::Removed => false,
                kind if kind.is_in_place() => path.file_name().is_some_and(may_be_secret_file),
                _ => true,
            };
            if is_of_interest {
                *arrivals.entry(path).or_default() |= notification.kind == NotificationKind::MovedIn;
            }
        }
        for (path, is_from_outside) in arrivals {
            has_work |= self.take_arrival(path, is_from_outside, boundary);
        }
        if may_have_fallen {
            self.covers.find_uncovered();
            has_work |= self.watch_fallen_mounts();
        }
        let is_watched = |path: &Path| self.baseline.absent.get(path) == Some(&Denied::Protected);
        for notification in news.notifications.iter().filter(|it| it.path.ancestors().any(is_watched)) {
            self.covers.hear_of_write(notification);
            has_work = true;
        }
        if has_work {
            self.forget_stamps();
        }
        has_work
    }

    fn take_arrival(&mut self, path: PathBuf, is_from_outside: bool, boundary: &Boundary) -> bool {
        if !path.parent().is_some_and(|folder| boundary.searches(folder)) {
            return false;
        }
        match boundary.classify_new(&path) {
            Some(NewPath::Secret) => {
                let is_users = is_from_outside || self.covers.was_hidden(&path);
                return self.scanner.add_secret_file(path, is_users);
            }
            Some(NewPath::Control) if self.baseline.could_write(&path) => {
                self.is_baseline_unstored = true;
                return self.baseline.absent.insert(path, Denied::Protected).is_none();
            }
            Some(NewPath::Forbidden) => {
                self.covers.due.insert(path);
            }
            Some(NewPath::Listed) => self.scanner.add_listed(path),
            Some(NewPath::Control) | None => return false,
        }
        true
    }

    /// From now on they are checked as paths that were absent are.
    fn watch_fallen_mounts(&mut self) -> bool {
        if !self.covers.can_fall {
            return false;
        }
        let fallen = fallen_mounts(&self.baseline);
        for path in &fallen {
            // A repository that has gone as a whole is none of the sandbox's any more, and a new one is judged as new.
            let has_lost_folder = path.parent().is_some_and(|folder| !folder.exists());
            if has_lost_folder || self.was_removed_for_git(path).unwrap_or(false) {
                self.baseline.watch_unmounted(path);
            } else {
                let former = self.covers.take_former_content(path);
                self.baseline.watch_fallen(path, former);
                self.unjudged_saves.push(path.clone());
            }
            self.is_baseline_unstored = true;
        }
        !fallen.is_empty()
    }

    /// Accepts the protected files that the host has saved and nothing has touched since, whatever else has run.
    pub(super) fn accept_saves(&mut self, boundary: &Boundary) {
        let mut saved = Vec::new();
        for path in std::mem::take(&mut self.unjudged_saves) {
            if let Ok(Some(item)) = Item::at(&path) {
                saved.push(item);
            }
        }
        if saved.is_empty() {
            return;
        }
        // The feed must vouch for all the time until the files were read.
        let news = self.lookout.listen(boundary);
        self.take_news(news, boundary);
        for item in saved.into_iter().filter(|item| self.covers.is_as_saved(&item.path) && item.found.is_file()) {
            self.baseline.accepted.insert(item.path.clone(), item.fingerprint());
            self.baseline.fallen.insert(item.path.clone(), item.bytes().map(<[u8]>::to_vec));
        }
    }

    /// Whether all files at the protected `path` are as a check has accepted them.
    pub(super) fn is_accepted(&self, path: &Path) -> bool {
        let is_accepted = |item: &Item| self.baseline.has_accepted(&item.path, &item.fingerprint());
        Item::all_at(path, &mut Stamps::default()).is_ok_and(|items| items.iter().all(is_accepted))
    }
}
