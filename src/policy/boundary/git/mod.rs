//! What steers the host's git. Git itself is never run here: a project's config can name programs.

mod carried;
pub mod config;
mod folders;
pub mod gitlinks;
mod index;
mod inside;
pub mod ordinary;
mod programs;
mod protect;
mod reach;
pub(super) mod signing;

pub(super) use config::Global;
pub use folders::{CONTROLS, checkout_of, common_of, folder_of};
pub use gitlinks::Gitlinks;
pub use index::{Indexes, blob_ids};
pub(super) use inside::{name_missing_grants, set_up};
pub(super) use protect::{grant, protect};
pub use reach::{Reach, Search, local_path, local_remotes};
