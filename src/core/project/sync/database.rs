//! A database and its side files, which are sound only as they were at one moment, and so cross together or not at all.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use cofferdam_base::error::Result;
use cofferdam_os::write::open_files::{DATABASE_SUFFIXES, database_companions, is_in_use};
use cofferdam_protocol::sync::{Expectation, Trouble};

use super::hold::{CONFLICT, IN_USE};
use super::mirror::Mirror;
use super::model::{Difference, Side};
use super::policy::Advice;
use super::pull::Pulls;
use super::remote;
use super::run::Run;
use super::write::Obstacle;
use crate::project::sqlite;

const EXTENSIONS: [&str; 5] = ["db", "db3", "duckdb", "sqlite", "sqlite3"];
/// A SQLite database is made of pages, whose size is a multiple of this.
const MIN_PAGE: u64 = 512;

/// The name of the database that a side file of this name would belong to.
pub(super) fn name_of_owner(name: &OsStr) -> Option<&OsStr> {
    let name = name.to_str()?;
    let owner = DATABASE_SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix))?;
    remote::is_a_name(owner.as_ref()).then_some(owner.as_ref())
}

fn path_of_owner(path: &Path) -> Option<PathBuf> {
    Some(path.with_file_name(name_of_owner(path.file_name()?)?))
}

/// The paths of one database, whether they differ or not. The main file is the first.
pub(super) struct Database(Vec<Difference>);

fn is_file_or_absent(difference: &Difference) -> bool {
    [&difference.host, &difference.copy].iter().all(|side| side.is_absent() || (side.is_file() && !side.is_cover()))
}

/// A program that only reads rewrites `-shm`, and makes or removes an empty `-wal`.
fn holds_data(member: &Difference) -> bool {
    if path_of_owner(&member.path).is_none() {
        return true;
    }
    let size_before = member.common.as_ref().map_or(0, |common| common.copy.stamp.size);
    let is_empty = size_before == 0 && member.host.size() == 0 && member.copy.size() == 0;
    !is_empty && !is_shared_memory(member)
}

/// SQLite makes this file's content anew when the first program opens the database.
fn is_shared_memory(member: &Difference) -> bool {
    member.path.as_os_str().as_encoded_bytes().ends_with(b"-shm")
}

impl Database {
    pub(super) fn is_removed_on_host(&self) -> bool {
        self.0.iter().all(|member| member.host.is_absent())
    }

    fn path(&self) -> &Path {
        &self.0[0].path
    }

    fn differing(&self) -> impl Iterator<Item = &Difference> {
        self.0.iter().filter(|member| !member.is_alike())
    }

    fn has_other_data(&self) -> bool {
        self.differing().any(holds_data)
    }

    fn has_host_changed(&self) -> bool {
        self.0.iter().any(|member| holds_data(member) && member.has_host_changed())
    }

    fn has_copy_changed(&self) -> bool {
        self.0.iter().any(|member| holds_data(member) && member.has_copy_changed())
    }

    fn is_to_be_pulled(&self) -> bool {
        if self.has_other_data() {
            self.has_copy_changed()
        } else {
            self.differing().next().is_some() && !self.differing().any(Difference::has_host_changed)
        }
    }
}

impl Mirror {
    /// Adds the unchanged files of each database among `differences`, and returns the main files' paths.
    pub(super) fn find_databases(&self, differences: &mut Vec<Difference>) -> Vec<PathBuf> {
        let candidates: BTreeMap<&Path, &Difference> =
            differences.iter().filter(|it| it.git.is_none()).map(|it| (it.path.as_path(), it)).collect();
        let mut mains: Vec<PathBuf> = Vec::new();
        for (path, difference) in &candidates {
            match path_of_owner(path) {
                Some(owner) if candidates.contains_key(&*owner) || self.common_at(&owner).is_some() => {
                    mains.push(owner)
                }
                Some(_) => {}
                None if self.is_database(difference) => mains.push(path.to_path_buf()),
                None => {}
            }
        }
        mains.sort();
        mains.dedup();
        let mut unchanged = Vec::new();
        mains.retain(|main| {
            let paths = paths_of(main);
            let mut missing: Vec<_> = paths
                .iter()
                .filter(|path| !candidates.contains_key(path.as_path()))
                .map(|it| self.unchanged(it))
                .collect();
            let found = paths.iter().filter_map(|path| candidates.get(path.as_path()).copied());
            let is_database = path_of_owner(main).is_none() && found.chain(&missing).all(is_file_or_absent);
            if is_database {
                unchanged.append(&mut missing);
            }
            is_database
        });
        differences.append(&mut unchanged);
        mains
    }

