//! Carrying a repository's refs, reflogs and checkouts across as one unit.
//!
//! If the copy has changed any of it, the host takes what it can, and the copy's state becomes the base. Whatever then
//! differs is a change of the host's, which the next pass pushes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_os::stamp::FileStamp;
use cofferdam_protocol::sync::{Expectation, Stat, Trouble, What};

use super::plan::{Cause, Plan, Stage, State, Step, stage_of_removal, stage_of_write};
use super::refs::{self, Versions};
use crate::project::git_paths::{GitPart, PACKED_REFS};
use crate::project::sync::decide::{Action, decide};
use crate::project::sync::hold::CONFLICT;
use crate::project::sync::model::{Difference, Side};
use crate::project::sync::policy::Advice;
use crate::project::sync::pull::LACKS_AN_OBJECT;
use crate::project::sync::run::Run;
use crate::project::sync::write::{Obstacle, obstacle};
use crate::project::sync::{push, remote};

/// An editor's `git status` holds a lock for a moment. A commit holds it while the user writes the message.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_MERGED_LOG: u64 = 256 << 20;
const REF_CONFLICT: &str = "the same branch or checkout was changed on the host too";
const UNREADABLE: &str = "git's refs cannot be understood on one side";

/// The differences in the state of one repository.
pub(in crate::project::sync) struct StateChanges {
    repository: PathBuf,
    differences: Vec<Difference>,
}

fn lock_of(path: &Path) -> PathBuf {
    let mut lock = path.as_os_str().to_owned();
    lock.push(".lock");
    lock.into()
}

fn stores_refs(member: &Difference) -> bool {
    matches!(member.git_part(), Some(GitPart::Ref | GitPart::PackedRefs | GitPart::Table))
}

fn is_head(member: &Difference) -> bool {
    member.git_part() == Some(GitPart::Checkout) && member.path.ends_with("HEAD")
}

fn is_copys_change(member: &Difference) -> bool {
    matches!(decide(member), Action::Pull | Action::Conflict)
}

impl Run<'_, '_> {
    /// Whether `difference` is part of the state of a repository that both sides have. A new one crosses file by file.
    pub(in crate::project::sync) fn is_shared_state(&self, difference: &Difference) -> bool {
        let Some(git) = &difference.git else { return false };
        git.part.is_state() && self.is_shared_folder(&git.repository) && self.is_shared_folder(&git.checkout)
    }

    pub(in crate::project::sync) fn extract_git_states(&self, differences: &mut Vec<Difference>) -> Vec<StateChanges> {
        let mut by_repository: BTreeMap<PathBuf, Vec<Difference>> = BTreeMap::new();
        for difference in differences.extract_if(.., |it| self.is_shared_state(it)) {
            if let Some(repository) = difference.git.as_ref().map(|git| git.repository.clone()) {
                by_repository.entry(repository).or_default().push(difference);
            }
        }
        by_repository.into_iter().map(|(repository, differences)| StateChanges { repository, differences }).collect()
    }

    /// Adds the unchanged files that the changes have to be judged with. The flag is false if `packed-refs` is damaged.
    fn complete(&self, changes: StateChanges) -> (State, bool) {
        let StateChanges { repository, differences } = changes;
        let has_refs = differences.iter().any(|it| matches!(it.git_part(), Some(GitPart::Ref | GitPart::PackedRefs)));
        let mut needed: BTreeSet<_> =
            differences.iter().flat_map(|it| &it.git).map(|git| git.checkout.join("HEAD")).collect();
        let mut members: BTreeMap<_, _> = differences.into_iter().map(|it| (it.path.clone(), it)).collect();
        let path = repository.join(PACKED_REFS);
        let packed_refs = members.entry(path.clone()).or_insert_with(|| self.mirror.unchanged(&path));
        let packed = if has_refs { refs::packed_versions(packed_refs) } else { Some(Versions::default()) };
        needed.extend(packed.iter().flat_map(Versions::changed_names).map(|name| repository.join(name)));
        for path in needed {
            members.entry(path).or_insert_with_key(|path| self.mirror.unchanged(path));
        }
        let is_understood = packed.is_some();
        (State { repository, members, packed: packed.unwrap_or_default() }, is_understood)
    }

