//! Looking at the project around and during the commands of one sandbox.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::notice::Notice;
use cofferdam_base::tasks::locked;
use cofferdam_os::disks::{self, MountsIn};
use cofferdam_os::stamp::{FileId, Stamps};
use cofferdam_policy::boundary::{Boundary, CommandTimes, Exposure, PrivateFolder, ProjectFindings, Provenance};
use cofferdam_policy::settings::{Host, authorship};
use cofferdam_protocol::git::{Change, Reply, Request};

use super::baseline::{Baseline, Write};
use super::decide::{Look, Response};
use super::evidence::{Census, Mark, Processes};
use super::for_git::{ForGit, Outcome};
use super::recover::{self, Record};
use super::scan::Scanner;
use super::watch::Watch;
use super::{beside, privileged};
use crate::outcome::Denial;
use crate::project::places;
use crate::project::provenance::refs::Tips;
use crate::project::provenance::vet::{Version, Vet};
use crate::state::folder::{self, Folder, Owner};
use crate::state::networked::NetworkMarker;
use crate::state::{self, State, cache};

const MAX_REMEMBERED_FINDS: usize = 64;

/// A watch for a sandbox that is about to start. Empty where there is no sandbox.
pub(crate) struct PreparedMonitor(Option<MonitorState>);

struct MonitorState {
    watch: Watch,
    for_git: ForGit,
    boundary: Arc<Boundary>,
    /// Whether new commands go to another sandbox.
    is_left: bool,
    /// None if the sandbox can write nothing of the host's.
    record: Option<Record>,
    host: Host,
    state: State,
    began: SystemTime,
    mark: Mark,
    counts_writes: bool,
    /// The project and the other folders that the user has allowed, as they were.
    granted: Vec<(PathBuf, Option<FileId>)>,
    mounts: MountsIn,
    private_parent: Option<PathBuf>,
    /// The latest finds, each with its time. A periodic look may come between a command's end and its own look.
    quarantined: VecDeque<(SystemTime, Denial)>,
}

pub(crate) struct ProtectionMonitor {
    watching: Option<Mutex<MonitorState>>,
    processes: Arc<dyn Processes>,
    provenance: Arc<Provenance>,
    outdated: Mutex<Option<Outdated>>,
}

/// Why a sandbox no longer suits the host's files, the gravest last.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Outdated {
    /// This path needs a mount.
    Uncovered(PathBuf),
    /// This is now another folder, or another disk.
    Replaced(PathBuf),
    /// The project itself is.
    Moved(PathBuf),
}

#[derive(Default)]
pub(crate) struct Findings {
    pub(crate) notices: Vec<Notice>,
    /// Work that seemed to a command to reach the host, and did not.
    pub(crate) misplaced: Vec<Denial>,
    /// What was written at protected paths, and is now in quarantine.
    pub(crate) quarantined: Vec<Denial>,
    /// What git was refused.
    pub(crate) refused: Vec<Denial>,
}

