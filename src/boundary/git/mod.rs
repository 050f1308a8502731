//! What steers the host's git. Git itself is never run here: a project's config can name programs.

mod carried;
pub(crate) mod config;
mod folders;
pub(crate) mod gitlinks;
mod index;
mod inside;
pub(crate) mod ordinary;
mod programs;
mod protect;
mod reach;
pub(super) mod signing;

pub(super) use config::Global;
pub(crate) use folders::{CONTROLS, checkout_of, common_of, folder_of};
pub(crate) use gitlinks::Gitlinks;
pub(crate) use index::{Indexes, blob_ids};
pub(super) use inside::{name_missing_grants, set_up};
pub(super) use protect::{grant, protect};
pub(crate) use reach::{Reach, Search, local_path, local_remotes};
