//! What a sandbox has of the project's package cache, and of the host's downloads and installed tools.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// The folder of the package cache that commands have as `~/.cache`.
pub const HOME_CACHE: &str = "home";

#[derive(Clone, Debug, Default)]
pub struct Caches {
    /// The folders that the package cache must have.
    pub folders: BTreeSet<PathBuf>,
    pub links: Vec<HostLinks>,
    /// By the host's folder under an overlay, the folder of the package cache that lies over it.
    pub(super) layers: BTreeMap<PathBuf, &'static str>,
}

impl Caches {
    /// Whether some downloads would end with the sandbox.
    pub fn has_overlays(&self) -> bool {
        !self.layers.is_empty()
    }
}

/// A writable folder that gets links to what a folder of the host's holds, so that a tool can read that and add to it.
#[derive(Clone, Debug)]
pub struct HostLinks {
    pub folder: Writable,
    pub source: PathBuf,
    /// Where commands find `source`, read-only.
    pub shown_at: PathBuf,
    /// Names with slashes between. `*` ends one, and `**` is every file below.
    pub patterns: &'static [&'static str],
    pub rewritten: Option<Rewritten>,
}

#[derive(Clone, Debug)]
pub enum Writable {
    InHome(PathBuf),
    InCache(PathBuf),
}

/// Files that their tool writes in place, which it cannot do through a link. They are copied.
#[derive(Clone, Copy, Debug)]
pub struct Rewritten {
    /// The project's file that says which of them it needs.
    pub list: &'static str,
    /// Given a file and that list's text.
    pub includes: fn(&Path, &str) -> bool,
}
