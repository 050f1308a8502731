//! What comes of a change that git asks for.

use std::fmt;
use std::path::PathBuf;

use crate::project::provenance::vet::Doubt;

pub(in crate::project) enum Outcome {
    Done,
    /// The path is not one that the host changes for git.
    NotOurs,
    /// The path is protected, and may not be changed in this way.
    Refused(Objection),
    Forbidden,
    /// The path is in the checkout, but outside the workspace.
    Beside,
}

/// It reads as the end of "PATH is protected, and …".
pub(in crate::project) enum Objection {
    NotCommitted,
    RemovalNotCommitted,
    /// Whether it is committed could not be found out.
    Unsure(Doubt),
    Unreadable,
    SteersGit,
    DecidesNextSandbox,
    LocatesGitFolder,
    WorktreeExists(PathBuf),
    /// With what is wrong with the new config.
    Config(String),
    /// A new remote on this machine has hooks that a sandbox may have written.
    RemoteHasHooks(PathBuf),
}

impl Objection {
    /// Whether it may fall away when a remote has answered.
    pub(in crate::project::protect) fn awaits_remote(&self) -> bool {
        matches!(self, Self::Unsure(Doubt::RemotePending))
    }
}

impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotCommitted => f.write_str("no commit from outside the sandbox has this version of it"),
            Self::RemovalNotCommitted => f.write_str("no commit from outside the sandbox removes it"),
            Self::Unsure(doubt) => doubt.fmt(f),
            Self::Unreadable => f.write_str("what is there cannot be read"),
            Self::SteersGit => f.write_str("it can make git run programs outside the sandbox"),
            Self::DecidesNextSandbox => f.write_str("it decides what the next sandbox allows"),
            Self::LocatesGitFolder => f.write_str("it says where a git folder is"),
            Self::WorktreeExists(checkout) => write!(f, "its worktree {} still exists", checkout.display()),
            Self::Config(why) => f.write_str(why),
            Self::RemoteHasHooks(remote) => {
                write!(f, "a push would run the hooks of {}, which a sandbox has had", remote.display())
            }
        }
    }
}
