//! The folders of which one sandbox has a copy, on the terms of its boundary.

use std::collections::{BTreeSet, HashSet};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::notice::{Goal, Notice};
use cofferdam_base::remedy::Remedy;
use cofferdam_base::tasks::locked;
use cofferdam_os::feed::Topic;
use cofferdam_os::identity::Ids;
use cofferdam_os::portable::{OpenOptionsExt, symlink};
use cofferdam_os::stamp::CLOCK_LAG;
use cofferdam_policy::boundary::{Boundary, Exposure, PrivateFolder, is_env_file};
use cofferdam_policy::settings::Host;
use cofferdam_protocol::git::{Change, MAX_CONTENT};
use cofferdam_protocol::sync::{Stat, What};

use super::download::{Wanted, download};
use super::far::{self, Far};
use super::mirror::Means;
use super::model::{Direction, Mirror};
use super::terms::{Admission, Arrival, Standing, Terms};
use crate::outcome::{Denial, DenialKind};
use crate::project::feeds;
use crate::project::journal::Checkouts;
use crate::project::protect::beside;
use crate::project::protect::for_git::Outcome;
use crate::project::protect::{Findings, ProtectionMonitor};
use crate::project::provenance::vet::Version;
use crate::project::quarantine::Quarantine;
use crate::state::State;

/// Of each kind, for one command. The rest are counted.
const MAX_NAMED: usize = 10;
const ANNOUNCING: Duration = Duration::from_millis(500);
const MAX_SAID: usize = 10_000;

pub(crate) struct Synchronised {
    mirrors: Vec<Mirror>,
    rules: Rules,
}

struct Rules {
    boundary: Arc<Boundary>,
    /// When the search for its secrets began.
    drawn: SystemTime,
    guard: Arc<ProtectionMonitor>,
    host: Host,
    state: State,
    scratch: PathBuf,
    /// The paths that have been named in a notice.
    said: HashSet<PathBuf>,
    /// For the next result.
    held: Vec<(SystemTime, Denial)>,
    told: Vec<(SystemTime, Denial)>,
    more_held: usize,
    inside: Vec<String>,
    /// Every ignored path that the copy has had.
    ignored_paths: Arc<Mutex<BTreeSet<PathBuf>>>,
    notices: Vec<Notice>,
}

struct Judge<'a> {
    rules: &'a mut Rules,
    checkouts: Checkouts,
    is_about_to_write: &'a dyn Fn(),
    announced: Option<Instant>,
}

impl Synchronised {
    /// `scratch` is a folder of the session's. Refuses a copy that is not empty.
    pub(crate) fn new(
        (boundary, drawn): (Arc<Boundary>, SystemTime),
        guard: Arc<ProtectionMonitor>,
        (host, state, scratch): (&Host, &State, &Path),
        far: &mut dyn Far,
    ) -> Result<Self> {
        guard.note_activity(false)?;
        let owner = (host.uid == 0).then(|| boundary.top.metadata().map(|it| Ids::owning(&it))).transpose();
        let (owner, mut mirrors) = (owner.on("look at", &boundary.top)?, Vec::new());
        for root in boundary.copied.iter().flat_map(|copied| &copied.folders) {
            if !far::list(far, root, &[PathBuf::new()])?.iter().all(|listing| listing.as_ref().is_ok_and(Vec::is_empty))
            {
                return Err(Error::unenforceable(
                    format_args!("the sandbox has files of its own in {}, where the project is to be", root.display()),
                    "use an image that has nothing there, or move the project",
                ));
            }
            let feed = feeds::subscribe(state, root, Topic::AllChanges);
            mirrors.push(Mirror::new(root, *root != boundary.top, owner, feed)?);
        }
        // A protected file is judged by the commits that have come back.
        mirrors.sort_by_key(|mirror| !mirror.is_gits);
        let (host, state, scratch) = (host.clone(), state.clone(), scratch.to_owned());
        let (said, held, told, more_held, inside, ignored_paths, notices) = Default::default();
        let rules = Rules {
            boundary,
            drawn,
            guard,
            host,
            state,
            scratch,
            said,
            held,
            told,
            more_held,
            inside,
            ignored_paths,
            notices,
        };
        Ok(Self { mirrors, rules })
    }

