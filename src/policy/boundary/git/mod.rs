//! What steers the host's git. Git itself is never run here: a project's config can name programs.

pub mod config;
mod excludes;
mod folders;
mod format;
pub mod gitlinks;
mod global;
mod index;
mod inside;
pub mod logins;
pub mod ordinary;
mod programs;
mod protect;
mod reach;
pub mod refs;
pub(super) mod signing;
#[cfg(test)]
mod testing;
mod user_config;

pub use folders::{CONTROLS, checkout_of, common_of, folder_of};
pub use format::{Format, RefStorage};
pub use gitlinks::Gitlinks;
pub(super) use global::GlobalConfig;
pub use index::{Indexes, blob_ids, index_file_for, read_index};
pub(super) use inside::{set_up, warn_of_missing_grants};
pub(super) use protect::{grant, protect};
pub use reach::{ReachableRepositories, Search, local_path, local_remotes};
