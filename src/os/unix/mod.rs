//! Linux and macOS.

pub mod attributes;
#[cfg(feature = "runtime")]
pub mod console;
pub mod folder;
pub mod locking;
pub mod machine;
pub mod permissions;
pub mod portable;
#[cfg(feature = "runtime")]
pub mod processes;
#[cfg(feature = "runtime")]
pub mod socket;
