//! What a command changed in the project.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// One file that a command changed. A rename is a deletion and an addition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// From the project's top. A folder, which is only listed if nothing in it is, ends with a slash.
    #[serde(serialize_with = "write_path", deserialize_with = "read_path")]
    pub path: PathBuf,
    /// What became of it.
    pub change: ChangeKind,
    /// Whether your own tools will run it, outside the sandbox: a build script, a CI file, an editor's task and the like.
    pub runs_on_host: bool,
}

/// What became of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ChangeKind {
    /// It was not there before.
    Added,
    /// Its content, its mode or its kind is another.
    Modified,
    /// It is gone.
    Deleted,
}

impl std::fmt::Display for ChangeKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Added => "added",
            Self::Modified => "modified",
            Self::Deleted => "deleted",
        })
    }
}

/// Writes a path as text for JSON, where bytes that are not UTF-8 are replaced. Other formats get it exactly.
pub(crate) fn write_path<S: Serializer>(path: &Path, target: S) -> Result<S::Ok, S::Error> {
    if target.is_human_readable() {
        path.to_string_lossy().serialize(target)
    } else {
        path.as_os_str().serialize(target)
    }
}

fn read_path<'a, D: Deserializer<'a>>(source: D) -> Result<PathBuf, D::Error> {
    if source.is_human_readable() {
        PathBuf::deserialize(source)
    } else {
        OsString::deserialize(source).map(Into::into)
    }
}

/// The start of `changes`: at most `count` of them, with names of at most `bytes` in all.
pub(crate) fn first(changes: &[Change], count: usize, mut bytes: usize) -> &[Change] {
    let mut taken = 0;
    for change in changes.iter().take(count) {
        let Some(left) = bytes.checked_sub(change.path.as_os_str().len()) else { break };
        bytes = left;
        taken += 1;
    }
    &changes[..taken]
}