    pub(crate) fn ignored_paths(&self) -> Arc<Mutex<BTreeSet<PathBuf>>> {
        self.rules.ignored_paths.clone()
    }

    /// Goes on under a boundary that was drawn anew.
    pub(crate) fn renew(&mut self, boundary: Arc<Boundary>, drawn: SystemTime) {
        (self.rules.boundary, self.rules.drawn) = (boundary, drawn);
        self.mirrors.iter_mut().for_each(|mirror| mirror.dirty.is_all = true);
    }

    /// This blocks. A change on the host is as much the sandbox's doing as a command's write, and so is announced.
    pub(crate) fn synchronise(
        &mut self,
        far: &mut dyn Far,
        direction: Direction,
        is_about_to_write: &dyn Fn(),
    ) -> Result<()> {
        let scratch = self.rules.scratch.clone();
        let mut terms =
            Judge { rules: &mut self.rules, checkouts: Checkouts::default(), is_about_to_write, announced: None };
        let mut means = Means { far, terms: &mut terms, scratch: &scratch, direction };
        let result = self.mirrors.iter_mut().try_for_each(|mirror| mirror.synchronise(&mut means));
        let noted = if terms.announced.is_some() { self.rules.guard.note_activity(false) } else { Ok(()) };
        result.and(noted)
    }

    /// Names what `line` has put beside a project that lies directly in the private home or `/tmp`. This blocks.
    pub(crate) fn look_beside(&mut self, far: &mut dyn Far, line: &str) -> Result<()> {
        let boundary = self.rules.boundary.clone();
        let is_private = |folder: &&Path| {
            matches!(boundary.rules.exposure(folder), Exposure::Private(PrivateFolder::Home | PrivateFolder::Tmp))
        };
        let Some(parent) = boundary.top.parent().filter(is_private).filter(|_| !boundary.names.are_used()) else {
            return Ok(());
        };
        let text = beside::CommandText::read(line, &boundary.workspace, &boundary);
        if !text.goes_up() {
            return Ok(());
        }
        for (name, stat) in far::list(far, parent, &[PathBuf::new()])?.into_iter().flatten().flatten() {
            let path = parent.join(&name);
            let is_copied = boundary.copied.iter().flat_map(|it| &it.folders).any(|folder| folder.starts_with(&path));
            if text.means_beside(&name) && !is_copied && self.rules.is_news(&path) {
                let fetch =
                    |kept: &Path| download(far, parent, Wanted { path: name.into(), stat, target: kept.into() });
                let remedy = match Quarantine::of(&self.rules.state).keep_with(&path, fetch) {
                    Ok(id) => format!("move it into the project, or `cofferdam quarantine restore {id}` puts it there"),
                    Err(error) => format!("move it into the project, since it cannot be kept in quarantine: {error}"),
                };
                let rule = format!("{} is outside the project, so it does not come back", path.display());
                self.rules.deny(&path, rule, remedy);
            }
        }
        Ok(())
    }

    /// What has been found since the last call, and what was held back after `since`.
    pub(crate) fn take_findings(&mut self, since: Option<SystemTime>) -> Findings {
        let Rules { held, told, more_held, inside, notices, .. } = &mut self.rules;
        let told_since = told.iter().filter(|(time, _)| since.is_some_and(|since| *time >= since));
        let misplaced: Vec<_> = told_since.chain(held.iter()).map(|(_, denial)| denial.clone()).collect();
        told.append(held);
        told.drain(..told.len().saturating_sub(MAX_NAMED));
        let mut notices = std::mem::take(notices);
        notices.extend(
            misplaced.iter().map(|it| Notice::warning(&it.rule).with_remedy(Goal::Unstated, it.remedy.clone())),
        );
        if *more_held > 0 {
            let count = std::mem::take(more_held);
            notices.push(Notice::warning(format_args!(
                "{count} more changes were held back: see `cofferdam quarantine list`"
            )));
        }
        if !inside.is_empty() {
            let more = if inside.len() > MAX_NAMED { ", and more" } else { "" };
            inside.truncate(MAX_NAMED);
            notices.push(
                Notice::info(format_args!(
                    "what git ignores stays in the sandbox, and ends with it: {}{more}",
                    std::mem::take(inside).join(", ")
                ))
                .with_remedy(Goal::Fetch, Remedy::words("--fetch PATH")),
            );
        }
        Findings { notices, misplaced, ..Findings::default() }
    }
}

