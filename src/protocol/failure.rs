//! Why a sandbox did not start, as the launcher or the guest reports it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What a step asks of the kernel, where a host can withhold that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Facility {
    /// Namespaces, with the powers that their maker has in them.
    Namespaces,
    /// A new `/proc`, which is not given where parts of the present one are masked.
    Proc,
    /// Mounting an overlay in a user namespace.
    Overlays,
    /// The calls that copy and restrict mounts, complete since Linux 5.12.
    MountCalls,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedStep {
    /// Completes "cannot …".
    pub step: String,
    pub facility: Option<Facility>,
    /// As the guest's system numbers it.
    pub errno: Option<i32>,
    pub cause: String,
}

impl fmt::Display for FailedStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {}: {}", self.step, self.cause)
    }
}

impl std::error::Error for FailedStep {}