    fn is_database(&self, difference: &Difference) -> bool {
        let path = &difference.path;
        if path.extension().is_some_and(|extension| EXTENSIONS.iter().any(|known| extension == *known)) {
            return true;
        }
        if difference.common.is_some() && database_companions(path).iter().any(|it| self.common_at(it).is_some()) {
            return true;
        }
        let size = difference.host.size();
        if size == 0 || !size.is_multiple_of(MIN_PAGE) {
            return false;
        }
        let start = self.host.read(path).and_then(|mut reading| reading.piece());
        start.is_ok_and(|start| sqlite::is_database(&start))
    }
}

/// The main file first. A name that would be too long is left out.
fn paths_of(main: &Path) -> Vec<PathBuf> {
    let mut paths = vec![main.to_owned()];
    paths.extend(database_companions(main).into_iter().filter(|path| path.file_name().is_some_and(remote::is_a_name)));
    paths
}

/// Takes the databases with the sorted main files `mains` out of `differences`, which are in the order of their paths.
pub(super) fn extract(mains: &[PathBuf], differences: &mut Vec<Difference>) -> Vec<Database> {
    if mains.is_empty() {
        return Vec::new();
    }
    let mut databases: BTreeMap<PathBuf, Vec<Difference>> = BTreeMap::new();
    for member in differences.extract_if(.., |it| mains.binary_search(&main_of(&it.path)).is_ok()) {
        databases.entry(main_of(&member.path)).or_default().push(member);
    }
    // One that lacks a file which could not be read is looked at again together with that.
    let whole = databases.into_iter().filter(|(main, members)| members.len() == paths_of(main).len());
    whole.map(|(_, members)| Database(members)).collect()
}

/// The main file of the database that `member` would be part of.
pub(super) fn main_of(member: &Path) -> PathBuf {
    path_of_owner(member).unwrap_or_else(|| member.to_owned())
}

impl Run<'_, '_> {
    /// Has the copy's unchanged files read too, where a database may have to go to quarantine as a whole.
    pub(super) fn want_all_of_contested(&self, mains: &[PathBuf], differences: &mut Vec<Difference>) {
        if mains.is_empty() || !self.context.may_pull() {
            return;
        }
        for Database(mut members) in extract(mains, differences) {
            let is_wanted = members.iter().any(|member| member.copy.is_new);
            if is_wanted && (members.iter().any(|member| member.host.is_new) || self.is_open_on_host(&members)) {
                for member in &mut members {
                    member.copy.is_new = true;
                }
            }
            differences.append(&mut members);
        }
        differences.sort_by(|a, b| a.path.cmp(&b.path));
    }

    /// A file that cannot be asked about counts as open.
    fn is_open_on_host(&self, members: &[Difference]) -> bool {
        let mut present = members.iter().filter(|member| member.host.is_file());
        present.any(|member| is_in_use(&self.real(&member.path)).unwrap_or(true))
    }

