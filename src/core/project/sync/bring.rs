//! Putting the copy's changes in place on the host. Nothing here waits for the guest, so a cut cannot stop it halfway.

use std::path::Path;

use cofferdam_base::error::{Error, ErrorKind, IoContext, Result};
use cofferdam_protocol::sync::{Action, Change, Stat, Trouble, What};

use super::content::Spool;
use super::model::{Common, Difference, Mirror, ToGit};
use super::terms::{Admission, Arrival, Terms};

const CONFLICT: &str = "it was changed on the host too";

struct Bringing<'a> {
    mirror: &'a mut Mirror,
    spool: Option<&'a Spool>,
    terms: &'a mut dyn Terms,
    /// Where the copy is to get the host's version.
    undone: Vec<Difference>,
    /// Whether an object could not be put in place. The rest of git's state then stays as the host has it.
    lacks_an_object: bool,
}

enum Attempt {
    Done(Option<Stat>),
    /// Something is in the way, or its folder is missing.
    Blocked,
    Refused(String),
}

/// What makes a path hold what `stat` describes.
pub(super) fn action_for(stat: Option<&Stat>, has_same_bytes: bool) -> Action {
    match stat {
        None => Action::Remove { along: Vec::new() },
        Some(&Stat { what: What::File, mode, stamp, .. }) if has_same_bytes => {
            Action::Adjust { mode, modified: stamp.modified }
        }
        Some(&Stat { what: What::File, mode, stamp, .. }) => Action::Write { mode, modified: stamp.modified },
        Some(&Stat { what: What::Folder, mode, .. }) => Action::Folder { mode },
        Some(Stat { what: What::Link(text), .. }) => Action::Link(text.clone()),
    }
}

impl Mirror {
    /// Both lists are in the order of their paths. Returns where the host's version has stayed.
    pub(super) fn bring(
        &mut self,
        back: Vec<Difference>,
        conflicts: Vec<Difference>,
        spool: Option<&Spool>,
        terms: &mut dyn Terms,
    ) -> Result<Vec<Difference>> {
        let mut bringing = Bringing { mirror: self, spool, terms, undone: Vec::new(), lacks_an_object: false };
        conflicts.into_iter().try_for_each(|difference| bringing.undo(difference, CONFLICT))?;
        let (removals, mut arrivals): (Vec<_>, Vec<_>) =
            back.into_iter().partition(|it| it.far.stat.is_none() || it.changes_kind());
        arrivals.sort_by_cached_key(|it| bringing.rank(it));

        // First what is new, so that a failure never leaves a moved file at neither of its paths.
        let mut blocked = Vec::new();
        for difference in arrivals {
            blocked.extend(bringing.put(difference)?);
        }
        for difference in removals.into_iter().rev() {
            blocked.extend(bringing.remove(difference)?);
        }
        blocked.sort_by_cached_key(|it| (bringing.rank(it), it.path.clone()));
        for difference in blocked {
            if let Some(difference) = bringing.put(difference)? {
                bringing.undo(difference, CONFLICT)?;
            }
        }
        Ok(bringing.undone)
    }

    pub(super) fn change(&self, path: &Path, was: Option<&Stat>, action: Action) -> Change {
        let takes_gits_lock = matches!(self.to_git(path, false), ToGit::Index | ToGit::State);
        Change { path: path.to_owned(), was: was.cloned(), action, takes_gits_lock }
    }
}

fn pieces<'a>(spool: Option<&'a Spool>, it: &Difference) -> impl Iterator<Item = std::io::Result<Vec<u8>>> + use<'a> {
    spool.zip(it.spooled.clone()).into_iter().flat_map(|(spool, range)| spool.pieces(range))
}

