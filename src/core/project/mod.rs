//! The one owner of the project's files: it watches what mounts cannot hold, judges changes, and holds some back.

mod applying;
mod baseline;
mod beside;
pub mod cached_survey;
mod decide;
mod evidence;
mod for_git;
mod guard;
mod item;
mod journal;
mod moving;
mod places;
mod privileged;
mod provenance;
mod quarantine;
mod recover;
mod scan;
mod sync;
mod watch;

pub(crate) use evidence::{Census, Processes};
pub(crate) use guard::{Findings, Guard, Outdated, Prepared};
#[cfg(any(test, fuzzing))]
pub(crate) use journal::fuzz as journal_fuzz;
pub use journal::{Access, Diff, FileDiff, JournalEntry, LeftPath, MovedRef, Selection, Undone};
pub(crate) use journal::{Beginning, Ending, Recorder, clear_journal, prune_journals, recorded_top};
pub use quarantine::{Quarantine, Quarantined};
pub(crate) use recover::finish_checks;
#[cfg(any(test, fuzzing))]
pub(crate) use sync::fuzz as sync_fuzz;
pub(crate) use sync::{Direction, Far, Synchronised, upload_initial_files};
