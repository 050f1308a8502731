//! Names for files that are not in place yet.

use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};

/// Starts the name of every draft.
pub const DRAFT_PREFIX: &str = ".cofferdam-draft-";

/// A name that no file of the user's has, and that no other process will choose.
pub(super) fn unique() -> OsString {
    // The standard library keys each of these from the system's random source.
    draft_name(RandomState::new().hash_one(std::process::id()))
}

/// The draft's name for a caller that must find it again after a kill. Nobody else may be able to guess `key`.
pub fn draft_name(key: u64) -> OsString {
    format!("{DRAFT_PREFIX}{key:016x}").into()
}