    /// Call this once the objects have come. Returns `changes` if they are all the host's, and so to be pushed.
    pub(in crate::project::sync) fn pull_git_state(&mut self, mut changes: StateChanges) -> Option<StateChanges> {
        if !self.context.may_pull() {
            let blocks_all = |it: &Difference| is_copys_change(it) && (stores_refs(it) || it.has_host_changed());
            let is_blocked = changes.differences.iter().any(blocks_all);
            for difference in changes.differences.extract_if(.., |it| is_blocked || is_copys_change(it)) {
                self.mirror.waiting.add_parent_of(&difference.path);
            }
            return Some(changes);
        }
        if self.has_obstacle_in(&changes.repository) {
            for difference in &changes.differences {
                self.postpone(difference, LACKS_AN_OBJECT);
            }
            return None;
        }
        if !changes.differences.iter().any(is_copys_change) {
            return Some(changes);
        }
        let (mut state, is_understood) = self.complete(changes);
        let plan = if is_understood { state.plan() } else { None };
        let Some(plan) = plan else {
            self.reject_state(&state, UNREADABLE);
            return None;
        };
        match self.apply(&mut state, &plan) {
            Ok(()) => self.conclude(&state, &plan, CONFLICT),
            Err(Obstacle::Blocked | Obstacle::InUse) if !self.is_last_pass => {
                self.unsteady.push(state.repository.join("HEAD"));
                self.look_again_at_all_of(&state);
            }
            Err(Obstacle::Blocked | Obstacle::InUse) => self.reject_state(&state, CONFLICT),
            Err(Obstacle::Refused(why)) => self.reject_state(&state, &why),
            Err(Obstacle::Failed(error)) => {
                self.context.fail(error);
                self.give_up_pulling(&state.repository.join("HEAD"));
                for member in state.members.values().filter(|member| !member.is_alike()) {
                    self.postpone(member, "git's state could not be written on the host");
                }
            }
        }
        None
    }

    fn look_again_at_all_of(&mut self, state: &State) {
        for path in state.members.keys() {
            self.mirror.look_again_at(path);
        }
    }

    fn reject_state(&mut self, state: &State, why: &str) {
        self.conclude(state, &state.hold_everything(), why);
    }

    /// Keeps what is held back, and makes the copy's state the base.
    fn conclude(&mut self, state: &State, plan: &Plan, why: &str) {
        let mut is_kept = true;
        for (path, cause) in &plan.held {
            is_kept &= self.hold_back_member(&state.members[path], cause, why);
        }
        for member in state.members.values() {
            if member.is_alike() {
                self.mirror.agree(member);
            } else if is_kept {
                if member.has_copy_changed() {
                    self.mirror.accept_copy_as_base(member);
                }
                self.mirror.look_again_at(&member.path);
            } else {
                self.mirror.postponed.add_parent_of(&member.path);
            }
        }
    }

    fn hold_back_member(&mut self, member: &Difference, cause: &Cause, why: &str) -> bool {
        match cause {
            Cause::Conflict => self.hold_back(&member.path, &member.copy, why, Advice::Restore),
            Cause::Dependent => self.hold_back(&member.path, &member.copy, why, Advice::Nothing),
            Cause::Ref(None) => self.hold_back(&member.path, &Side::default(), REF_CONFLICT, Advice::Restore),
            Cause::Ref(Some(value)) => {
                let id = gix::ObjectId::from_hex(value).map(|id| id.to_string());
                let advice = id.as_deref().map_or(Advice::Restore, Advice::Merge);
                match self.spool_as_file(member, &[value, &b"\n"[..]].concat(), 0o644) {
                    Ok(version) => self.hold_back(&member.path, &version, REF_CONFLICT, advice),
                    Err(error) => {
                        self.context.fail(error);
                        false
                    }
                }
            }
        }
    }