impl PreparedMonitor {
    pub(crate) fn new(
        boundary: &Boundary,
        mut found: ProjectFindings,
        folder: &Folder,
        host: &Host,
        state: &State,
    ) -> Result<Self> {
        if !boundary.abilities.confines() {
            return Ok(Self(None));
        }
        let (workspace, mut stamps) = (&boundary.workspace, std::mem::take(&mut found.stamps));
        let private =
            [state::PROJECTS, cache::RELEASED_FOLDER, folder::FOLDER].map(|name| state.root().join(name)).into();
        let mut baseline = Baseline::new(boundary, &found, private, &mut stamps)?;
        let writable = baseline.writable_places();
        baseline.tips = Tips::read(&boundary.top, host.home().as_deref(), &mut stamps)?.0;
        if !boundary.is_offline() || !boundary.connections.host_ports.is_empty() {
            NetworkMarker::of(state, &boundary.top)?.set()?;
        }
        let mut for_git = ForGit::default();
        for_git.deciding = std::mem::take(&mut found.deciding);
        baseline.env_mark = authorship::marker_file_for(&workspace.join(".env"), workspace, host);
        let record = if writable.is_empty() {
            None
        } else {
            places::record(&writable, host, state)?;
            Some(Record::create(folder, &baseline, Owner::of(boundary.identity.ids(), host.uid))?)
        };
        let mut granted = Vec::new();
        for path in boundary.rules.chosen_grants().filter(|path| path.is_dir()) {
            granted.push((path.to_owned(), FileId::of(path).on("look at", path)?));
        }
        let mounts = MountsIn::new(writable.clone()).on("read", Path::new("the table of mounts"))?;
        let private_parent = workspace.parent().and_then(|parent| match boundary.rules.decide(parent) {
            it if it.cause.is_none_or(|(at, _)| at != parent) => None,
            it if it.exposure == Exposure::Private(PrivateFolder::Home) => Some(folder.home()),
            it if it.exposure == Exposure::Private(PrivateFolder::Tmp) => Some(folder.tmp()),
            _ => None,
        });
        let scanner = Scanner::new(workspace, found, boundary.rules.paths(), &mut stamps);
        let watch = Watch::new(baseline, scanner, stamps, host, state);
        let counts_writes = writable.iter().all(|place| disks::counts_writes(place));
        Ok(Self(Some(MonitorState {
            watch,
            for_git,
            boundary: Arc::new(boundary.clone()),
            is_left: false,
            record,
            host: host.clone(),
            state: state.clone(),
            began: SystemTime::now(),
            mark: Mark::idle(),
            counts_writes,
            granted,
            mounts,
            private_parent,
            quarantined: VecDeque::new(),
        })))
    }

    /// Puts the file in which the guest notes its activity into the private `/tmp`, and returns its name there.
    pub(crate) fn offer_activity_file(&self, tmp: &Path) -> Result<Option<PathBuf>> {
        self.0.as_ref().and_then(|watching| watching.record.as_ref()).map(|record| record.offer(tmp)).transpose()
    }

    /// For one that no sandbox will be started with.
    pub(crate) fn discard(self) -> Result<()> {
        self.0.and_then(|watching| watching.record).map_or(Ok(()), Record::remove)
    }
}

impl ProtectionMonitor {
    pub(crate) fn new(prepared: PreparedMonitor, processes: Arc<dyn Processes>, provenance: Arc<Provenance>) -> Self {
        Self { watching: prepared.0.map(Mutex::new), processes, provenance, outdated: Mutex::default() }
    }

    pub(crate) fn outdated(&self) -> Option<Outdated> {
        locked(&self.outdated).clone()
    }

    fn outdate(&self, why: Outdated) {
        let mut outdated = locked(&self.outdated);
        *outdated = outdated.take().max(Some(why));
    }

    /// Goes on with `prepared`, once the sandbox has been given its mounts. It does not, and says false, if a last
    /// look finds anything that was not there by right when that was drawn up.
    pub(crate) fn renew(&self, prepared: PreparedMonitor) -> (bool, Vec<Notice>) {
        let (Some(watching), Some(mut new)) = (&self.watching, prepared.0) else { return (false, Vec::new()) };
        let watching = &mut *locked(watching);
        let look = self.look(watching, Response::Wait, Counting::Yes);
        let mut notices = look.notices;
        notices.extend(new.record.take().and_then(|record| record.remove().err()).map(Notice::warning));
        if look.has_waiting || look.has_moved {
            return (false, notices);
        }
        new.watch.baseline.tips = watching.watch.baseline.tips.clone();
        new.watch.baseline.env_mark = watching.watch.baseline.env_mark.clone();
        (watching.watch, watching.for_git.deciding, watching.boundary) =
            (new.watch, new.for_git.deciding, new.boundary);
        notices.extend(watching.store());
        locked(&self.outdated).take_if(|why| matches!(why, Outdated::Uncovered(_)));
        (true, notices)
    }

    /// For a sandbox that lives on for its jobs alone, and so gets no mount on what is the user's.
    pub(crate) fn leave(&self) {
        if let Some(watching) = &self.watching {
            locked(watching).is_left = true;
        }
    }

    /// Whether the judge lets `version` be put at the protected `path`.
    pub(in crate::project) fn passes(&self, path: &Path, version: Version<'_>) -> Result<bool> {
        let Some(watching) = &self.watching else { return Ok(true) };
        let Watch { baseline, host, state, .. } = &locked(watching).watch;
        Vet::new(baseline, &baseline.tips, host, state).version(path, version)
    }