impl Rules {
    fn is_news(&mut self, path: &Path) -> bool {
        self.said.len() < MAX_SAID && self.said.insert(path.to_owned())
    }

    fn deny(&mut self, path: &Path, rule: String, remedy: String) {
        if self.held.len() < MAX_NAMED {
            self.held.push((
                SystemTime::now(),
                Denial {
                    kind: DenialKind::Path,
                    target: path.display().to_string(),
                    rule,
                    remedy: Remedy::words(remedy),
                },
            ));
        } else {
            self.more_held += 1;
        }
    }

    fn forbids(&self, path: &Path, is_folder: bool) -> bool {
        let (rules, matchers) = (&self.boundary.rules, &self.boundary.matchers);
        let has_own_rule = || rules.decide(path).cause.is_some_and(|(at, _)| at == path);
        let is_gits = || path.iter().any(|step| step == ".git");
        // A file that is newer than the boundary has no rule of its own yet.
        !rules.shows_any_in(path)
            || (!matchers.is_empty() && !has_own_rule() && matchers.forbid(path, is_folder, is_gits()))
    }

    fn admit_protected(&self, path: &Path, present: Option<&Stat>, arrival: Arrival<'_>) -> Result<Admission> {
        let change = match arrival.stat {
            None if present.is_some_and(Stat::is_folder) => Change::RemoveFolder,
            None => Change::Remove,
            Some(Stat { what: What::Folder, .. }) if present.is_some() => return Ok(Admission::Applied),
            Some(Stat { what: What::Folder, mode, .. }) => Change::MakeFolder { mode: (*mode).into() },
            Some(Stat { what: What::Link(text), .. }) => Change::Link(text.into()),
            Some(Stat { stamp, .. }) if stamp.size > MAX_CONTENT as u64 => {
                return Ok(Admission::Refused("it is protected, and over 16 MiB".into()));
            }
            Some(Stat { mode, .. }) => {
                let pieces = arrival.pieces.collect::<Result<Vec<_>, _>>().on("read what came back for", path)?;
                Change::Write { content: pieces.concat(), mode: (*mode).into() }
            }
        };
        let version = match &change {
            Change::Write { content, mode } => Version::of_file(content, *mode),
            Change::Link(text) => Version::Link(text),
            _ => Version::Absent,
        };
        Ok(match self.guard.change_protected(path, &change) {
            Ok(Outcome::Done) => Admission::Applied,
            Ok(Outcome::Refused(why)) => Admission::Refused(format!("it is protected, and {why}")),
            // The check after the command judges what is new, as it does where the project is mounted.
            Ok(Outcome::NotOurs) if present.is_none() || self.guard.passes(path, version)? => Admission::Granted,
            Ok(Outcome::NotOurs | Outcome::Forbidden | Outcome::Beside) => Admission::Refused("it is protected".into()),
            Err(error) => Admission::Refused(format!("it is protected: {error}")),
        })
    }
}

