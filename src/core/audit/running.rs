//! A session's running commands, written down in its folder so that a kill cannot keep one out of the log.
//!
//! The file is a row of slots. A slot in use starts with the entry to log if its command is lost.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Mutex;

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::tasks::locked;
use cofferdam_os::portable::FileExt;
use cofferdam_policy::boundary::Variables;

use super::entry::{self, LogEntry};
use crate::outcome::{FAILED, Reason};
use crate::state::State;

const NAME: &str = "running";
/// Holds the longest command and path with every byte escaped. The unused part takes no space.
const SLOT_SIZE: usize = 128 << 10;

pub(crate) struct Running {
    /// None once the session has ended.
    file: Mutex<Option<SlotFile>>,
}

struct SlotFile {
    file: File,
    in_use: Vec<bool>,
}

pub(crate) struct Slot(usize);

impl Running {
    pub(crate) fn create(session_folder: &Path) -> Result<Self> {
        let path = session_folder.join(NAME);
        let file = File::create_new(&path).on("create", &path)?;
        Ok(Self { file: Mutex::new(Some(SlotFile { file, in_use: Vec::new() })) })
    }

    pub(crate) fn begin(&self, entry: LogEntry, variables: &Variables) -> io::Result<Slot> {
        let mut line =
            LogEntry { exit_code: Some(FAILED), reason: Some(Reason::Lost), ..entry }.into_line(variables)?;
        line.push(b'\n');
        let mut open = locked(&self.file);
        let SlotFile { file, in_use } = open.as_mut().ok_or(io::ErrorKind::NotFound)?;
        let index = in_use.iter().position(|used| !used).unwrap_or(in_use.len());
        file.write_all_at(&line, (index * SLOT_SIZE) as u64)?;
        match in_use.get_mut(index) {
            Some(used) => *used = true,
            None => in_use.push(true),
        }
        Ok(Slot(index))
    }

    pub(crate) fn end(&self, slot: Slot) -> io::Result<()> {
        let Slot(index) = slot;
        let mut open = locked(&self.file);
        let SlotFile { file, in_use } = open.as_mut().ok_or(io::ErrorKind::NotFound)?;
        file.write_all_at(b"\n", (index * SLOT_SIZE) as u64)?;
        in_use[index] = false;
        Ok(())
    }

    /// On some disks, a folder cannot be removed while a file in it is open.
    pub(crate) fn close(&self) {
        *locked(&self.file) = None;
    }
}

/// Logs the commands that a killed session was running. The caller has the lock on its folder.
pub(crate) fn log_lost(state: &State, session_folder: &Path) -> Result<()> {
    let path = session_folder.join(NAME);
    let file = match File::open(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        opened => opened.on("open", &path)?,
    };
    let mut slot = vec![0; SLOT_SIZE];
    for start in (0..).step_by(SLOT_SIZE) {
        let length = file.read_at(&mut slot, start).on("read", &path)?;
        match slot[..length].iter().position(|&byte| byte == b'\n') {
            _ if length == 0 => break,
            Some(end @ 1..) => entry::append(state, &slot[..end])?,
            _ => {}
        }
    }
    fs::remove_file(&path).on("remove", &path)
}
