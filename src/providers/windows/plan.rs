//! A boundary as a token, a job, and entries in access lists.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cofferdam_base::error::Result;
use cofferdam_policy::boundary::{Effect, Exposure, PathRules, Rank};
use cofferdam_protocol::cgroup::{CPU_PERIOD, Limit};
use cofferdam_protocol::windows::Restrictions;

use crate::limits::DEFAULT_PIDS;

/// Everyone, the machine's users, and restricted code. With these, Windows and installed programs can be read. A user's
/// profile is open to none of them.
const SYSTEM_READERS: [&str; 3] = ["S-1-1-0", "S-1-5-32-545", "S-1-5-12"];
const LOW_INTEGRITY: &str = "S-1-16-4096";

#[derive(Clone, Debug)]
pub(super) struct Request {
    /// The SID that only this sandbox has.
    pub(super) sid: String,
    pub(super) user: String,
    pub(super) rules: PathRules,
    /// `home` and `state` are closed to the token even without entries.
    pub(super) home: PathBuf,
    pub(super) state: PathBuf,
    /// The session's home and temporary folder.
    pub(super) private: Vec<PathBuf>,
    pub(super) support: PathBuf,
    pub(super) guest: PathBuf,
    pub(super) limits: Vec<Limit>,
    pub(super) processors: u64,
}

