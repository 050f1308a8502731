//! Putting the copy's changes in place on the host, path by path.
//!
//! Nothing here waits for the guest, so a cut cannot stop it halfway.

use std::collections::HashMap;

use cofferdam_base::error::{Error, ErrorKind};

use super::digest::Digest;
use super::hold::CONFLICT;
use super::model::{Difference, Side};
use super::run::Run;
use super::write::Obstacle;
use crate::project::git_paths::GitPart;

pub(super) const LACKS_AN_OBJECT: &str = "another of git's files could not come back with it";

/// The order in which new things arrive. No ref may name an object that has yet to come.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Folder,
    Object,
    /// Git finds a pack by its index.
    PackIndex,
    Ordinary,
    OtherOfGits,
    /// A protected file is judged by the commits that have come.
    Protected,
}

/// The pulls of one pass that belong to no unit.
#[derive(Default)]
pub(super) struct Pulls {
    protected: Vec<Difference>,
    removals: Vec<Difference>,
    /// These are tried again after the removals.
    blocked: Vec<Difference>,
    /// The files that have arrived, by size. A file with the same bytes as one of them was only moved.
    arrived: HashMap<u64, Vec<Digest>>,
    /// Where the host's version has stayed, and the copy is to get it.
    pub(super) rejected: Vec<Difference>,
}

impl Run<'_, '_> {
    /// Pulls what is new, so that a failure never leaves a moved file at neither of its paths. `differences` are in the
    /// order of their paths.
    pub(super) fn begin_pulls(&mut self, differences: Vec<Difference>) -> Pulls {
        let mut pulls = Pulls::default();
        let mut arrivals = Vec::new();
        for difference in differences {
            if difference.copy.is_absent() || difference.changes_kind() {
                pulls.removals.push(difference);
            } else {
                arrivals.push((self.rank(&difference), difference));
            }
        }
        arrivals.sort_by_key(|(rank, difference)| (*rank, difference.copy.size()));
        for (rank, difference) in arrivals {
            if rank == Rank::Protected {
                pulls.protected.push(difference);
            } else if let Some(blocked) = self.put(difference, &mut pulls) {
                pulls.blocked.push(blocked);
            }
        }
        pulls
    }

    /// Pulls the protected files, the removals, and what those made room for.
    pub(super) fn finish_pulls(&mut self, pulls: &mut Pulls) {
        let lacks_commits = self.has_obstacle_in_git();
        for difference in std::mem::take(&mut pulls.protected) {
            if lacks_commits {
                self.postpone(&difference, "it is protected, and git's state could not come back with it");
            } else if let Some(blocked) = self.put(difference, pulls) {
                pulls.blocked.push(blocked);
            }
        }
        let must_wait = self.must_deletions_wait();
        for difference in std::mem::take(&mut pulls.removals).into_iter().rev() {
            if must_wait && !pulls.has_content_of(&difference.host) {
                self.postpone_deletion(&difference);
            } else {
                self.remove(difference, pulls);
            }
        }
        let mut blocked = std::mem::take(&mut pulls.blocked);
        blocked.sort_by_cached_key(|difference| (self.rank(difference), difference.path.clone()));
        for difference in blocked {
            let Some(difference) = self.put(difference, pulls) else { continue };
            if must_wait && !self.mirror.knows_parent_of(&difference.path) {
                self.postpone(&difference, "its folder could not come back");
            } else {
                // What is in a folder that was held back shares its reason.
                let above = difference.path.ancestors().skip(1).filter_map(|folder| self.mirror.held.get(folder));
                let why = above.filter(|held| !held.is_resolved).last().map_or(CONFLICT, |held| &held.why).to_owned();
                pulls.rejected.extend(self.reject(difference, &why));
            }
        }
    }

    pub(super) fn postpone_deletion(&mut self, difference: &Difference) {
        if !self.stuck.is_empty() {
            let why = "its removal waits for another file, to which it may have been moved";
            if difference.copy.is_absent() {
                self.context.policy.not_pulled(&self.mirror.root.join(&difference.path), None, why);
            } else {
                self.postpone(difference, why);
            }
        }
        self.wait_for_obstacle(&difference.path);
    }

