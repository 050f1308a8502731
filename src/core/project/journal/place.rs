//! Where a project's journal is in the state folder, and the lock on it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use cofferdam_base::error::{Error, ErrorKind, IoContext, Result};
use cofferdam_base::files::{list, look_at, read_limited, unless_absent};
use cofferdam_base::lock::FolderLock;
use cofferdam_base::state::{Subfolder, project_key, report_damage};
use cofferdam_os::portable::OsStrExt;
use cofferdam_os::stamp::FileId;
use tokio_util::sync::CancellationToken;

use crate::state::{self, State};

/// In a project's folder, its journal has this name and the project's identity.
const JOURNAL: &str = "journal-";
const DAMAGED: &str = "damaged-";
const REMOVED: &str = "removed-";
/// Where b118762 kept all journals, each under its project's identity and the start of its key.
pub(super) const RELEASED_FOLDER: &str = "journals-1";
/// Holds the project's path. Its time is that of the journal's last use.
const PROJECT: &str = "project";
const MAX_PATH_BYTES: u64 = 64 << 10;
/// A file of this name and a session's id has the time at which that session was killed.
pub(super) const ENDED: &str = "ended-";
/// A file of this name and a session's id says which of its commands are asleep.
pub(super) const ASLEEP: &str = "asleep-";
const MOVE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub(super) struct Place {
    pub(super) folder: PathBuf,
    /// The project's. It is empty in a journal that was found by listing, if the record of it is damaged.
    pub(super) top: PathBuf,
    pub(super) state: State,
}

/// What a folder that looks like a journal is.
#[derive(Debug, PartialEq)]
pub(super) enum Role {
    /// The journal of the folder that has this identity.
    Journal(String),
    /// A damaged one that has been replaced.
    SetAside,
    HalfRemoved,
}

/// How long to wait for another process, and for a scan.
#[derive(Clone)]
pub(super) struct Patience {
    pub(super) time: Duration,
    pub(super) unless: CancellationToken,
}

impl Patience {
    pub(super) fn of(seconds: u64) -> Self {
        Self { time: Duration::from_secs(seconds), unless: CancellationToken::new() }
    }
}

pub(super) struct Held {
    _folder: FolderLock,
}

fn identity_of(folder: &Path) -> io::Result<String> {
    Ok(FileId::of(folder)?.map(|id| id.name()).unwrap_or_default())
}

impl Place {
    /// Where the journal of the project at `top` is, or would be. It follows a project that is renamed, and another
    /// project at the same path does not get it.
    pub(super) fn of(state: &State, top: &Path) -> Result<Self> {
        let place = Self::usual(state, top)?;
        if place.exists()? {
            return Ok(place);
        }
        match place.find_elsewhere(&identity_of(top).on("look at", top)?)? {
            Some(earlier) => place.take_over(earlier),
            None => Ok(place),
        }
    }

    /// Where the journal is, unless the project has been renamed since it was last used.
    pub(super) fn usual(state: &State, top: &Path) -> Result<Self> {
        let identity = identity_of(top).on("look at", top)?;
        let folder = state.project(top).path().join(format!("{JOURNAL}{identity}"));
        Ok(Self { folder, top: top.to_owned(), state: state.clone() })
    }

    /// This project's journal where the release kept it, or under a path that the project had before.
    fn find_elsewhere(&self, identity: &str) -> Result<Option<Self>> {
        let mut folders = Vec::new();
        for project in self.state.projects()? {
            folders.push(project.path().join(format!("{JOURNAL}{identity}")));
        }
        for (folder, _) in list(&self.state.root().join(RELEASED_FOLDER))? {
            if role_of(&folder) == Some(Role::Journal(identity.to_owned())) {
                folders.push(folder);
            }
        }
        for folder in folders {
            if folder != self.folder && look_at(&folder)?.is_some() {
                let other = Self::at(&self.state, folder)?;
                // A snapshot of a disk has the same identity as its original, which is then still in its place.
                if other.top == self.top || other.has_lost_its_project() {
                    return Ok(Some(other));
                }
            }
        }
        Ok(None)
    }

    /// Moves `earlier` here in one step, between two of its writers.
    fn take_over(self, earlier: Self) -> Result<Self> {
        self.state.project(&self.top).create()?;
        let lock = FolderLock::acquire_within(&earlier.folder, MOVE_TIMEOUT).on("lock", &earlier.folder)?;
        if self.exists()? || !earlier.exists()? {
            // Another process was first.
            return Ok(self);
        }
        if lock.is_none() {
            return Err(kept_locked());
        }
        match fs::rename(&earlier.folder, &self.folder) {
            Ok(()) => Ok(self),
            // The user has put the release's journals on another disk.
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => Ok(Self { folder: earlier.folder, ..self }),
            Err(error) => Err(error).on("move", &earlier.folder),
        }
    }

    /// The journal in `folder`, which is in a project's folder or in the release's.
    fn at(state: &State, folder: PathBuf) -> Result<Self> {
        let is_released = folder.starts_with(state.root().join(RELEASED_FOLDER));
        let top = if is_released {
            released_top(&folder)?
        } else {
            let key = folder.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
            Subfolder::of_project_key(state.root(), &key).recorded_path()?
        };
        Ok(Self { folder, top: top.unwrap_or_default(), state: state.clone() })
    }

    /// Every folder that has a [`Role`].
    pub(super) fn all(state: &State) -> Result<Vec<Self>> {
        let mut parents: Vec<PathBuf> = state.projects()?.iter().map(|project| project.path().to_owned()).collect();
        parents.push(state.root().join(RELEASED_FOLDER));
        let mut all = Vec::new();
        for parent in parents {
            for (folder, kind) in list(&parent)? {
                if kind.is_dir() && role_of(&folder).is_some() {
                    all.push(Self::at(state, folder)?);
                }
            }
        }
        Ok(all)
    }

