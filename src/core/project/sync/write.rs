//! Changing one path on the host, if the policy admits it and the path is still as it was seen.

use std::path::Path;

use cofferdam_base::error::{Error, ErrorKind, IoContext};
use cofferdam_os::write::Edit;
use cofferdam_protocol::sync::{Action, Stat, Trouble};

use super::change;
use super::model::{Difference, Side};
use super::policy::{Admission, Arrival};
use super::run::Run;

/// Why a path has not been changed.
pub(super) enum Obstacle {
    /// Something is in the way, or its folder is missing.
    Blocked,
    Refused(String),
    /// A program on the host has the file open.
    InUse,
    /// It may work later, as when the disk has room again.
    Failed(Error),
}

/// A change that only a rename or less is missing from. Dropping it leaves the path as it was.
pub(super) enum Prepared {
    Pending(Box<Edit>),
    /// The policy has put it in place, and this is the result.
    Applied(Option<Stat>),
}

impl From<Error> for Obstacle {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(super) fn obstacle(real: &Path, trouble: Trouble) -> Obstacle {
    match trouble {
        Trouble::Changed => Obstacle::Blocked,
        Trouble::InUse => Obstacle::InUse,
        Trouble::Denied => Obstacle::Refused("you may not change it on the host".to_owned()),
        trouble => Obstacle::Failed(
            Error::new(ErrorKind::Io, format_args!("cannot write {}: {trouble}", real.display()))
                .with_remedy("put that right on the host; a live session then brings the rest with its next command"),
        ),
    }
}

impl Run<'_, '_> {
    /// Makes the host hold `wanted`, which then is the host's side of `difference`.
    pub(super) fn write(&mut self, difference: &mut Difference, wanted: &Side) -> Result<(), Obstacle> {
        // On a disk that ignores letter case, a folder that we could not make may still lead somewhere.
        if !self.mirror.knows_parent_of(&difference.path) {
            return Err(Obstacle::Blocked);
        }
        let prepared = self.prepare(difference, wanted)?;
        self.commit(prepared, difference, wanted)
    }

    /// The caller has made sure that the host has the path's folder under its exact name.
    pub(super) fn prepare(&mut self, difference: &Difference, wanted: &Side) -> Result<Prepared, Obstacle> {
        let real = self.real(&difference.path);
        let was = difference.host.stat.as_ref();
        let arrival = Arrival { stat: wanted.stat.as_ref(), pieces: &mut self.spool.pieces(wanted.spooled.clone()) };
        match self.context.policy.admit(&real, was, arrival)? {
            Admission::Granted => {}
            Admission::Refused(why) => return Err(Obstacle::Refused(why)),
            Admission::Applied => {
                let stat = self.mirror.host.stat(&difference.path).map_err(|trouble| obstacle(&real, trouble))?;
                return Ok(Prepared::Applied(stat.map(|stat| Stat { is_settled: !stat.is_file(), ..stat })));
            }
        }
        let action = match &wanted.stat {
            None => change::remove(&[]),
            Some(stat) if wanted.has_same_bytes_as(&difference.host) => change::adjust(stat),
            Some(stat) => change::create(stat),
        };
        let has_content = matches!(action, Action::Write { .. });
        let begun = self.mirror.host.begin(change::at(difference, was, action), self.mirror.owner);
        let mut edit = begun.map_err(|trouble| obstacle(&real, trouble))?;
        if has_content {
            for piece in self.spool.pieces(wanted.spooled.clone()) {
                let piece = piece.on("read what came back for", &real)?;
                edit.write(&piece).map_err(|trouble| obstacle(&real, trouble))?;
            }
        }
        Ok(Prepared::Pending(Box::new(edit)))
    }

    pub(super) fn commit(
        &mut self,
        prepared: Prepared,
        difference: &mut Difference,
        wanted: &Side,
    ) -> Result<(), Obstacle> {
        let path = &difference.path;
        let stat = match prepared {
            Prepared::Pending(edit) => edit.finish().map_err(|trouble| obstacle(&self.real(path), trouble))?,
            Prepared::Applied(stat) => stat,
        };
        // Changes are heard of only in a folder that has been listed.
        if wanted.is_folder() && !self.mirror.host.list(path).is_ok_and(|entries| entries.is_empty()) {
            self.mirror.dirty.add(path);
        }
        difference.host = Side { stat, is_new: true, digest: wanted.digest.clone(), spooled: None };
        Ok(())
    }

    /// Whether the host still has at each path what the comparison found.
    pub(super) fn is_host_unchanged<'d>(&self, mut members: impl Iterator<Item = &'d Difference>) -> bool {
        members.all(|member| self.mirror.host.has(&member.path, member.host.stat.as_ref()) == Ok(true))
    }
}
