//! The journal: what each command changed in the project, and putting that back.
//!
//! A project has one, in the state folder, which every session, hook and undo shares under one lock. Each of them first
//! brings the manifest up to date. What differs is then the work of whoever has an open span, or else the user's.

mod access;
mod attribution;
mod checkouts;
mod diff;
mod edits;
mod entries;
mod folders;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod history;
mod log;
mod look;
mod manifest;
mod model;
mod net;
mod object_links;
mod objects;
mod packs;
mod patch;
pub(super) mod place;
mod plan;
mod prune;
mod reading;
mod recorder;
mod repository;
mod restore;
mod runs_on_host;
mod scan;
mod scope;
mod shared_paths;
mod skipping;
mod snapshot;
mod store;
mod summary;
mod tracker;
mod trim;
mod undo;
mod updates;
mod vetting;

pub use access::Access;
pub(crate) use access::{clear_journal, recorded_top};
pub(super) use checkouts::Checkouts;
pub use diff::{Diff, FileDiff};
pub use entries::{JournalEntry, Selection};
pub use net::MovedRef;
pub(super) use object_links::ObjectLinks;
pub(crate) use prune::prune_journals;
pub(crate) use recorder::{Beginning, Ending, Recorder};
pub use undo::{LeftPath, Undone};
