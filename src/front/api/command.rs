//! A request to run a command, and its result.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use cofferdam::records::{Change, Denial};
use cofferdam::{Command, ExecutionPolicy, Outcome, Output, ProviderKind, Reason, TerminalSize};
use serde::Serialize;

use super::notices::{NoticeResult, Reader};

/// How to run a command. The default is in the project's folder, with no input and the session's policy.
#[derive(Default)]
pub(crate) struct RunRequest {
    pub(crate) cwd: Option<PathBuf>,
    pub(crate) timeout: Option<Duration>,
    /// The named shell to run in.
    pub(crate) shell: Option<String>,
    pub(crate) policy: Option<ExecutionPolicy>,
    pub(crate) input: Input,
    pub(crate) merges_output: bool,
    pub(crate) is_approved: bool,
}

#[derive(Default)]
pub(crate) enum Input {
    #[default]
    None,
    Pipe,
    Terminal(TerminalSize),
}

/// A program with its arguments. None if `words` is empty.
pub(crate) fn program(words: &[OsString]) -> Option<Command> {
    let (program, arguments) = words.split_first()?;
    Some(Command::new(program).args(arguments))
}

impl RunRequest {
    pub(crate) fn apply(self, mut command: Command) -> Command {
        if let Some(policy) = self.policy {
            command = command.policy(policy);
        }
        if let Some(cwd) = self.cwd {
            command = command.cwd(cwd);
        }
        if let Some(timeout) = self.timeout {
            command = command.timeout(timeout);
        }
        if let Some(shell) = &self.shell {
            command = command.in_shell(shell);
        }
        if self.merges_output {
            command = command.merge_output();
        }
        if self.is_approved {
            command = command.approved();
        }
        match self.input {
            Input::None => command,
            Input::Pipe => command.piped_stdin(),
            Input::Terminal(size) => command.terminal(size),
        }
    }
}

#[derive(Serialize)]
pub(crate) struct RunResult {
    pub(crate) exit_code: u8,
    reason: Reason,
    duration_ms: u64,
    seconds: f64,
    usage: Option<cofferdam::records::ResourceUsage>,
    provider: ProviderKind,
    denials: Vec<Denial>,
    id: Option<u64>,
    changes: Vec<Change>,
    more_changes: usize,
    not_undoable: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    errno: Option<String>,
    /// None where the output was streamed.
    #[serde(flatten)]
    captured: Option<Captured>,
}

#[derive(Serialize)]
struct Captured {
    stdout: String,
    stderr: String,
    truncated: bool,
    notices: Vec<NoticeResult>,
}

impl RunResult {
    /// For a command whose output and notices have been passed on already.
    pub(crate) fn streamed(outcome: &Outcome) -> Self {
        Self {
            exit_code: outcome.exit_code,
            reason: outcome.reason,
            duration_ms: outcome.duration.as_millis() as u64,
            seconds: outcome.duration.as_secs_f64(),
            usage: outcome.usage,
            provider: outcome.provider,
            denials: outcome.denials.clone(),
            id: outcome.id,
            changes: outcome.changes.clone(),
            more_changes: outcome.more_changes,
            not_undoable: outcome.not_undoable.clone(),
            errno: outcome.errno.clone(),
            captured: None,
        }
    }

    pub(crate) fn captured(output: &Output, reader: Reader) -> Self {
        let mut result = Self::streamed(&output.outcome);
        result.more_changes += reader.shorten(&mut result.changes);
        result.captured = Some(Captured {
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
            truncated: output.truncated,
            notices: reader.notices(&output.notices),
        });
        result
    }
}
