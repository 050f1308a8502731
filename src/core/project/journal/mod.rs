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
mod evidence;
mod folders;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod generated;
mod generated_undo;
mod git_change;
mod git_index;
mod git_rewind;
mod git_undo;
mod held;
mod history;
mod log;
mod look;
mod manifest;
mod model;
mod net;
mod notes;
mod objects;
mod own_links;
mod packs;
mod patch;
pub(super) mod place;
mod plan;
mod prune;
mod reading;
mod recorder;
mod released;
mod repository;
mod restore;
mod retention;
mod runs_on_host;
mod scan;
mod scope;
mod selection;
mod servers;
mod shared_paths;
mod sides;
mod skipping;
mod snapshot;
mod spans;
mod sparse;
mod store;
mod summary;
mod timeline;
mod tracker;
mod trim;
mod undo;
mod undo_entry;
mod undo_result;
mod updates;
mod vetting;

pub use access::Access;
pub(crate) use access::{clear_journal, recorded_top};
pub(super) use checkouts::Checkouts;
pub use diff::{Diff, FileDiff};
pub use entries::JournalEntry;
pub(crate) use evidence::{Observed, Probe, Route, Sample};
pub use net::MovedRef;
pub(super) use own_links::OwnLinks;
pub(crate) use prune::prune_journals;
pub(crate) use recorder::{Beginning, Ending, Recorder, SpanKind};
pub use selection::{LAST_SESSION, Selection};
pub use undo_result::{LeftPath, UndoOptions, Undone};