    /// Pulls the database if the copy has changed it. Returns it if it is to be pushed.
    pub(super) fn pull_database(&mut self, mut database: Database, pulls: &mut Pulls) -> Option<Database> {
        if database.differing().next().is_none() {
            for member in &database.0 {
                self.mirror.agree(member);
            }
            return None;
        }
        if !database.is_to_be_pulled() {
            return Some(database);
        }
        if !self.context.may_pull() {
            self.mirror.waiting.add_parent_of(database.path());
        } else if database.has_other_data() && database.has_host_changed() {
            self.reject_database(&database, CONFLICT, pulls);
        } else if database.0[0].copy.is_absent() && self.must_deletions_wait() {
            self.postpone_deletion(&database.0[0]);
        } else if let Err(obstacle) = self.write_database(&mut database) {
            self.meet_obstacle(&database, obstacle, pulls);
        }
        None
    }

    /// Every file is written aside before the first is put in place.
    fn write_database(&mut self, database: &mut Database) -> Result<(), Obstacle> {
        if !self.mirror.knows_parent_of(database.path()) {
            return Err(Obstacle::Blocked);
        }
        let mut prepared = Vec::new();
        for (index, member) in database.0.iter().enumerate() {
            if !member.is_alike() && (member.copy.size() == 0 || member.copy.spooled.is_some()) {
                prepared.push((index, self.prepare(member, &member.copy)?));
            }
        }
        if self.is_open_on_host(&database.0) {
            return Err(Obstacle::InUse);
        }
        if !self.is_host_unchanged(database.0.iter()) {
            return Err(Obstacle::Blocked);
        }
        let is_present = database.0[0].copy.is_file();
        // An old journal must never be beside the new main file.
        prepared.sort_by_key(|(index, _)| !database.0[*index].copy.is_absent());
        for (index, change) in prepared {
            let member = &mut database.0[index];
            let wanted = member.copy.clone();
            self.commit(change, member, &wanted)?;
            // If a later file fails, this one must not pass for a change of the host's.
            self.agree_after_pull(member, is_present);
        }
        for member in &database.0 {
            if member.is_alike() {
                self.agree_after_pull(member, is_present);
            } else {
                self.mirror.accept_copy_as_base(member);
                self.mirror.dirty.add_parent_of(&member.path);
            }
        }
        Ok(())
    }

    fn meet_obstacle(&mut self, database: &Database, obstacle: Obstacle, pulls: &mut Pulls) {
        match obstacle {
            Obstacle::InUse if !database.has_other_data() => {}
            Obstacle::InUse => {
                self.hold_back_database(database, IN_USE);
            }
            Obstacle::Blocked if !self.is_last_pass => self.pull_again(database.path()),
            Obstacle::Blocked => self.reject_database(database, CONFLICT, pulls),
            Obstacle::Refused(why) => self.reject_database(database, &why, pulls),
            Obstacle::Failed(error) => {
                self.context.fail(error);
                self.give_up_pulling(database.path());
                if self.context.is_last() {
                    self.hold_back_database(database, "it could not be written on the host");
                }
            }
        }
    }

    /// False if the copy must keep it.
    fn hold_back_database(&mut self, database: &Database, why: &str) -> bool {
        let mut is_kept = true;
        for member in &database.0 {
            let is_side_file = member.path != database.path();
            let was_held = self.mirror.held.get(&member.path).is_some_and(|held| !held.is_resolved);
            if is_side_file && member.copy.is_absent() {
                // Restored, an empty file takes the place of a journal that does not belong to this version.
                if (was_held || member.host.is_file()) && database.0[0].copy.is_file() {
                    let stat = database.0[0].copy.stat.clone();
                    let empty = Side { stat, digest: Some(member.digester().finish()), ..Side::default() };
                    is_kept &= self.hold_back(&member.path, &empty, why, Advice::Restore);
                }
            } else if member.copy.size() == 0 || member.copy.spooled.is_some() {
                is_kept &= self.hold_back(&member.path, &member.copy, why, Advice::Restore);
            }
        }
        is_kept
    }

