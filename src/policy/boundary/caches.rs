//! What a sandbox has of the project's package cache, and of the host's downloads and installed tools.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::toolchains::locked::Locked;

/// The folder of the package cache that commands have as `~/.cache`.
pub const HOME_CACHE: &str = "home";

#[derive(Clone, Debug, Default)]
pub struct Caches {
    /// The folders that the package cache must have.
    pub folders: BTreeSet<PathBuf>,
    pub links: Vec<HostLinks>,
    /// Maps each host folder that gets an overlay to the folder of the package cache that is layered over it.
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
    /// What to link, as paths below `source`. A name may end in `*`, and `**` stands for every file below.
    pub patterns: &'static [&'static str],
    pub rewritten: Option<Rewritten>,
    /// If set, `source` is out of view, and there are copies in place of links.
    pub locked: Option<Locked>,
}

/// A folder that commands can write, relative to the private home or to the package cache.
#[derive(Clone, Debug)]
pub enum Writable {
    InHome(PathBuf),
    InCache(PathBuf),
}

/// Files that their tool writes in place, which it cannot do through a link. They are copied.
#[derive(Clone, Copy, Debug)]
pub struct Rewritten {
    /// The project's file that says which of these files the project needs, such as a lock file.
    pub list: &'static str,
    /// Whether a file is to be copied, given its path and the text of `list`.
    pub includes: fn(&Path, &str) -> bool,
}
