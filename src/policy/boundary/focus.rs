//! Drawing up a boundary for a few paths alone, at a cost that does not grow with the project.

use std::path::{Path, PathBuf};

use cofferdam_os::os_path;
use serde::{Deserialize, Serialize};

use super::Matchers;

/// What a search of the whole project found that can decide about paths elsewhere: links that are denied, and so
/// deny what they lead to, nested checkouts, and the signs of toolchains.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CachedSurvey {
    /// Of the patterns and ignore files that it searched with.
    pub(super) digest: String,
    #[serde(with = "os_path")]
    pub(super) paths: Vec<PathBuf>,
}

/// The paths that a boundary has to be right about. No sandbox may be started from such a one.
pub struct Focus {
    /// Real ones, and the links that led to them.
    pub paths: Vec<PathBuf>,
    /// If not, it need not be right about what is protected either.
    pub is_for_writing: bool,
    pub known: CachedSurvey,
}

impl Focus {
    /// All that has to be looked at. None if other patterns or lists could find more.
    pub(super) fn paths_for(&self, matchers: &Matchers) -> Option<impl Iterator<Item = &Path>> {
        (self.known.digest == matchers.digest())
            .then(|| self.paths.iter().chain(&self.known.paths).map(PathBuf::as_path))
    }

    pub(super) fn has_any_in(&self, folder: &Path) -> bool {
        self.paths.iter().any(|path| path.starts_with(folder))
    }
}
