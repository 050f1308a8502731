//! The file `history-N`: every step, oldest first. Only as much of it counts as the head says.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::files::look_at;
use cofferdam_base::state::frames;
use cofferdam_os::portable::FileExt;

use super::log::read_range;
use super::model::{Head, HistoryRange, Step};
use super::place::Place;
use super::released;

pub(super) fn path(place: &Place, head: &Head) -> PathBuf {
    place.folder.join(format!("history-{}", head.generation))
}

/// Writes `bytes` after the first `length` of a file, over whatever a killed process left there.
pub(super) fn write_after(place: &Place, path: &Path, length: u64, bytes: &[u8]) -> Result<()> {
    let file = File::options().write(true).create(true).truncate(false).open(path).on("open", path)?;
    if file.metadata().on("look at", path)?.len() < length {
        return Err(cut_short(place, path));
    }
    file.write_all_at(bytes, length).on("write", path)
}

/// It is an error if the file has less than `length` bytes.
pub(super) fn check_length(place: &Place, path: &Path, length: u64) -> Result<()> {
    if length > 0 && look_at(path)?.is_none_or(|found| found.len() < length) {
        return Err(cut_short(place, path));
    }
    Ok(())
}

fn cut_short(place: &Place, path: &Path) -> Error {
    place.damaged(format_args!("{} is missing, or has been cut short", path.display()))
}

/// The first `length` bytes of a file, from `from` on.
pub(super) fn read_part(place: &Place, path: &Path, from: u64, length: u64) -> Result<Vec<u8>> {
    if from == length {
        return Ok(Vec::new());
    }
    match File::open(path).and_then(|file| read_range(&file, from, length)) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof) => {
            Err(cut_short(place, path))
        }
        read => read.on("read", path),
    }
}

pub(super) fn append(place: &Place, head: &mut Head, step: &Step) -> Result<()> {
    let path = path(place, head);
    let bytes = frames::encode(step).on("write", &path)?;
    write_after(place, &path, head.history_length, &bytes)?;
    head.history_length += bytes.len() as u64;
    head.used += bytes.len() as u64;
    Ok(())
}

/// The steps in `range`. Without one, or after a trim, that is all of them.
pub(super) fn read(place: &Place, head: &Head, range: Option<&HistoryRange>) -> Result<Vec<Step>> {
    let range = match range {
        Some(range) if range.generation == head.generation => range.bytes.clone(),
        Some(_) | None => 0..head.history_length,
    };
    let bytes = read_part(place, &path(place, head), range.start, range.end)?;
    let mut rest = &bytes[..];
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let decoded = if range.end - (rest.len() as u64) < head.released_length {
            frames::decode::<released::Step>(rest).map(|(step, after)| (step.into(), after))
        } else {
            frames::decode(rest)
        };
        let (step, after) = decoded.map_err(|_| place.damaged("a record of its history fails its checksum"))?;
        steps.push(step);
        rest = after;
    }
    Ok(steps)
}
