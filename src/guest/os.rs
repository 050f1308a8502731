//! The host's own ways with files, for the copy of a project.

#![allow(dead_code, reason = "the host uses the rest")]

#[path = "../os/events.rs"]
pub(crate) mod events;
#[path = "../os/folder.rs"]
pub(crate) mod folder;
#[path = "../os/identity.rs"]
pub(crate) mod identity;
#[path = "../os/no_follow.rs"]
pub(crate) mod no_follow;
#[path = "../os/tree.rs"]
pub(crate) mod tree;
#[path = "../os/tree_change.rs"]
pub(crate) mod tree_change;
