//! What a process inherits, receives and writes to, in a form that means the same on every system.

use serde::{Deserialize, Serialize};

/// What a process inherits besides its variables, so that a command gets its caller's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProcessAttributes {
    pub umask: Option<u32>,
    pub niceness: i32,
    /// The soft limit on each resource, in the order of `os::attributes`. None is no limit.
    pub limits: Vec<Option<u64>>,
}

/// A signal for a running command. Signals travel by name, since their numbers differ by system.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Signal {
    /// `SIGHUP`.
    Hangup,
    /// `SIGINT`, as Ctrl-C sends.
    Interrupt,
    /// `SIGQUIT`.
    Quit,
    /// `SIGTERM`.
    Terminate,
    /// `SIGUSR1`.
    User1,
    /// `SIGUSR2`.
    User2,
}

/// One of a command's two outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}