impl Request {
    fn is_closed(&self, path: &Path) -> bool {
        path.starts_with(&self.home) || path.starts_with(&self.state)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Plan {
    pub(super) restrictions: Restrictions,
    /// Parents first.
    pub(super) paths: Vec<PlannedPath>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct PlannedPath {
    pub(super) path: PathBuf,
    pub(super) is_folder: bool,
    pub(super) entries: BTreeSet<Entry>,
}

/// An entry for the sandbox's SID. Of those that a file inherits, the nearest folder's come first, and so decide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Entry {
    /// May look at the folder itself, as programs do on their way down.
    Pass,
    Read,
    /// Comes with a low label.
    Write,
    /// May not change access lists, nor remove what is protected by a right to its folder.
    NoTakeover,
    /// May not remove or rename the folder itself, which would make room for another.
    NoMove,
    NoChange,
    Nothing,
}

impl Entry {
    pub(super) fn is_inherited(self) -> bool {
        !matches!(self, Self::Pass | Self::NoMove)
    }

    pub(super) fn is_grant(self) -> bool {
        self <= Self::Write
    }

    /// In SDDL, without brackets.
    pub(super) fn text(self, sid: &str, is_folder: bool) -> String {
        let rights: u32 = match self {
            Self::Pass => 0x12_00a0,
            Self::Read => 0x12_00a9,
            Self::Write => 0x13_01bf,
            Self::NoTakeover => 0x0c_0040,
            Self::NoMove => 0x01_0000,
            Self::NoChange => 0x0d_0156,
            Self::Nothing => 0x1f_01ff,
        };
        let kind = if self.is_grant() { "A" } else { "D" };
        let flags = if is_folder && self.is_inherited() { "OICI" } else { "" };
        format!("{kind};{flags};{rights:#x};;;{sid}")
    }
}

impl PlannedPath {
    pub(super) fn is_denied(&self) -> bool {
        self.entries.contains(&Entry::NoChange) || self.entries.contains(&Entry::Nothing)
    }

    /// The low label in SDDL, if the path needs one.
    pub(super) fn label(&self) -> Option<&'static str> {
        let label = if self.is_folder { "S:(ML;OICI;NW;;;LW)" } else { "S:(ML;;NW;;;LW)" };
        if self.entries.contains(&Entry::Write) { Some(label) } else { None }
    }
}

/// The entries that the rules and the session's own folders call for, whether the paths exist or not.
fn wanted_entries(request: &Request) -> Vec<(&Path, &'static [Entry])> {
    const WRITABLE: &[Entry] = &[Entry::Write, Entry::NoTakeover, Entry::NoMove];
    let Request { rules, state, .. } = request;
    let is_forbidden = |path: &Path| match rules.decide(path).cause {
        Some((at, rule)) => {
            at == path && rule.effect == Effect::Forbid && (rule.rank == Rank::Chosen || !request.is_closed(path))
        }
        None => false,
    };
    let mut wanted: Vec<(&Path, &[Entry])> = Vec::new();
    for path in rules.paths().filter(|path| !path.starts_with(state)) {
        let outer = path.parent().map_or(Exposure::Hidden, |parent| rules.exposure(parent));
        let entries: &[Entry] = match (rules.exposure(path), outer) {
            (Exposure::Write, Exposure::Write) => continue,
            (Exposure::Write, _) => WRITABLE,
            (Exposure::Read | Exposure::Cache, Exposure::Write) => &[Entry::NoChange],
            (Exposure::Read | Exposure::Cache, Exposure::Read | Exposure::Cache) => continue,
            (Exposure::Read | Exposure::Cache, _)
                if request.is_closed(path) || rules.chosen_grants().any(|it| it == path) =>
            {
                &[Entry::Read]
            }
            (Exposure::Read | Exposure::Cache, _) => continue,
            (Exposure::Hidden | Exposure::Private(_), _) if outer.shows_host() => &[Entry::Nothing],
            // Every user may be able to read it.
            (Exposure::Hidden, _) if is_forbidden(path) => &[Entry::Nothing],
            (Exposure::Hidden | Exposure::Private(_), _) => continue,
        };
        wanted.push((path, entries));
    }
    wanted.extend(request.private.iter().map(|folder| (folder.as_path(), WRITABLE)));
    wanted.extend([&request.support, &request.guest].map(|path| (path.as_path(), &[Entry::Read][..])));
    wanted
}

/// `is_folder` is None for a path that is missing or a link.
///
/// Nothing can be put on those, so the project's check watches them.
pub(super) fn plan(request: &Request, is_folder: impl Fn(&Path) -> Result<Option<bool>>) -> Result<Plan> {
    let rules = &request.rules;
    let mut paths = BTreeMap::<&Path, PlannedPath>::new();
    let mut add = |path, is_folder, entries: &[Entry]| {
        let new = || PlannedPath { path: Path::to_owned(path), is_folder, entries: BTreeSet::new() };
        paths.entry(path).or_insert_with(new).entries.extend(entries);
    };
    for (path, entries) in wanted_entries(request) {
        let Some(is_folder) = is_folder(path)? else { continue };
        add(path, is_folder, entries);
        let above = path.ancestors().skip(1);
        if entries[0].is_grant() {
            let on_the_way = above.filter(|folder| request.is_closed(folder) && !rules.exposure(folder).shows_host());
            for folder in on_the_way {
                add(folder, true, &[Entry::Pass]);
            }
        } else {
            let movable = above.take_while(|folder| rules.exposure(folder) == Exposure::Write);
            for folder in movable {
                add(folder, true, &[Entry::NoMove]);
            }
        }
    }
    Ok(Plan { restrictions: restrictions(request), paths: paths.into_values().collect() })
}

fn restrictions(request: &Request) -> Restrictions {
    let Request { sid, user, limits, processors, .. } = request;
    let mut restrictions = Restrictions {
        restricted_to: [sid.as_str()].into_iter().chain(SYSTEM_READERS).map(str::to_owned).collect(),
        integrity: LOW_INTEGRITY.to_owned(),
        own_objects: format!("D:(A;;GA;;;SY)(A;;GA;;;{user})(A;;GA;;;{sid})"),
        memory: None,
        processor_share: None,
        processes: DEFAULT_PIDS as u32,
    };
    for limit in limits {
        match *limit {
            Limit::Memory(bytes) => restrictions.memory = Some(bytes),
            Limit::Cpu(quota) => {
                restrictions.processor_share = Some((quota * 10_000 / CPU_PERIOD / processors).clamp(1, 10_000) as u32)
            }
            Limit::Pids(count) => restrictions.processes = count.try_into().unwrap_or(u32::MAX),
        }
    }
    restrictions
}
