//! Which checkouts have had a sandbox that could reach other machines, and so may have pushed.
//!
//! The fact belongs to a folder's identity, so that it outlasts a rename. A marker file in the project's folder holds
//! it. A deleted checkout cannot be told from a moved one, so the clean-up moves markers to a shared log.

use std::path::{Path, PathBuf};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::unless_absent;
use cofferdam_base::state::{self, Log, LogKind, Overflow, State, Subfolder};
use cofferdam_os::stamp::FileId;

/// A marker's name is this and the checkout's identity.
pub(super) const MARKER_PREFIX: &str = "networked-";

static KIND: LogKind = LogKind {
    file_name: "networked",
    max_bytes: 4 << 20,
    overflow: Overflow::MarkIncomplete,
    consequence: "only a remote's default branch vouches for protected files",
};

pub(crate) struct NetworkMarker {
    project: Subfolder,
    identity: String,
}

impl NetworkMarker {
    pub(crate) fn of(state: &State, top: &Path) -> Result<Self> {
        let identity = FileId::of(top).on("look at", top)?.map(|id| id.name()).unwrap_or_default();
        Ok(Self { project: state.project(top), identity })
    }

    fn file_in(&self, project: &Subfolder) -> PathBuf {
        project.path().join(format!("{MARKER_PREFIX}{}", self.identity))
    }

    pub(crate) fn set(&self) -> Result<()> {
        let file = self.file_in(&self.project);
        if file.exists() {
            return Ok(());
        }
        self.project.create()?;
        state::touch(&file)
    }

    /// Whether it has been set, under this path or an earlier one.
    pub(crate) fn is_set(&self, state: &State) -> Result<bool> {
        // Markers first, since one is added to the log before it is removed.
        for project in state.projects()? {
            let file = self.file_in(&project);
            if unless_absent(file.symlink_metadata()).on("look at", &file)?.is_some() {
                return Ok(true);
            }
        }
        let logged = shared_log(state).read()?;
        Ok(logged.is_incomplete || logged.records.contains(&self.identity))
    }
}

/// The identities whose markers are gone.
pub(super) fn shared_log(state: &State) -> Log<String> {
    Log::new(state.shared(), &KIND)
}