    pub(super) fn role(&self) -> Option<Role> {
        role_of(&self.folder)
    }

    /// Whether the folder that this is the journal of has been deleted or moved. False in doubt.
    pub(super) fn has_lost_its_project(&self) -> bool {
        identity_of(&self.top).is_ok_and(|identity| self.role() != Some(Role::Journal(identity)))
    }

    pub(super) fn exists(&self) -> Result<bool> {
        Ok(look_at(&self.folder)?.is_some())
    }

    pub(super) fn write_top(&self) -> Result<()> {
        state::write_atomically(&self.folder.join(PROJECT), self.top.as_os_str().as_bytes(), 0o600)
    }

    /// Makes the folder if need be.
    pub(super) fn lock(&self, patience: &Patience) -> Result<Held> {
        let began = Instant::now();
        while began.elapsed() < patience.time {
            let lock = FolderLock::acquire_within(&self.folder, Duration::from_millis(50)).on("lock", &self.folder)?;
            match lock {
                Some(lock) => return Ok(Held { _folder: lock }),
                None if self.folder.exists() => {}
                None => {
                    self.state.project(&self.top).create()?;
                    state::private_folder(&self.folder)?;
                    continue;
                }
            }
            if patience.unless.is_cancelled() {
                break;
            }
        }
        Err(kept_locked())
    }

    /// In one step, so that no half of a journal is left to be read.
    pub(super) fn remove(&self, _: Held) -> Result<()> {
        let doomed = self.folder.with_file_name(format!("{REMOVED}{}", state::random_id()));
        fs::rename(&self.folder, &doomed).and_then(|()| state::remove_tree(&doomed)).on("remove", &self.folder)
    }

    /// Makes room for a new journal, and reports `damage` once. The old one may hold the only copy of a file.
    pub(super) fn set_aside(&self, _: Held, damage: &Error) -> Result<()> {
        let aside = self.folder.with_file_name(format!("{DAMAGED}{}", state::random_id()));
        // Its time in storage starts now.
        self.write_top()?;
        fs::rename(&self.folder, &aside).on("move", &self.folder)?;
        let report = format_args!(
            "{damage}. Earlier commands in {} can no longer be undone; that journal is kept for 30 days at {}",
            self.top.display(),
            aside.display()
        );
        report_damage(self.state.root(), report);
        Ok(())
    }

    /// A session that starts writes the project's path again, at most once a day.
    pub(super) fn was_used_within(&self, time: Duration) -> Result<bool> {
        let written = look_at(&self.folder.join(PROJECT))?.and_then(|found| found.modified().ok());
        Ok(written.is_some_and(|written| written + time > SystemTime::now()))
    }

    pub(super) fn end_file(&self, session: &str) -> PathBuf {
        self.folder.join(format!("{ENDED}{session}"))
    }

    /// The error for damage to the journal's own records, after which it cannot go on.
    pub(super) fn damaged(&self, what: impl std::fmt::Display) -> Error {
        self.damage_of_kind(ErrorKind::Damaged, what)
    }

    /// The error for one stored content that is damaged. The rest of the journal is still of use.
    pub(super) fn damaged_content(&self, what: impl std::fmt::Display) -> Error {
        self.damage_of_kind(ErrorKind::Io, what)
    }

    fn damage_of_kind(&self, kind: ErrorKind, what: impl std::fmt::Display) -> Error {
        Error::new(kind, format_args!("the journal in {} is damaged: {what}", self.folder.display()))
            .with_remedy("`cofferdam changes --clear` starts a new one, and gives up all that this one could undo")
    }
}

fn kept_locked() -> Error {
    Error::new(ErrorKind::Io, "another process keeps the project's journal locked")
        .with_remedy("wait for it, or end it if it is frozen")
}

fn role_of(folder: &Path) -> Option<Role> {
    let name = folder.file_name()?.to_str()?;
    if name.starts_with(REMOVED) {
        Some(Role::HalfRemoved)
    } else if name.starts_with(DAMAGED) {
        Some(Role::SetAside)
    } else if folder.parent()?.ends_with(RELEASED_FOLDER) {
        let (identity, _key) = name.rsplit_once('-')?;
        Some(Role::Journal(identity.to_owned()))
    } else {
        Some(Role::Journal(name.strip_prefix(JOURNAL)?.to_owned()))
    }
}

/// The project's path in a journal of the release. None if it does not match the key in the journal's name.
fn released_top(folder: &Path) -> Result<Option<PathBuf>> {
    let file = folder.join(PROJECT);
    let bytes = unless_absent(read_limited(&file, MAX_PATH_BYTES)).on("read", &file)?.unwrap_or_default();
    let top = PathBuf::from(OsStr::from_bytes(&bytes));
    let is_whole = folder.as_os_str().as_bytes().ends_with(&project_key(&top).as_bytes()[..16]);
    Ok(is_whole.then_some(top))
}

/// Tells the journal of `top`, if it has one, until when a killed session may have been at work.
pub(in crate::project) fn note_end(state: &State, top: &Path, session: &str, time: SystemTime) -> Result<()> {
    let file = Place::of(state, top)?.end_file(session);
    // A session may have had several sandboxes.
    let noted = look_at(&file)?.and_then(|found| found.modified().ok());
    let note = File::create(&file).and_then(|note| note.set_modified(noted.map_or(time, |noted| noted.max(time))));
    unless_absent(note).map(drop).on("write", &file)
}
