//! Cofferdam's own folder, which no sandbox can reach.

pub(crate) mod cache;
pub(crate) mod cleanup;
pub mod folder;
pub(crate) mod hash_lists;
pub(crate) mod migration;
pub(crate) mod networked;
pub mod notices;
pub(crate) mod refused;
pub mod sockets;

pub use cofferdam_base::state::{
    PROJECTS, State, private_folder, random_id, remove_tree, set_mode, size_of_tree, touch, write_atomically,
};
