//! Small files beside the log, which are written without the journal's lock. One that cannot be read says nothing.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use cofferdam_base::files::{read_limited, unless_absent};
use cofferdam_base::state::frames;
use cofferdam_os::portable::FileExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::place::{ASLEEP, Place};

const MAX_NOTE: u64 = 64 << 10;

/// The last command that could write in the project, and was not recorded.
#[derive(Serialize, Deserialize)]
pub(super) struct Unrecorded {
    pub(super) began: i64,
    pub(super) session_id: String,
    pub(super) command: String,
}

/// In place, since a rename would wait for the disk. It does nothing if there is no journal.
fn write(path: &Path, note: &impl Serialize) -> io::Result<()> {
    match unless_absent(File::options().write(true).create(true).truncate(false).open(path))? {
        Some(file) => file.write_all_at(&frames::encode(note)?, 0),
        None => Ok(()),
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    frames::decode(&read_limited(path, MAX_NOTE).ok()?).ok().map(|(note, _)| note)
}

impl Unrecorded {
    pub(super) fn write(&self, place: &Place) -> io::Result<()> {
        write(&place.folder.join("unrecorded"), self)
    }

    pub(super) fn read(place: &Place) -> Option<Self> {
        read(&place.folder.join("unrecorded"))
    }
}

fn sleepers_file(place: &Place, session: &str) -> PathBuf {
    place.folder.join(format!("{ASLEEP}{session}"))
}

/// Tells other processes which of a session's spans are asleep, and since when.
pub(super) fn write_sleepers(place: &Place, session: &str, sleepers: &BTreeMap<u64, i64>) -> io::Result<()> {
    write(&sleepers_file(place, session), sleepers)
}

pub(super) fn read_sleepers(place: &Place, session: &str) -> BTreeMap<u64, i64> {
    read(&sleepers_file(place, session)).unwrap_or_default()
}

pub(super) fn remove_sleepers(place: &Place, session: &str) -> io::Result<()> {
    unless_absent(std::fs::remove_file(sleepers_file(place, session))).map(drop)
}
