//! The only code that changes the user's files and git's state.
//!
//! **Replace only what is still as it was expected to be, and first keep what is there. Otherwise leave it, and name it.**
//!
//! A caller reads a file, keeps its content (in the journal, in quarantine, or in the copy that it came from), and passes
//! the stamp of what it read. This module sees to it that nothing else is replaced or removed:
//!
//! - New content is written as a [`Draft`] under another name, so no file is ever half there.
//! - The old file is swapped to the draft's name, checked there, and only then deleted. So a save that comes between the
//!   check and the swap is seen too, and is swapped back.
//! - A file that another program has open for writing stays, since that program's later writes would be lost.
//! - Git's files change under git's own lock, which makes the change a compare-and-swap for git too.
//! - No link is followed, since a command could point one at any of the user's files.
//!
//! The module is in this crate because the guest needs it too, for a copy and for a stopped git.

mod draft_name;
mod edit;
mod entry;
mod error;
mod move_tree;
pub mod open_files;
mod own_copy;
mod swap;
#[cfg(all(test, unix))]
mod tests;

pub use draft_name::{DRAFT_PREFIX, draft_name};
pub use edit::Edit;
pub use entry::{Draft, Entry};
pub use error::WriteError;
pub use move_tree::move_tree;
pub use own_copy::CopyMethod;
