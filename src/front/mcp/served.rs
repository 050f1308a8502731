//! The session that the tools serve, and the limits on their calls.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use cofferdam::{GlobalSandboxOptions, Journal, Session};
use tokio::sync::Mutex;

pub(super) const OUTPUT_LIMIT: usize = crate::front::api::changes::MODEL_OUTPUT_LIMIT;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

pub(super) struct Tools {
    pub(super) session: Session,
    pub(super) project: PathBuf,
    pub(super) journal: Journal,
    /// Held while a file changes, so that two edits cannot undo each other.
    pub(super) editing: Mutex<()>,
    /// The user's `--timeout`, which no argument can raise.
    longest: Option<Duration>,
    /// Until a command has started it, a job has nothing to inherit from it.
    pub(super) has_default_shell: AtomicBool,
}

/// The start and the end, as the library keeps them of a command's output.
pub(super) fn excerpt(bytes: &[u8]) -> Vec<u8> {
    match bytes.len().saturating_sub(OUTPUT_LIMIT) {
        0 => bytes.to_vec(),
        cut => {
            let (head, rest) = bytes.split_at(OUTPUT_LIMIT / 2);
            [head, format!("\n[cofferdam: {cut} bytes cut]\n").as_bytes(), &rest[cut..]].concat()
        }
    }
}

impl Tools {
    pub(super) fn new(session: Session, options: &GlobalSandboxOptions, longest: Option<Duration>) -> Self {
        let (project, journal) = (options.workspace().to_owned(), Journal::of(options).for_agent());
        Self { session, project, journal, editing: Mutex::default(), longest, has_default_shell: AtomicBool::default() }
    }

    pub(super) fn timeout(&self, seconds: Option<NonZeroU32>) -> Duration {
        let asked = seconds.map(|seconds| Duration::from_secs(seconds.get().into()));
        asked.into_iter().chain(self.longest).min().unwrap_or(DEFAULT_TIMEOUT)
    }
}
