//! The host's own ways with files and processes.

#![allow(dead_code, unused_imports, reason = "the host uses the rest")]

#[path = "../os/erasing.rs"]
pub(crate) mod erasing;
#[path = "../os/events.rs"]
pub(crate) mod events;
#[path = "../os/folder.rs"]
pub(crate) mod folder;
#[path = "../os/identity.rs"]
pub(crate) mod identity;
#[path = "../os/names.rs"]
pub(crate) mod names;
#[path = "../os/portable.rs"]
pub(crate) mod portable;
#[path = "../os/status.rs"]
pub(crate) mod status;
#[path = "../os/traits.rs"]
pub(crate) mod traits;
#[path = "../os/tree.rs"]
pub(crate) mod tree;
#[path = "../os/tree_change.rs"]
pub(crate) mod tree_change;