    /// A version of the file of `member` that neither side has.
    fn spool_as_file(&mut self, member: &Difference, content: &[u8], mode: u16) -> Result<Side> {
        let start = self.spool.length();
        self.spool.add(content).on("make room on the host for", &self.mirror.root.join(&member.path))?;
        let mut digester = member.digester();
        digester.add(content);
        let modified = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64;
        let stamp = FileStamp { size: content.len() as u64, modified, ..FileStamp::default() };
        Ok(Side {
            stat: Some(Stat { what: What::File, mode, stamp, is_settled: false }),
            is_new: true,
            digest: Some(digester.finish()),
            spooled: Some(start..self.spool.length()),
        })
    }

    /// Stops at the first step that fails, since the later ones depend on it.
    fn apply(&mut self, state: &mut State, plan: &Plan) -> Result<(), Obstacle> {
        self.wait_for_locks(plan)?;
        // A ref that has been packed since it was read would pass for one that is still absent.
        let written = plan.steps.iter().filter_map(|(path, _)| state.members.get(path));
        let relied_on = state.members.values().filter(|it| it.path.ends_with(PACKED_REFS) || is_head(it));
        if !self.is_host_unchanged(written.chain(relied_on).filter(|member| !member.host.is_folder())) {
            return Err(Obstacle::Blocked);
        }
        // In a repository that a group shares, git's own files show the mode that new ones need.
        let head = self.mirror.host.stat(&state.repository.join("HEAD")).ok().flatten();
        let mode = head.map_or(0o644, |head| head.mode);
        for (path, step) in &plan.steps {
            let Some(member) = state.members.get_mut(path) else { continue };
            let wanted = match step {
                Step::Take => member.copy.clone(),
                Step::Write(content) => self.spool_as_file(member, content, mode)?,
                Step::MergeLog => {
                    let merged = self.merged_log(member)?;
                    self.spool_as_file(member, &merged, mode)?
                }
                Step::Remove => Side::default(),
            };
            if *step != Step::Remove {
                self.make_folders_for(path, &state.repository, mode)?;
            }
            let is_folder = member.host.is_folder() || wanted.is_folder();
            match self.prepare(member, &wanted).and_then(|prepared| self.commit(prepared, member, &wanted)) {
                // The host has more in it, or has made it too.
                Err(Obstacle::Blocked) if is_folder && !wanted.is_file() => {}
                written => written?,
            }
            // If a later step fails, this one must not pass for a change of the host's.
            if *step == Step::Take && member.is_alike() {
                self.mirror.agree(member);
            }
        }
        Ok(())
    }

    fn wait_for_locks(&self, plan: &Plan) -> Result<(), Obstacle> {
        let deadline = Instant::now() + LOCK_TIMEOUT;
        for (path, _) in &plan.steps {
            while self.mirror.host.has(&lock_of(path), None) == Ok(false) {
                if Instant::now() > deadline {
                    return Err(obstacle(&self.real(path), Trouble::Locked));
                }
                std::thread::sleep(LOCK_POLL_INTERVAL);
            }
        }
        Ok(())
    }

    fn merged_log(&self, log: &Difference) -> Result<Vec<u8>, Obstacle> {
        let real = self.real(&log.path);
        if log.host.size().max(log.copy.size()) > MAX_MERGED_LOG {
            return Err(Obstacle::Refused("both sides have added to a reflog of over 256 MiB".to_owned()));
        }
        let mut host = Vec::new();
        let mut reading = self.mirror.host.read(&log.path).map_err(|trouble| obstacle(&real, trouble))?;
        loop {
            let piece = reading.piece().map_err(|trouble| obstacle(&real, trouble))?;
            if piece.is_empty() {
                break;
            }
            host.extend(piece);
        }
        let copy: std::io::Result<Vec<_>> = self.spool.pieces(log.copy.spooled.clone()).collect();
        Ok(refs::merge_logs(&host, &copy.on("read what came back for", &real)?.concat()))
    }