impl Bringing<'_> {
    /// No ref may name an object that has yet to come, and a protected file is judged by the commits that have.
    fn rank(&self, Difference { path, far, .. }: &Difference) -> u8 {
        match self.mirror.to_git(path, far.is_folder()) {
            _ if far.is_folder() => 0,
            _ if self.terms.is_protected(&self.mirror.root.join(path)) => 5,
            ToGit::Object if path.extension().is_none_or(|ending| ending != "idx") => 1,
            ToGit::Object => 2,
            ToGit::Nothing => 3,
            ToGit::Index | ToGit::State | ToGit::Draft => 4,
        }
    }

    /// Gives it back if it is blocked.
    fn put(&mut self, difference: Difference) -> Result<Option<Difference>> {
        let to_git = self.mirror.to_git(&difference.path, difference.far.is_folder());
        let attempt = match self.make(&difference, difference.far.stat.as_ref())? {
            Attempt::Blocked if self.has_come_another_way(&difference) => return Ok(None),
            attempt => attempt,
        };
        self.lacks_an_object |= to_git == ToGit::Object && !matches!(attempt, Attempt::Done(_));
        match attempt {
            Attempt::Done(near) => {
                // Changes are heard of only in a folder that has been listed.
                if difference.far.is_folder() && !self.mirror.near.list(&difference.path).is_ok_and(|it| it.is_empty())
                {
                    self.mirror.dirty.add(Some([difference.path.clone()]));
                }
                let (both, digest) = (near.zip(difference.far.stat), difference.far.digest);
                self.mirror.agree(&difference.path, both.map(|(near, far)| Common { near, far, digest }));
            }
            Attempt::Blocked => return Ok(Some(difference)),
            Attempt::Refused(why) => self.undo(difference, &why)?,
        }
        Ok(None)
    }

    /// Whether the host has meanwhile got this new folder or object, as from another session. Both sides then agree.
    fn has_come_another_way(&mut self, difference: &Difference) -> bool {
        let path = &difference.path;
        let Some(far) = difference.far.stat.clone() else { return false };
        let Some(folder) = path.parent().filter(|folder| self.mirror.common.contains_key(*folder)) else {
            return false;
        };
        // Only a listing shows the exact name. On a disk that ignores letter case, `HOOKS` would lead to `hooks`.
        let Ok(entries) = self.mirror.near.list(folder) else { return false };
        let Some((_, near)) = entries.into_iter().find(|(name, _)| path.file_name() == Some(name)) else {
            return false;
        };
        let is_object = near.is_file() && far.is_file() && self.mirror.to_git(path, false) == ToGit::Object;
        let is_folder = near.is_folder() && far.is_folder() && self.mirror.to_git(path, true) != ToGit::Nothing;
        if difference.near.stat.is_some() || !(is_object || is_folder) {
            return false;
        }
        if is_folder {
            self.mirror.dirty.add(Some([path.clone()]));
        }
        self.mirror.agree(path, Some(Common { near, far, digest: difference.far.digest }));
        true
    }

    /// Gives it back if something is to take its place.
    fn remove(&mut self, mut difference: Difference) -> Result<Option<Difference>> {
        match self.make(&difference, None)? {
            Attempt::Done(_) => {
                self.mirror.agree(&difference.path, None);
                difference.near = Default::default();
                return Ok(difference.far.stat.is_some().then_some(difference));
            }
            // It holds what the copy never had.
            Attempt::Blocked if difference.near.is_folder() && difference.far.stat.is_none() => {
                self.undone.push(difference)
            }
            Attempt::Blocked => self.undo(difference, CONFLICT)?,
            Attempt::Refused(why) => self.undo(difference, &why)?,
        }
        Ok(None)
    }

    fn make(&mut self, difference: &Difference, wanted: Option<&Stat>) -> Result<Attempt> {
        let (path, was) = (&difference.path, difference.near.stat.as_ref());
        let is_gits = self.mirror.to_git(path, false) != ToGit::Nothing;
        let adds_an_object = wanted.is_some() && self.mirror.to_git(path, false) == ToGit::Object;
        if self.lacks_an_object && is_gits && !adds_an_object && !wanted.is_some_and(Stat::is_folder) {
            return Ok(Attempt::Refused("one of git's objects could not come back with it".into()));
        }
        // On a disk that ignores letter case, a folder that we could not make may still lead somewhere.
        if path.parent().is_none_or(|folder| !self.mirror.common.contains_key(folder)) {
            return Ok(Attempt::Blocked);
        }
        let real = self.mirror.root.join(path);
        let done = match self.terms.admit(
            &real,
            was,
            Arrival { stat: wanted, pieces: &mut pieces(self.spool, difference) },
        )? {
            Admission::Refused(why) => return Ok(Attempt::Refused(why)),
            Admission::Applied => {
                self.mirror.near.stat(path).map(|stat| stat.map(|stat| Stat { is_settled: !stat.is_file(), ..stat }))
            }
            Admission::Granted => {
                let action = action_for(wanted, difference.has_same_bytes());
                let has_content = matches!(action, Action::Write { .. });
                let mut edit = self.mirror.near.begin(self.mirror.change(path, was, action), self.mirror.owner);
                for piece in pieces(self.spool, difference).filter(|_| has_content) {
                    let piece = piece.on("read what came back for", &real)?;
                    edit = edit.and_then(|mut edit| edit.write(&piece).map(|()| edit));
                }
                edit.and_then(|edit| edit.finish())
            }
        };
        match done {
            Ok(stat) => Ok(Attempt::Done(stat)),
            Err(Trouble::Changed) => Ok(Attempt::Blocked),
            Err(Trouble::Denied) => Ok(Attempt::Refused("you may not change it on the host".into())),
            Err(Trouble::InUse) => Ok(Attempt::Refused("a program on the host has it open".into())),
            Err(trouble @ (Trouble::Locked | Trouble::Failed(_))) => {
                Err(Error::new(ErrorKind::Io, format_args!("cannot write {}: {trouble}", real.display())).with_remedy(
                    "put that right on the host; a live session then brings the rest with its next command",
                ))
            }
        }
    }

    fn undo(&mut self, difference: Difference, why: &str) -> Result<()> {
        let arrival = Arrival { stat: difference.far.stat.as_ref(), pieces: &mut pieces(self.spool, &difference) };
        self.terms.hold_back(&self.mirror.root.join(&difference.path), why, arrival)?;
        self.undone.push(difference);
        Ok(())
    }
}
