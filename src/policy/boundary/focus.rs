//! Building a boundary for a few paths alone, at a cost that does not grow with the project.

use std::path::{Path, PathBuf};

use cofferdam_os::os_path;
use serde::{Deserialize, Serialize};

use super::Matchers;

/// What a search of the whole project found that can decide about paths elsewhere: links that are denied, and so
/// deny what they lead to, nested checkouts, and toolchains' marker files.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CachedSurvey {
    /// The digest of the patterns and ignore files that the search used.
    pub(super) digest: String,
    #[serde(with = "os_path")]
    pub(super) paths: Vec<PathBuf>,
}

/// The paths that a boundary has to be right about. No sandbox may be started from a focused boundary.
pub struct Focus {
    /// Real paths, and the links that led to them.
    pub paths: Vec<PathBuf>,
    /// Whether the paths are to be written. If not, the boundary need not be right about what is protected.
    pub is_for_writing: bool,
    pub known: CachedSurvey,
}

impl Focus {
    /// The paths to survey. `None` if the cached survey used other patterns or ignore files, and may have missed some.
    pub(super) fn paths_for(&self, matchers: &Matchers) -> Option<impl Iterator<Item = &Path>> {
        if self.known.digest != matchers.digest() {
            return None;
        }
        Some(self.paths.iter().chain(&self.known.paths).map(PathBuf::as_path))
    }

    pub(super) fn has_any_in(&self, folder: &Path) -> bool {
        self.paths.iter().any(|path| path.starts_with(folder))
    }
}
