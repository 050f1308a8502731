//! When a project's commands have run, in any session, and so which of its folders they may have made.
//!
//! Each project has a file in the state folder, with two little-endian `u64` for each command: the microseconds since
//! 1970 at its start and at its end.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::{digest, read_limited, unless_out_of_reach};

use super::Host;

pub const FOLDER: &str = "commands-1";
/// 16,384 commands. Past this, the older half is forgotten.
const MAX_FILE_BYTES: u64 = 256 << 10;

/// The time spans in which commands ran, as the file's bytes.
#[derive(Default)]
pub struct Spans(Vec<u8>);

pub fn file(host: &Host, top: &Path) -> PathBuf {
    host.state_folder().join(FOLDER).join(&digest([top.as_os_str().as_encoded_bytes()])[..32])
}

fn micros(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as u64)
}

impl Spans {
    pub fn of(host: &Host, top: &Path) -> Result<Self> {
        let file = file(host, top);
        Ok(Self(unless_out_of_reach(read_limited(&file, 2 * MAX_FILE_BYTES)).on("read", &file)?.unwrap_or_default()))
    }

    /// Whether a command was running at `time`.
    pub fn hold(&self, time: SystemTime) -> bool {
        let times = self.0.as_chunks::<8>().0.iter().map(|&bytes| u64::from_le_bytes(bytes)).collect::<Vec<_>>();
        times.as_chunks::<2>().0.iter().any(|&[from, to]| (from..=to).contains(&micros(time)))
    }

    /// Adds a command that has just ended.
    pub fn add(file: &Path, began: SystemTime) -> io::Result<()> {
        let mut appended = std::fs::File::options().append(true).create(true).open(file)?;
        let length = appended.metadata()?.len();
        // A full disk may have left part of an entry.
        if length >= MAX_FILE_BYTES || !length.is_multiple_of(16) {
            let all = read_limited(file, 2 * MAX_FILE_BYTES)?;
            let entries = all.as_chunks::<16>().0;
            // Empties the file, so that the next write starts it again.
            std::fs::File::create(file)?;
            appended.write_all(entries[entries.len() / 2..].as_flattened())?;
        }
        appended.write_all([began, SystemTime::now()].map(|time| micros(time).to_le_bytes()).as_flattened())
    }
}
