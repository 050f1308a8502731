//! One version of a protected file that is to take the place of another.

use std::path::Path;

use cofferdam_protocol::git::Change;

use crate::project::provenance::vet::Version;

#[derive(Clone, Copy)]
pub(super) struct Replacement<'a> {
    pub(super) path: &'a Path,
    pub(super) old: Version<'a>,
    pub(super) new: Version<'a>,
}

/// What would be at the path after `change`. None for a change to a folder.
pub(super) fn version_after(change: &Change) -> Option<Version<'_>> {
    match change {
        Change::Write { content, mode } => Some(Version::of_file(content, *mode)),
        Change::Link(text) => Some(Version::Link(text)),
        Change::Remove => Some(Version::Absent),
        Change::Intend | Change::MakeFolder { .. } | Change::RemoveFolder => None,
    }
}