    pub(crate) fn answer_git(&self, request: Request) -> Reply {
        let answer = |for_git: &mut ForGit, boundary: &Boundary, watch: &mut Watch| match request {
            Request::NoteCommits => {
                for_git.notices.extend(watch.note_commits().err().map(Notice::warning));
                Reply::Done
            }
            Request::Change(path, change) => for_git.answer(&path, &change, boundary, watch),
            Request::Judge(written) => for_git.judge(&written, boundary, watch),
        };
        self.changing_protected(answer).unwrap_or(Reply::NotOurs)
    }

    /// Makes a change that has come back from a copy, if git would be allowed it.
    pub(in crate::project) fn change_protected(&self, path: &Path, change: &Change) -> Result<Outcome> {
        self.changing_protected(|for_git, boundary, watch| for_git.carry_out(path, change, boundary, watch))
            .unwrap_or(Ok(Outcome::NotOurs))
    }

    /// Around the writing of a copy's changes. If we are killed, those are checked, and the user's later ones are not.
    pub(in crate::project) fn note_activity(&self, is_busy: bool) -> Result<()> {
        let Some(watching) = &self.watching else { return Ok(()) };
        locked(watching).record.as_ref().map_or(Ok(()), |record| record.note_activity(is_busy))
    }

    /// For a copy, in which no mount falls off to show that the host has changed `path`.
    pub(in crate::project) fn needs_new_rules(&self, path: &Path) {
        self.outdate(Outdated::Uncovered(path.to_owned()));
    }

    fn changing_protected<T>(&self, act: impl FnOnce(&mut ForGit, &Boundary, &mut Watch) -> T) -> Option<T> {
        let watching = &mut *locked(self.watching.as_ref()?);
        let MonitorState { watch, for_git, boundary, .. } = watching;
        let watched = (watch.baseline.mounted.len(), watch.baseline.absent.len());
        let reply = act(for_git, boundary, watch);
        if watched != (watch.baseline.mounted.len(), watch.baseline.absent.len()) {
            watch.stamps = Stamps::default();
            let failure = watching.store();
            watching.for_git.notices.extend(failure);
        }
        Some(reply)
    }

    /// Also notices that a path now names another folder than the one that the sandbox has.
    pub(crate) fn before_command(&self) -> Vec<Notice> {
        let Some(watching) = &self.watching else { return Vec::new() };
        let watching = &mut *locked(watching);
        let replaced = watching.granted.iter().find(|(path, id)| FileId::of(path).map_or(true, |now| now != *id));
        let replaced = replaced.map(|(path, _)| path.clone());
        if let Some(path) =
            replaced.or(watching.mounts.changed().unwrap_or_else(|_| Some(watching.boundary.workspace.clone())))
        {
            self.outdate(if path == watching.boundary.workspace {
                Outdated::Moved(path)
            } else {
                Outdated::Replaced(path)
            });
        }
        // Even if nothing has changed: an earlier look may have seen a session's work while that was still alive.
        let unchecked =
            recover::finish_checks_of_the_dead(watching.record.as_ref(), &watching.host, &watching.state).err();
        let mut notices = self.look(watching, Response::HoldBack, Counting::No).notices;
        notices.extend(unchecked.map(Notice::warning).filter(|warning| !notices.contains(warning)));
        notices
    }

    pub(crate) fn after_command(&self, began: SystemTime, line: &str) -> Findings {
        let Some(watching) = &self.watching else { return Findings::default() };
        let watching = &mut *locked(watching);
        let times = CommandTimes::of(watching.state.project(&watching.boundary.top));
        if watching.record.is_some()
            && let Err(error) = self.provenance.command_ran(times, began)
        {
            tracing::warn!(%error, "repositories that this command made will be protected");
        }
        let counting = if self.processes.census().has_command { Counting::No } else { Counting::Yes };
        let look = self.look(watching, Response::HoldBack, counting);
        let quarantined = watching.quarantined.iter().filter(|(time, _)| *time >= began);
        let mut findings = Findings {
            notices: look.notices,
            misplaced: Vec::new(),
            quarantined: quarantined.map(|(_, denial)| denial.clone()).collect(),
            refused: std::mem::take(&mut watching.for_git.denials),
        };
        findings.notices.extend(privileged::disarm(&watching.boundary, began));
        if let (Some(private), Some(parent)) = (&watching.private_parent, watching.boundary.workspace.parent()) {
            for name in beside::candidates(line, &look.new_checkouts, parent) {
                if let Some((notice, denial)) =
                    beside::rescue(&private.join(&name), &parent.join(&name), began, &watching.state)
                {
                    findings.notices.push(notice);
                    findings.misplaced.push(denial);
                }
            }
        }
        findings
    }

