//! The host's system calls for identity, processes, locks, local sockets, file stamps and access without links.

pub(crate) mod disks;
pub(crate) mod events;
pub(crate) mod folder;
pub(crate) mod identity;
pub(crate) mod lock;
pub(crate) mod no_follow;
pub(crate) mod processes;
pub(crate) mod removal;
pub(crate) mod socket;
pub(crate) mod stamp;
pub(crate) mod tree;
pub(crate) mod tree_change;
