//! One line of the log, and adding it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::lock;
use cofferdam_base::remedy::Remedy;
use cofferdam_os::portable::{FileExt, OpenOptionsExt};
use cofferdam_policy::boundary::Variables;
use cofferdam_policy::rules::{Decision, Verdict};
use cofferdam_policy::settings::ProviderKind;
use serde::{Deserialize, Serialize};

use super::redact;
use crate::change::{self, Change};
use crate::outcome::{Denial, FAILED, Outcome, Reason};
use crate::state::State;

const VERSION: u32 = 1;
pub(super) const CURRENT: &str = "audit.jsonl";
pub(super) const PREVIOUS: &str = "audit.1.jsonl";
/// At this size the file replaces the previous one, so the log takes at most about twice this.
const MAX_FILE: u64 = 16 << 20;
const LOCK_TIMEOUT: std::time::Duration = std::time::Duration::from_millis(100);
const MAX_TEXT: usize = 8 << 10;
const MAX_CHANGES: usize = 100;

/// One command, or one call of an agent's tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogEntry {
    /// The version of this format.
    pub version: u32,
    /// When it ended, in RFC 3339 form.
    pub time: String,
    /// The session's name, or its id if it has none.
    pub session: String,
    /// Tells a named session from earlier ones of that name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session_id: Option<String>,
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
    /// None if it did not run, or an agent ran it and did not say.
    pub exit_code: Option<u8>,
    /// Why it ended.
    pub reason: Option<Reason>,
    /// How long it took.
    pub duration_ms: u64,
    /// What it was refused.
    pub denials: Vec<Denial>,
    /// Why it could not be started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Its number in the project's `Journal`, if it was recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<u64>,
    /// The first 100 files that it changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    /// For the use of a secret: its name, or `ssh-agent`. `command` is then the request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// What it used of the machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<cofferdam_protocol::ResourceUsage>,
}

impl LogEntry {
    #[doc(hidden)]
    pub fn new(session: &str, workspace: &Path, command: String, verdict: &Verdict) -> Self {
        Self {
            version: VERSION,
            time: now(),
            session: session.to_owned(),
            session_id: None,
            workspace: workspace.to_string_lossy().into_owned(),
            provider: None,
            command,
            verdict: verdict.decision,
            rule: verdict.rule.clone(),
            exit_code: None,
            reason: None,
            duration_ms: 0,
            denials: Vec::new(),
            error: None,
            id: None,
            changes: Vec::new(),
            secret: None,
            usage: None,
        }
    }

    pub(crate) fn ended(self, outcome: &Outcome) -> Self {
        Self {
            time: now(),
            provider: Some(outcome.provider),
            exit_code: Some(outcome.exit_code),
            reason: Some(outcome.reason),
            duration_ms: outcome.duration.as_millis() as u64,
            denials: outcome.denials.clone(),
            usage: outcome.usage,
            ..self.with_changes(outcome.id, &outcome.changes)
        }
    }

    pub(crate) fn with_changes(self, id: Option<u64>, changes: &[Change]) -> Self {
        Self { id, changes: change::first(changes, MAX_CHANGES, MAX_TEXT).to_vec(), ..self }
    }

    /// For a tool that an agent has run itself.
    pub(crate) fn of_ended_call(self, exit_code: Option<u8>, took: std::time::Duration) -> Self {
        Self { time: now(), exit_code, duration_ms: took.as_millis() as u64, ..self }
    }

    pub(crate) fn failed(self, error: &Error) -> Self {
        Self { time: now(), exit_code: Some(FAILED), error: Some(error.to_string()), ..self }
    }

    /// `variables` are the caller's, whose secret values are redacted wherever they appear.
    pub(super) fn into_line(mut self, variables: &Variables) -> io::Result<Vec<u8>> {
        self.command = redacted(&self.command, variables);
        self.error = self.error.map(|error| redacted(&error, variables));
        for denial in &mut self.denials {
            denial.target = redacted(&denial.target, variables);
            denial.remedy = Remedy::words(redacted(denial.remedy.as_str(), variables));
        }
        Ok(serde_json::to_vec(&self)?)
    }

    #[doc(hidden)]
    pub fn append(self, state: &State, variables: &Variables) -> Result<()> {
        append(state, &self.into_line(variables).on("write", Path::new(CURRENT))?)
    }
}

fn now() -> String {
    humantime::format_rfc3339_millis(std::time::SystemTime::now()).to_string()
}

/// `text` as it may be stored or traced.
pub fn redacted(text: &str, variables: &Variables) -> String {
    redact::redact(text, variables, MAX_TEXT)
}

pub(super) fn append(state: &State, line: &[u8]) -> Result<()> {
    let path = state.root().join(CURRENT);
    append_line(&path, line, MAX_FILE).on("write", &path)
}

/// Appending is safe without the lock, so a lock that another program keeps holds up no command. Only rotation
/// needs the lock.
pub(super) fn append_line(path: &Path, line: &[u8], limit: u64) -> io::Result<()> {
    let mut options = File::options();
    options.read(true).append(true).create(true).mode(0o600);
    loop {
        let (mut file, is_locked) = lock::open_current(path, &options, LOCK_TIMEOUT)?;
        let length = file.metadata()?.len();
        if length >= limit && is_locked {
            fs::rename(path, path.with_file_name(PREVIOUS))?;
            continue;
        } else if length >= 2 * limit {
            return Err(io::Error::other("it is full, and another program keeps it locked"));
        }
        // A writer that was killed may have left half a line. Ours must not join it.
        let mut last = [b'\n'];
        file.read_at(&mut last, length.saturating_sub(1))?;
        let separator: &[u8] = if last == [b'\n'] { b"" } else { b"\n" };
        return file.write_all(&[separator, line, b"\n"].concat());
    }
}
