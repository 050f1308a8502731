//! Cofferdam's own folder, which no sandbox can reach.

pub(crate) mod cache;
pub(crate) mod folder;
pub(crate) mod notices;
pub(crate) mod refused;
pub(crate) mod sockets;
mod store;

pub(crate) use crate::os::erasing::remove_tree;
pub(crate) use store::{State, private_folder, random_id, set_mode, size_of_tree, touch, write_atomically};