impl Terms for Judge<'_> {
    fn look_again(&mut self) {
        self.checkouts = Checkouts::default();
    }

    fn standing(&mut self, path: &Path, is_folder: bool, is_known: bool, changed: Option<&Stat>) -> Standing {
        let Rules { boundary, host, guard, drawn, .. } = &*self.rules;
        let is_gits =
            !path.starts_with(&boundary.top) || path.iter().skip(boundary.top.iter().count()).any(|it| it == ".git");
        let is_wanted = || {
            boundary
                .copied
                .iter()
                .flat_map(|copied| &copied.fetched)
                .any(|fetched| path.starts_with(fetched) || fetched.starts_with(path))
                || boundary.rules.chosen_grants().any(|granted| granted == path)
        };
        // All in a folder that only leads to what is fetched is ignored with that folder.
        let mut is_ignored = || {
            let level = self.checkouts.level(path.parent().unwrap_or(path), None, &boundary.top, host);
            level.leaves_out(path, is_folder)
        };
        if !is_known && !is_gits && !is_wanted() && is_ignored() {
            return Standing::Ignored;
        }
        if (changed.is_some() || is_known) && self.rules.forbids(path, is_folder) {
            let level = self.checkouts.level(path.parent().unwrap_or(path), None, &boundary.top, host);
            return if level.tracks(path, is_folder) { Standing::Covered } else { Standing::Forbidden };
        }
        let since = drawn.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().saturating_sub(CLOCK_LAG);
        let is_newer = changed.is_some_and(|stat| i128::from(stat.stamp.changed) >= since.as_nanos() as i128);
        if is_newer && !is_folder && path.file_name().is_some_and(is_env_file) {
            guard.needs_new_rules(path);
            return Standing::Undecided;
        }
        // The guard knows protected files by what they were.
        if is_newer && self.is_protected(path) {
            guard.needs_new_rules(path);
        }
        Standing::Shared
    }

    fn is_protected(&self, path: &Path) -> bool {
        let rules = &self.rules.boundary.rules;
        rules.exposure(path) == Exposure::Read && rules.exposure_unprotected(path) == Exposure::Write
    }

    fn admit(&mut self, path: &Path, present: Option<&Stat>, arrival: Arrival<'_>) -> Result<Admission> {
        if self.announced.is_none_or(|time| time.elapsed() > ANNOUNCING) {
            (self.is_about_to_write)();
            self.rules.guard.note_activity(true)?;
            self.announced = Some(Instant::now());
        }
        match self.rules.boundary.rules.exposure(path) {
            Exposure::Write => Ok(Admission::Granted),
            Exposure::Read if self.is_protected(path) => self.rules.admit_protected(path, present, arrival),
            Exposure::Read | Exposure::Cache => Ok(Admission::Refused("it is read-only".into())),
            Exposure::Hidden | Exposure::Private(_) => Ok(Admission::Refused("it is forbidden".into())),
        }
    }

    fn hold_back(&mut self, path: &Path, why: &str, arrival: Arrival<'_>) -> Result<()> {
        let fill = |kept: &Path| match arrival.stat {
            Some(Stat { what: What::Link(text), .. }) => symlink(text, kept),
            stat => {
                let mode = stat.map_or(0, |stat| stat.mode) | 0o600;
                let mut file = std::fs::File::options().write(true).create_new(true).mode(mode.into()).open(kept)?;
                for piece in arrival.pieces {
                    file.write_all(&piece?)?;
                }
                Ok(())
            }
        };
        let remedy = if arrival.stat.is_some_and(|stat| !stat.is_folder()) {
            let id = Quarantine::of(&self.rules.state).keep_with(path, |kept| fill(kept).on("create", kept))?;
            format!("to have the sandbox's version: cofferdam quarantine restore {id} --force")
        } else {
            "if you want that change, make it outside the sandbox".to_owned()
        };
        let rule = format!("the change to {} was held back, since {why}", self.rules.boundary.shown(path));
        self.rules.deny(path, rule, remedy);
        Ok(())
    }

    fn stays_inside(&mut self, path: &Path) {
        locked(&self.rules.ignored_paths).insert(path.to_owned());
        if self.rules.is_news(path) && self.rules.inside.len() <= MAX_NAMED {
            self.rules.inside.push(self.rules.boundary.shown(path));
        }
    }

    fn left_out(&mut self, path: &Path, is_the_copys: bool, why: &str) {
        let shown = self.rules.boundary.shown(path);
        match (self.rules.is_news(path), is_the_copys) {
            (false, _) => {}
            (true, true) => self.rules.deny(
                path,
                format!("{shown} cannot be brought back from the sandbox: {why}"),
                "make it readable, or rename or remove it; deletions wait until then".to_owned(),
            ),
            (true, false) if self.rules.notices.len() < MAX_NAMED => {
                self.rules.notices.push(Notice::warning(format_args!("{shown} is not copied into the sandbox: {why}")))
            }
            (true, false) => {}
        }
    }
}
