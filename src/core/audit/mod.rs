//! The audit log: JSON Lines in the state folder, where no sandbox can reach it.

mod entry;
mod redact;
mod running;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::files::unless_absent;
use cofferdam_base::lock::{FolderLock, is_at};
use cofferdam_policy::rules::Verdict;
use cofferdam_policy::settings::GlobalSandboxOptions;
pub use entry::{LogEntry, redacted};
pub(crate) use running::{Running, Slot, log_lost};

use self::entry::{CURRENT, PREVIOUS};
use crate::command::Command;
use crate::state::folder;

const MAX_LINE: u64 = 1 << 20;

/// Reads the audit log, oldest entry first, and can go on as it grows.
#[derive(Debug)]
pub struct AuditLog {
    current: PathBuf,
    reader: Option<BufReader<File>>,
    /// The start of a line that is still being written.
    line: Vec<u8>,
    damaged_lines: usize,
}

impl AuditLog {
    /// This user's log, for all projects. Only the variables in `options` matter.
    pub fn open(options: &GlobalSandboxOptions) -> Result<Self> {
        let state = options.host.open_state()?;
        for folder in folder::all(&state)? {
            if let Some(_dead) = FolderLock::try_acquire(&folder).on("lock", &folder)? {
                log_lost(&state, &folder)?;
            }
        }
        let previous = state.root().join(PREVIOUS);
        let reader = unless_absent(File::open(&previous)).on("open", &previous)?.map(BufReader::new);
        Ok(Self { current: state.root().join(CURRENT), reader, line: Vec::new(), damaged_lines: 0 })
    }

    /// Logs `command` as not started, for a caller whose session for it failed to start with `error`.
    pub fn record_failure(options: &GlobalSandboxOptions, command: &Command, error: &Error) -> Result<()> {
        Self::record_failure_in("-", options, command, error)
    }

    #[doc(hidden)]
    pub fn record_failure_in(
        session: &str,
        options: &GlobalSandboxOptions,
        command: &Command,
        error: &Error,
    ) -> Result<()> {
        let workspace = options.real_workspace().unwrap_or_else(|_| options.workspace.clone());
        let routes = options.given.policy.secrets.iter().chain(&command.policy.secrets);
        let values = routes.filter_map(|route| options.host.text(&route.value.name));
        let mut line = command.logged_line();
        for value in values {
            line = line.replace(&value, "[redacted]");
        }
        let entry = LogEntry::new(session, &workspace, line, &Verdict::UNMATCHED);
        entry.failed(error).append(&options.host.open_state()?, &options.host.variables)
    }

    /// How many lines have been passed over so far, with a last one that has no end.
    #[doc(hidden)]
    pub fn damaged_lines(&self) -> usize {
        self.damaged_lines + usize::from(!self.line.is_empty())
    }

    /// The next entry, or `None` for now. Torn lines are passed over.
    pub fn next_entry(&mut self) -> Result<Option<LogEntry>> {
        loop {
            // Asked before reading: a file that has been set aside gets no more lines.
            let is_current = self.reader.as_ref().is_some_and(|reader| is_at(reader.get_ref(), &self.current));
            if let Some(reader) = &mut self.reader {
                reader.take(MAX_LINE).read_until(b'\n', &mut self.line).on("read", &self.current)?;
            }
            if self.line.ends_with(b"\n") || self.line.len() as u64 >= MAX_LINE {
                match serde_json::from_slice(&std::mem::take(&mut self.line)) {
                    Ok(entry) => return Ok(Some(entry)),
                    Err(_) => {
                        self.damaged_lines += 1;
                        continue;
                    }
                }
            }
            if is_current {
                return Ok(None);
            }
            self.damaged_lines = self.damaged_lines();
            self.line.clear();
            match File::open(&self.current) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                opened => self.reader = Some(BufReader::new(opened.on("open", &self.current)?)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::entry::append_line;
    use super::*;

    /// Version 1 as it is stored. Every later release must read this.
    const STORED: &str = r#"{"version":1,"time":"2026-01-01T00:00:00.000Z","session":"default","workspace":"/p","provider":"linux","command":"ls","verdict":"allow","rule":null,"exit_code":0,"reason":"exited","duration_ms":2,"denials":[{"kind":"path","target":"t","rule":"r","remedy":"m"}]}"#;

    fn count(log: &mut AuditLog) -> usize {
        std::iter::from_fn(|| log.next_entry().unwrap()).count()
    }

    #[test]
    fn writers_at_once_a_torn_line_and_rotation_lose_no_entry() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(CURRENT);
        fs::write(&path, &STORED[..40]).unwrap();
        let mut log = AuditLog { current: path.clone(), reader: None, line: Vec::new(), damaged_lines: 0 };
        assert_eq!(count(&mut log), 0);

        let limit = 150 * STORED.len() as u64;
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..50).for_each(|_| append_line(&path, STORED.as_bytes(), limit).unwrap()));
            }
        });
        assert_eq!(count(&mut log), 200);
        assert!(path.metadata().unwrap().len() < limit && path.with_file_name(PREVIOUS).exists());
    }
}
