//! Carrying the files that only one sandbox has to another sandbox of its session.
//!
//! Each step is a process of the guest's. The host joins their streams, and reads none of them:
//! one sandbox lists its files, a second packs what differs from that listing, and the first unpacks that.

use std::path::PathBuf;
use std::time::Duration;

use cofferdam_os::os_path;
use serde::{Deserialize, Serialize};

/// The most bytes in a listing.
pub const MAX_LISTING: usize = 256 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CarryRequest {
    pub step: CarryStep,
    pub scope: CarryScope,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum CarryStep {
    /// Prints a listing.
    List,
    /// Reads a listing, and prints the changes that lead from it to this sandbox's files.
    Pack {
        /// A file that was written this recently counts as changed, even if it looks the same as in the listing.
        changed_within: Duration,
    },
    /// Reads changes and makes them. Prints a line for each path that has changed on both sides.
    Unpack,
}

/// The paths to carry. A guest also leaves out every mount that is not one of the `roots`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CarryScope {
    #[serde(with = "os_path")]
    pub roots: Vec<PathBuf>,
    /// Left out with all that is in them, except for a root further down.
    #[serde(with = "os_path")]
    pub excluded: Vec<PathBuf>,
}
