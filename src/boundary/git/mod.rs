//! What steers the host's git. Git itself is never run here: a project's config can name programs.

pub(crate) mod config;
mod folders;
mod gitlinks;
mod index;
mod programs;
mod protect;
mod reach;

pub(super) use config::Global;
pub(crate) use folders::{CONTROLS, common_of, folder_of};
pub(crate) use gitlinks::Gitlinks;
pub(crate) use index::{Indexes, blob_ids};
pub(super) use protect::{grant, protect};
pub(crate) use reach::{Reach, Search, local_path};
