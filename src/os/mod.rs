//! All that differs between Linux, macOS and Windows, apart from the providers and the guest.
//!
//! A file in `windows/` takes the place of the one with its name here.

pub(crate) mod disks;
pub(crate) mod erasing;
pub(crate) mod events;
#[cfg_attr(windows, path = "windows/folder.rs")]
pub(crate) mod folder;
pub(crate) mod identity;
pub(crate) mod lock;
#[cfg_attr(windows, path = "windows/locking.rs")]
mod locking;
#[cfg_attr(windows, path = "windows/machine.rs")]
pub(crate) mod machine;
pub(crate) mod names;
#[cfg_attr(windows, path = "windows/permissions.rs")]
pub(crate) mod permissions;
#[cfg_attr(windows, path = "windows/portable.rs")]
pub(crate) mod portable;
#[cfg_attr(windows, path = "windows/processes.rs")]
pub(crate) mod processes;
pub(crate) mod removal;
pub(crate) mod sddl;
#[cfg_attr(windows, path = "windows/socket.rs")]
pub(crate) mod socket;
pub(crate) mod stamp;
pub(crate) mod status;
#[cfg_attr(windows, path = "windows/traits.rs")]
pub(crate) mod traits;
pub(crate) mod tree;
pub(crate) mod tree_change;
#[cfg(windows)]
#[path = "windows/win32.rs"]
mod win32;