    /// Git removes the folders of refs that it packs or deletes, and makes them when it needs them. So do we.
    fn make_folders_for(&mut self, path: &Path, repository: &Path, file_mode: u16) -> Result<(), Obstacle> {
        let mut folders: Vec<_> = path.ancestors().skip(1).take_while(|folder| *folder != repository).collect();
        while let Some(folder) = folders.pop() {
            let found = self.mirror.host.stat(folder).map_err(|trouble| obstacle(&self.real(folder), trouble))?;
            match found {
                Some(found) if found.is_folder() && self.has_exact_name(folder) => {}
                Some(_) => return Err(Obstacle::Blocked),
                None => {
                    let mode = file_mode | ((file_mode & 0o444) >> 2) | 0o700;
                    let stat = Stat { what: What::Folder, mode, stamp: FileStamp::default(), is_settled: true };
                    let wanted = Side { stat: Some(stat), ..Side::default() };
                    let mut absent = Difference { host: Side::default(), ..self.mirror.unchanged(folder) };
                    let prepared = self.prepare(&absent, &wanted)?;
                    self.commit(prepared, &mut absent, &wanted)?;
                    self.mirror.look_again_at(folder);
                }
            }
        }
        Ok(())
    }

    /// Only a listing shows that. On a disk that ignores letter case, `HOOKS` would lead to `hooks`.
    fn has_exact_name(&mut self, folder: &Path) -> bool {
        if self.mirror.knows_folder(folder) {
            return true;
        }
        let listing = self.mirror.host.list(folder.parent().unwrap_or(folder));
        listing.is_ok_and(|entries| entries.iter().any(|(name, _)| folder.file_name() == Some(name)))
    }

    /// Call this once the copy has the objects.
    pub(in crate::project::sync) fn push_git_state(&mut self, changes: StateChanges) -> Result<()> {
        if self.context.is_last() {
            return Ok(());
        }
        // One ref's value may lie in two files. If one crossed while the copy changed the other, the base would be wrong.
        let mut members = changes.differences;
        if members.iter().any(|it| stores_refs(it) && (it.has_host_changed() || it.has_copy_changed())) {
            let (state, _) = self.complete(StateChanges { repository: changes.repository, differences: members });
            members = state.members.into_values().collect();
            // A ref that the host has packed during the comparison would seem deleted.
            if !self.is_host_unchanged(members.iter().filter(|member| member.path.ends_with(PACKED_REFS))) {
                for member in &members {
                    self.mirror.look_again_at(&member.path);
                }
                return Ok(());
            }
            self.context.pause();
            if !self.is_copy_as_seen(&members)? {
                self.context.resume();
                for member in &members {
                    self.mirror.waiting.add_parent_of(&member.path);
                }
                return Ok(());
            }
        }
        for alike in members.extract_if(.., |member| decide(member) == Action::Agree) {
            self.mirror.agree(&alike);
        }
        let steps = steps_of_push(&members);
        let pushed = self.push_in_order(members, steps);
        self.context.resume();
        pushed
    }

    fn is_copy_as_seen(&mut self, members: &[Difference]) -> Result<bool> {
        let mut expected = Vec::new();
        for member in members.iter().filter(|member| stores_refs(member)) {
            let path = member.path.clone();
            // A git that has been paused may be about to change it.
            if self.context.is_busy && !member.copy.is_folder() {
                expected.push(Expectation { path: lock_of(&path), stat: None, must_be_closed: false });
            }
            expected.push(Expectation { path, stat: member.copy.stat.clone(), must_be_closed: false });
        }
        Ok(remote::verify(self.context.remote, &self.mirror.root, &expected)?.is_ok())
    }
}

/// `members` are in the order of their paths.
fn steps_of_push(members: &[Difference]) -> Vec<push::Step> {
    let is_file = |member: &&Difference| !member.host.is_absent() && !member.host.is_folder();
    let written: BTreeSet<_> = members.iter().filter(is_file).map(|member| member.path.clone()).collect();
    let mut steps = push::usual_steps(members);
    steps.sort_by_cached_key(|step| match *step {
        push::Step::Remove(index) if members[index].changes_kind() => Stage::MakeRoom,
        push::Step::Remove(index) => stage_of_removal(&members[index].path, &written),
        push::Step::Put(index) => stage_of_write(&members[index], &written),
    });
    steps
}
