//! A project's folder under `journals-1/`, and the lock on it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use cofferdam_base::error::{Error, ErrorKind, IoContext, Result};
use cofferdam_base::files::{digest, list, look_at, read_limited, unless_absent};
use cofferdam_base::lock::FolderLock;
use cofferdam_os::portable::OsStrExt;
use cofferdam_os::stamp::FileId;
use tokio_util::sync::CancellationToken;

use crate::state::{self, State};

const FOLDER: &str = "journals-1";
const REMOVED: &str = "removed-";
/// Holds the project's path.
const PROJECT: &str = "project";
/// A file of this name and a session's id has the time at which that session was killed.
pub(super) const ENDED: &str = "ended-";

#[derive(Clone, Debug)]
pub(super) struct Place {
    pub(super) folder: PathBuf,
    /// The project's.
    pub(super) top: PathBuf,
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

impl Place {
    /// Where the journal of the project at `top` is, or would be. It follows a project that is renamed, and another
    /// project at the same path does not get it.
    pub(super) fn of(state: &State, top: &Path) -> Result<Self> {
        let identity = FileId::of(top).on("look at", top)?.map(|id| id.name()).unwrap_or_default();
        let start = format!("{identity}-");
        let folder = state.root().join(FOLDER).join(format!("{start}{}", &digest([top.as_os_str().as_bytes()])[..16]));
        let place = Self { folder, top: top.to_owned() };
        if !place.exists()? {
            let is_alike =
                |other: &Self| other.folder.file_name().is_some_and(|it| it.as_bytes().starts_with(start.as_bytes()));
            for other in Self::all(state)?.into_iter().filter(is_alike) {
                // A snapshot of a disk has the same identity as its original.
                if other.top.is_absolute()
                    && FileId::of(&other.top).is_ok_and(|id| id.is_none_or(|id| id.name() != identity))
                {
                    unless_absent(fs::rename(&other.folder, &place.folder)).on("move", &other.folder)?;
                    place.write_top()?;
                    break;
                }
            }
        }
        Ok(place)
    }

    pub(super) fn all(state: &State) -> Result<Vec<Self>> {
        let of = |(folder, _): (PathBuf, _)| {
            let file = folder.join(PROJECT);
            let top = unless_absent(read_limited(&file, 1 << 16)).on("read", &file)?.unwrap_or_default();
            Ok(Self { top: std::ffi::OsStr::from_bytes(&top).into(), folder })
        };
        list(&state.root().join(FOLDER))?.into_iter().filter(|(_, kind)| kind.is_dir()).map(of).collect()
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
                    state::private_folder(&self.folder)?;
                    continue;
                }
            }
            if patience.unless.is_cancelled() {
                break;
            }
        }
        Err(Error::new(ErrorKind::Io, "another process keeps the project's journal locked")
            .with_remedy("wait for it, or end it if it is frozen"))
    }

    /// In one step, so that no half of a journal is left to be read.
    pub(super) fn remove(&self, _: Held) -> Result<()> {
        let doomed = self.folder.with_file_name(format!("{REMOVED}{}", state::random_id()));
        fs::rename(&self.folder, &doomed).and_then(|()| state::remove_tree(&doomed)).on("remove", &self.folder)
    }

    /// A session that starts writes the project's path again, at most once a day.
    pub(super) fn was_used_within(&self, time: Duration) -> Result<bool> {
        let written = look_at(&self.folder.join(PROJECT))?.and_then(|found| found.modified().ok());
        Ok(written.is_some_and(|written| written + time > SystemTime::now()))
    }

    pub(super) fn is_half_removed(&self) -> bool {
        self.folder.file_name().is_some_and(|name| name.as_bytes().starts_with(REMOVED.as_bytes()))
    }

    pub(super) fn end_file(&self, session: &str) -> PathBuf {
        self.folder.join(format!("{ENDED}{session}"))
    }

    pub(super) fn damaged(&self, what: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Io, format_args!("the journal in {} is damaged: {what}", self.folder.display()))
            .with_remedy("`cofferdam changes --clear` starts a new one, and gives up all that this one could undo")
    }
}

/// Tells the journal of `top`, if it has one, until when a killed session may have been at work.
pub(in crate::project) fn note_end(state: &State, top: &Path, session: &str, time: SystemTime) -> Result<()> {
    let file = Place::of(state, top)?.end_file(session);
    // A session may have had several sandboxes.
    let noted = look_at(&file)?.and_then(|found| found.modified().ok());
    let note = File::create(&file).and_then(|note| note.set_modified(noted.map_or(time, |noted| noted.max(time))));
    unless_absent(note).map(drop).on("write", &file)
}
