//! What steers the host's git. Git itself is never run here: a project's config can name programs.

mod config;
mod folders;
mod history;
mod ordinary;
mod protect;

pub(super) use config::Global;
use folders::{CONTROLS, common_of};
pub(crate) use folders::{folder_of, folders_in};
pub(crate) use history::{Indexes, was_checked_out};
pub(crate) use ordinary::irregularities;
pub(super) use protect::{grant, protect};