    fn rank(&self, difference: &Difference) -> Rank {
        if difference.copy.is_folder() {
            return Rank::Folder;
        }
        if self.context.policy.is_protected(&self.real(&difference.path)) {
            return Rank::Protected;
        }
        match difference.git_part() {
            None => Rank::Ordinary,
            Some(GitPart::Object) if difference.path.extension() == Some("idx".as_ref()) => Rank::PackIndex,
            Some(GitPart::Object) => Rank::Object,
            Some(_) => Rank::OtherOfGits,
        }
    }

    /// Gives `difference` back if something is in its way.
    fn put(&mut self, mut difference: Difference, pulls: &mut Pulls) -> Option<Difference> {
        if let Some(git) = &difference.git
            && git.part.is_state()
            && !difference.copy.is_folder()
            && self.has_obstacle_in(&git.repository)
        {
            self.postpone(&difference, LACKS_AN_OBJECT);
            return None;
        }
        let wanted = difference.copy.clone();
        let is_object = difference.git_part() == Some(GitPart::Object);
        match self.write(&mut difference, &wanted) {
            Ok(()) => self.note_arrival(&difference, pulls),
            Err(Obstacle::Blocked) if self.may_have_come_another_way(&difference) => self.pull_again(&difference.path),
            Err(Obstacle::Blocked) => return Some(difference),
            // Refs need it, so the copy must keep it.
            Err(Obstacle::Refused(why)) if is_object => {
                let path = self.real(&difference.path);
                self.context.fail(Error::new(ErrorKind::Io, format_args!("cannot write {}: {why}", path.display())));
                self.give_up_pulling(&difference.path);
            }
            Err(Obstacle::Refused(why)) => pulls.rejected.extend(self.reject(difference, &why)),
            Err(Obstacle::InUse) => self.wait_until_closed(&difference),
            Err(Obstacle::Failed(error)) => self.fail_to_pull(&difference, error),
        }
        None
    }

    pub(super) fn fail_to_pull(&mut self, difference: &Difference, error: Error) {
        self.context.fail(error);
        self.give_up_pulling(&difference.path);
        self.postpone(difference, "it could not be written on the host");
    }

    /// Another session or the user may have added the same object or folder to git. The next pass then finds it alike.
    fn may_have_come_another_way(&self, difference: &Difference) -> bool {
        let Some(git) = &difference.git else { return false };
        let is_worth_a_pass = git.part == GitPart::Object || !self.is_last_pass;
        is_worth_a_pass && difference.host.is_absent() && self.is_shared_folder(&git.repository)
    }

    fn note_arrival(&mut self, difference: &Difference, pulls: &mut Pulls) {
        match &difference.git {
            Some(git) if git.checkout == difference.path && difference.common.is_none() => {
                self.mirror.made_in_copy.insert(difference.path.clone());
            }
            Some(_) => {}
            None => pulls.arrived.entry(difference.copy.size()).or_default().extend(difference.copy.digest.clone()),
        }
        self.agree_after_pull(difference, false);
    }

    fn remove(&mut self, mut difference: Difference, pulls: &mut Pulls) {
        match self.write(&mut difference, &Side::default()) {
            Ok(()) => {
                self.mirror.agree(&difference);
                if !difference.copy.is_absent() {
                    pulls.blocked.push(difference);
                }
            }
            // It holds what the copy never had.
            Err(Obstacle::Blocked) if difference.host.is_folder() && difference.copy.is_absent() => {
                pulls.rejected.push(difference);
            }
            Err(Obstacle::Blocked) => pulls.rejected.extend(self.reject(difference, CONFLICT)),
            Err(Obstacle::Refused(why)) => pulls.rejected.extend(self.reject(difference, &why)),
            Err(Obstacle::InUse) => self.wait_until_closed(&difference),
            Err(Obstacle::Failed(error)) => self.fail_to_pull(&difference, error),
        }
    }
}

impl Pulls {
    fn has_content_of(&self, file: &Side) -> bool {
        let (Some(digest), Some(arrived)) = (&file.digest, self.arrived.get(&file.size())) else { return false };
        arrived.contains(digest)
    }
}
