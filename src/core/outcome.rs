//! How a command ended, and what it printed.

use std::collections::VecDeque;
use std::time::Duration;

use cofferdam_base::notice::Notice;
pub use cofferdam_policy::denial::{Denial, DenialKind};
use cofferdam_policy::settings::ProviderKind;
use serde::{Deserialize, Serialize};

use crate::change::Change;

/// The exit status where Cofferdam itself has failed.
pub const FAILED: u8 = 125;
pub const TIMED_OUT: u8 = 124;

/// How a command ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The command's own status; 128+N for signal N; 124 after a time-out; 125 if the sandbox was
    /// lost; 126 if refused or not executable; 127 if not found.
    pub exit_code: u8,
    /// Why it ended.
    pub reason: Reason,
    /// How long it took.
    pub duration: Duration,
    /// What it ran on.
    pub provider: ProviderKind,
    /// What it was refused, as far as Cofferdam could tell.
    pub denials: Vec<Denial>,
    /// Its number in the project's `Journal`. None if it was not recorded.
    pub id: Option<u64>,
    /// The files that it changed, if it was recorded. What runs on the host comes first.
    pub changes: Vec<Change>,
    /// How many are left out of `changes`, which lists at most 1,000.
    pub more_changes: usize,
    /// The first 100 changed files that an undo cannot put back, such as very large ones.
    pub not_undoable: Vec<String>,
    /// Why a call on a file failed, as in `ENOENT`.
    pub errno: Option<String>,
    /// None if it did not run, ran in a named shell, or ran on Windows.
    pub usage: Option<cofferdam_protocol::ResourceUsage>,
}

impl Outcome {
    #[doc(hidden)]
    pub fn new(exit_code: u8, reason: Reason, provider: ProviderKind) -> Self {
        Self {
            exit_code,
            reason,
            duration: Duration::ZERO,
            provider,
            denials: Vec::new(),
            id: None,
            changes: Vec::new(),
            more_changes: 0,
            not_undoable: Vec::new(),
            errno: None,
            usage: None,
        }
    }

    /// Whether the command exited by itself with status 0.
    pub fn success(&self) -> bool {
        self.reason == Reason::Exited && self.exit_code == 0
    }
}

/// Why a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// It exited, or its program could not be started.
    Exited,
    /// A signal ended it.
    Signaled,
    /// Its time ran out.
    Timeout,
    /// The sandbox reached its memory limit.
    OutOfMemory,
    /// A rule refused it, and nothing ran.
    Denied,
    /// The caller ended it, or closed its session.
    Cancelled,
    /// The sandbox ended under it.
    Lost,
    /// The session reached its limit on the disk, or was about to fill the disk.
    OutOfDisk,
}

/// A finished command with what it printed.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Output {
    /// How it ended.
    pub outcome: Outcome,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: Vec<u8>,
    /// Whether a stream passed the limit. Its start and its end are
    /// kept, with a line between them that says how much was cut.
    pub truncated: bool,
    /// What Cofferdam has to say about it.
    pub notices: Vec<Notice>,
}

/// Keeps the start and the end of a stream.
pub(crate) struct Excerpt {
    limit: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    cut: usize,
}

impl Excerpt {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, head: Vec::new(), tail: VecDeque::new(), cut: 0 }
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(self.limit / 2 - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(self.limit.div_ceil(2));
        self.tail.drain(..excess);
        self.cut += excess;
    }

    pub(crate) fn is_cut(&self) -> bool {
        self.cut > 0
    }

    pub(crate) fn into_bytes(mut self) -> Vec<u8> {
        if self.is_cut() {
            self.head.extend(format!("\n[cofferdam: {} bytes cut]\n", self.cut).bytes());
        }
        self.head.extend(self.tail);
        self.head
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn excerpt(limit: usize, pieces: &[&str]) -> String {
        let mut excerpt = Excerpt::new(limit);
        pieces.iter().for_each(|piece| excerpt.push(piece.as_bytes()));
        String::from_utf8(excerpt.into_bytes()).unwrap()
    }

    #[test]
    fn long_output_keeps_its_start_and_end() {
        assert_eq!(excerpt(5, &["abc", "de"]), "abcde");
        assert_eq!(excerpt(5, &["a", "bcdef", "gh"]), "ab\n[cofferdam: 3 bytes cut]\nfgh");
    }
}