    /// The copy gets the host's version once no job is working on its own.
    fn reject_database(&mut self, database: &Database, why: &str, pulls: &mut Pulls) {
        if !self.hold_back_database(database, why) {
            return;
        }
        if !self.mirror.knows_parent_of(database.path()) {
            // Its folder could not come back either, and cannot be removed from the copy with these in it.
            pulls.rejected.extend(database.0.iter().filter(|member| member.copy.is_file()).cloned());
            return;
        }
        for member in &database.0 {
            self.mirror.accept_copy_as_base(member);
        }
        if self.context.is_busy {
            self.mirror.postponed.add_parent_of(database.path());
        } else {
            self.mirror.dirty.add_parent_of(database.path());
        }
    }

    pub(super) fn push_database(&mut self, mut database: Database) -> Result<()> {
        let path = database.path().to_owned();
        if self.context.is_last() {
            return Ok(());
        }
        if database.0.iter().any(|member| self.is_left_to_a_job(&member.path)) {
            self.mirror.postponed.add_parent_of(&path);
            return Ok(());
        }
        if database.is_removed_on_host() {
            return self.push_members(database);
        }
        // Asking first spares reading a database that cannot be pushed.
        if self.context.is_busy && !self.is_copy_ready_for(&database)? {
            return Ok(());
        }
        let start = self.spool.length();
        match self.set_aside(&mut database) {
            Ok(()) => {
                self.context.pause();
                if self.is_copy_ready_for(&database)? {
                    self.push_members(database)?;
                }
                self.context.resume();
            }
            Err(Trouble::Changed) if !self.is_last_pass => self.mirror.dirty.add_parent_of(&path),
            Err(trouble) => {
                self.context.policy.not_pushed(&self.mirror.root.join(&path), &trouble.to_string());
                if trouble == Trouble::Changed {
                    self.mirror.postponed.add_parent_of(&path);
                }
            }
        }
        self.spool.truncate(start);
        Ok(())
    }

    fn push_members(&mut self, database: Database) -> Result<()> {
        let (alike, differing): (Vec<_>, Vec<_>) = database.0.into_iter().partition(Difference::is_alike);
        for member in &alike {
            self.mirror.agree(member);
        }
        self.push(differing)
    }

    /// Whether the copy's files are as they were seen, and closed. If not, they are looked at again later.
    fn is_copy_ready_for(&mut self, database: &Database) -> Result<bool> {
        if !self.context.is_busy && database.0.iter().all(|member| member.copy.is_absent()) {
            return Ok(true);
        }
        let expect = |member: &Difference| Expectation {
            path: member.path.clone(),
            stat: member.copy.stat.clone(),
            must_be_closed: member.copy.is_file(),
        };
        let expected: Vec<_> = database.0.iter().map(expect).collect();
        let path = database.path();
        match remote::verify(self.context.remote, &self.mirror.root, &expected)? {
            Ok(()) => return Ok(true),
            Err(Trouble::Changed) => self.mirror.waiting.add_parent_of(path),
            Err(trouble) => {
                if database.has_other_data() {
                    self.context.policy.not_pushed(&self.mirror.root.join(path), &trouble.to_string());
                }
                self.mirror.postponed.add_parent_of(path);
            }
        }
        Ok(false)
    }

    /// Reads the host's files into the spool. The host cannot be paused, so this fails if any was written meanwhile.
    fn set_aside(&mut self, database: &mut Database) -> Result<(), Trouble> {
        for member in &mut database.0 {
            if member.is_alike() || !member.host.is_file() {
                continue;
            }
            let start = self.spool.length();
            let mut digester = member.digester();
            let mut reading = self.mirror.host.read(&member.path)?;
            loop {
                let piece = reading.piece()?;
                if piece.is_empty() {
                    break;
                }
                digester.add(&piece);
                self.spool.add(&piece)?;
            }
            member.host.digest = Some(digester.finish());
            member.host.spooled = Some(start..self.spool.length());
        }
        if self.is_host_unchanged(database.0.iter().filter(|member| !is_shared_memory(member))) {
            Ok(())
        } else {
            Err(Trouble::Changed)
        }
    }
}
