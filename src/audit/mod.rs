//! The audit log: JSON Lines in the state folder, where no sandbox can reach it.

mod redact;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::boundary::Variables;
use crate::error::{IoContext, Result};
use crate::os::lock::is_at;
use crate::outcome::{Denial, Reason};
use crate::rules::{Decision, Verdict};
use crate::settings::{GlobalSandboxOptions, ProviderKind};
use crate::state::State;

const VERSION: u32 = 1;
const CURRENT: &str = "audit.jsonl";
const PREVIOUS: &str = "audit.1.jsonl";
/// Then the file replaces the previous one, so the log takes at most about twice this.
const MAX_FILE: u64 = 16 << 20;
const MAX_TEXT: usize = 8 << 10;
const MAX_LINE: u64 = 1 << 20;

/// One command, or one call of an agent's tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LogEntry {
    /// The version of this format.
    pub version: u32,
    /// When it ended, in RFC 3339 form.
    pub time: String,
    /// The session's name, or its id if it has none.
    pub session: String,
    /// The project's folder.
    pub workspace: String,
    /// None for a call that an agent carried out itself.
    pub provider: Option<ProviderKind>,
    /// The shell line, or a tool and its path. Secrets are redacted, and it is cut at 8 KiB.
    pub command: String,
    /// What the rules said.
    pub verdict: Decision,
    /// The file and line of the rule that said so.
    pub rule: Option<String>,
    /// None if Cofferdam did not run it.
    pub exit_code: Option<u8>,
    /// Why it ended.
    pub reason: Option<Reason>,
    /// How long it took.
    pub duration_ms: u64,
    /// What it was refused.
    pub denials: Vec<Denial>,
}

impl LogEntry {
    pub(crate) fn new(session: &str, workspace: &Path, command: String, verdict: &Verdict) -> Self {
        Self {
            version: VERSION,
            time: humantime::format_rfc3339_millis(std::time::SystemTime::now()).to_string(),
            session: session.to_owned(),
            workspace: workspace.to_string_lossy().into_owned(),
            provider: None,
            command,
            verdict: verdict.decision,
            rule: verdict.rule.clone(),
            exit_code: None,
            reason: None,
            duration_ms: 0,
            denials: Vec::new(),
        }
    }

    /// `variables` are the caller's, whose secret values are redacted wherever they appear.
    pub(crate) fn append(mut self, state: &State, variables: &Variables) -> Result<()> {
        let texts = self.denials.iter_mut().flat_map(|denial| [&mut denial.target, &mut denial.remedy]);
        texts.chain([&mut self.command]).for_each(|text| *text = redact::redact(text, variables, MAX_TEXT));
        let path = state.root().join(CURRENT);
        let line = serde_json::to_vec(&self).on("write", &path)?;
        append_line(&path, &line, MAX_FILE).on("write", &path)
    }
}

fn append_line(path: &Path, line: &[u8], limit: u64) -> io::Result<()> {
    loop {
        let mut file = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
        file.lock()?;
        if !is_at(&file, path) {
            continue;
        }
        let length = file.metadata()?.len();
        if length >= limit {
            fs::rename(path, path.with_file_name(PREVIOUS))?;
            continue;
        }
        // A writer that was killed may have left half a line. Ours must not join it.
        let mut last = [b'\n'];
        file.read_at(&mut last, length.saturating_sub(1))?;
        return file.write_all(&[if last == [b'\n'] { &[][..] } else { b"\n" }, line, b"\n"].concat());
    }
}

/// Reads the audit log, oldest entry first, and can go on as it grows.
#[derive(Debug)]
pub struct AuditLog {
    current: PathBuf,
    reader: Option<BufReader<File>>,
    /// The start of a line that is still being written.
    line: Vec<u8>,
}

impl AuditLog {
    /// This user's log, for all projects. Only the variables in `options` matter.
    pub fn open(options: &GlobalSandboxOptions) -> Result<Self> {
        let state = State::open(&options.host)?;
        let reader = File::open(state.root().join(PREVIOUS)).ok().map(BufReader::new);
        Ok(Self { current: state.root().join(CURRENT), reader, line: Vec::new() })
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
                    Err(_) => continue,
                }
            }
            if is_current {
                return Ok(None);
            }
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
        let mut log = AuditLog { current: path.clone(), reader: None, line: Vec::new() };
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
