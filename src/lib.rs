//! Runs an AI agent's shell commands, and untrusted builds, in a sandbox that means the same on
//! every provider.
//!
//! A [`Session`] keeps one sandbox alive with the project mounted, and runs each [`Command`] in it
//! under that command's own [`ExecutionPolicy`].
//!
//! ```no_run
//! use cofferdam::{Command, GlobalSandboxOptions, Session};
//!
//! # async fn example() -> cofferdam::Result<()> {
//! let session = Session::start(GlobalSandboxOptions::new("/home/me/project")).await?;
//! let output = session.run(Command::shell("cargo test")).await?;
//! println!("{}: {}", output.outcome.exit_code, String::from_utf8_lossy(&output.stdout));
//! session.close().await;
//! # Ok(())
//! # }
//! ```
//!
//! Every call needs a Tokio runtime with I/O and time enabled.

mod agent;
mod audit;
mod boundary;
mod change;
mod command;
mod egress;
mod error;
mod files;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod holder;
mod image;
mod inspect;
mod notice;
mod os;
mod outcome;
mod project;
mod protocol;
mod provider;
mod rules;
mod sandbox;
mod session;
mod settings;
mod state;
mod tasks;
mod wire;

pub use agent::{Agent, ConfinedAgent, HookCall, Prompts, SignIn, claude_shell};
pub use audit::{AuditLog, LogEntry};
pub use boundary::{Access, Explanation};
pub use change::{Change, ChangeKind};
pub use command::Command;
pub use command::execution::{Controller, Event, Execution, Stdin, Stream};
pub use command::jobs::{Activity, JobInfo, JobOutput, Jobs};
pub use error::{Error, ErrorKind, Result};
pub use holder::{Holder, NamedSession};
pub use inspect::{Configuration, Grant, Journal, Setting, explain_host, explain_path, explain_variable};
pub use notice::{Notice, NoticeKind, Progress};
pub use outcome::{Denial, DenialKind, Outcome, Output, Reason};
pub use project::{Diff, FileDiff, JournalEntry, LeftPath, MovedRef, Quarantine, Quarantined, Selection, Undone};
pub use protocol::file::{FileCall, FileInfo, FileKind};
pub use protocol::{Signal, TerminalSize, Usage};
pub use provider::SetupPart;
pub use rules::{Audience, Decision, Rules, ToolCall, Verdict};
pub use session::{AllowedHosts, BuildOptions, Pruned, Session, Widened, build, prune, sweep};
pub use settings::{
    Cpus, Domain, EnvFiles, ExecutionPolicy, Fallback, GlobalSandboxOptions, HostAlias, McpProfile, McpServer, Memory,
    Mode, Network, ProviderChoice, ProviderKind, Publication, Secret, SecretRoute, Skipped, Trust, User,
    parse_duration,
};
pub use state::folder::SessionInfo;
