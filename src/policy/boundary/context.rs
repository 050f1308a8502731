//! What a boundary is told about the session that it is for.

use std::path::{Path, PathBuf};

use super::focus::Focus;
use super::{Abilities, Provenance};

/// What the boundary must know of its session.
#[derive(Clone, Copy)]
pub struct SessionContext<'a> {
    pub abilities: &'a Abilities,
    pub provenance: &'a Provenance,
    /// The host folders behind the private home and `/tmp`.
    pub home: &'a Path,
    pub tmp: &'a Path,
    /// The project's package cache.
    pub cache: &'a Path,
    pub cache_outlasts_session: bool,
    pub focus: Option<&'a Focus>,
}

impl<'a> SessionContext<'a> {
    /// For a boundary that no sandbox will be started from.
    pub fn preview(abilities: &'a Abilities, provenance: &'a Provenance) -> Self {
        let nowhere = Path::new("/");
        Self {
            abilities,
            provenance,
            home: nowhere,
            tmp: nowhere,
            cache: nowhere,
            cache_outlasts_session: true,
            focus: None,
        }
    }
}

/// The host folders behind one sandbox.
#[derive(Clone, Debug)]
pub struct SessionFolders {
    pub home: PathBuf,
    pub tmp: PathBuf,
    pub var_tmp: PathBuf,
    /// For what commands write in an image that the built-in provider runs. It is this sandbox's alone.
    pub changes: PathBuf,
    /// The project's package cache.
    pub cache: PathBuf,
    /// The support folder, with Cofferdam's own files for this sandbox alone. Commands can only read it.
    pub support: PathBuf,
}
