//! Keeping the project and a sandbox's copy of it alike, by comparing both with what they last had in common.
//!
//! The copy is a stranger's. Only the host decides, and it changes its own files only once it has all that is to come back.

mod bring;
mod compare;
mod content;
mod decide;
mod download;
mod far;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod mirror;
mod model;
mod project;
mod send;
mod terms;
#[cfg(test)]
mod tests;
mod upload_initial_files;

pub(crate) use far::Far;
pub(crate) use model::Direction;
pub(crate) use project::Synchronised;
pub(crate) use upload_initial_files::upload_initial_files;