    /// Whether git has been refused something since the last command ended.
    pub(crate) fn has_refused_git(&self) -> bool {
        self.watching.as_ref().is_some_and(|watching| !locked(watching).for_git.denials.is_empty())
    }

    /// While processes run. The more often, the better the user's edits can be told from theirs.
    pub(crate) fn check_while_running(&self) -> Vec<Notice> {
        let Some(watching) = &self.watching else { return Vec::new() };
        let watching = &mut *locked(watching);
        let response = if self.processes.census().has_command { Response::Wait } else { Response::HoldBack };
        self.look(watching, response, Counting::Yes).notices
    }

    /// Once nothing in the sandbox can act any more.
    pub(crate) fn after_end(&self) -> Vec<Notice> {
        let Some(watching) = &self.watching else { return Vec::new() };
        let watching = &mut *locked(watching);
        let mut notices = Vec::new();
        if watching.mark.may_have_run(self.processes.census()) {
            notices = self.look(watching, Response::HoldBack, Counting::No).notices;
        }
        // For what jobs did after their commands.
        notices.extend(privileged::disarm(&watching.boundary, watching.began));
        if let Some(record) = watching.record.take()
            && let Err(error) = record.remove()
        {
            notices.push(Notice::warning(error));
        }
        notices
    }

    fn look(&self, watching: &mut MonitorState, response: Response, counting: Counting) -> Look {
        let MonitorState { watch, for_git, is_left, record, mark, counts_writes, host, state, .. } = watching;
        if *is_left {
            watch.baseline.reach.extend(std::mem::take(&mut watch.users).into_iter().map(|path| (path, Write::No)));
        }
        let census: Census = self.processes.census();
        let is_counted = census.has_processes && counting == Counting::Yes;
        let counters = if is_counted { self.processes.counters() } else { None };
        let next = Mark { census, counters, time: SystemTime::now() };
        let suspect = || mark.suspicion(self.processes.census(), || self.processes.counters(), *counts_writes);
        let mut unchecked = None;
        let check_dead = || unchecked = recover::finish_checks_of_the_dead(record.as_ref(), host, state).err();
        let mut look = watch.look(mark.may_have_run(census), check_dead, suspect, response, &self.provenance);
        look.notices.extend(unchecked.map(Notice::warning));
        if look.is_held_open && census.has_processes {
            // The look after its end tries again.
            self.processes.end_all("it kept a protected file that it had written from quarantine");
        }
        if look.has_waiting || look.is_held_open {
            // No later quiet may clear it.
            *mark =
                Mark { counters: None, census: Census { has_command: true, has_processes: true, ..census }, ..next };
        } else if is_counted || !census.has_processes {
            *mark = next;
        }
        look.notices.append(&mut for_git.notices);
        if let Some(path) = look.outdated_by.clone() {
            self.outdate(if look.has_moved { Outdated::Moved(path) } else { Outdated::Uncovered(path) });
        }
        if look.is_changed {
            look.notices.extend(watching.store());
        }
        for denial in look.quarantined.drain(..) {
            if watching.quarantined.len() == MAX_REMEMBERED_FINDS {
                watching.quarantined.pop_front();
            }
            watching.quarantined.push_back((SystemTime::now(), denial));
        }
        look
    }
}

impl MonitorState {
    fn store(&self) -> Option<Notice> {
        let error = self.record.as_ref()?.write(&self.watch.baseline).err()?;
        Some(Notice::warning(format_args!("a kill would now leave the project unchecked: {error}")))
    }
}

/// Whether to ask the guest for its counters, from which the next look can then start.
#[derive(Clone, Copy, PartialEq)]
enum Counting {
    Yes,
    No,
}
