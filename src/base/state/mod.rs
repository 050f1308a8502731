//! The state folder: its parts, and the files and logs in them.

mod disk;
pub mod frames;
mod log;
mod subfolder;

use std::path::{Path, PathBuf};

pub use cofferdam_os::erasing::remove_tree;
use cofferdam_os::names::RealPath;
use cofferdam_os::permissions;
pub use disk::{private_folder, random_id, set_mode, size_of_tree, touch, write_atomically};
pub use log::{Contents, Log, LogKind, Overflow, may_have_damage_reports, report_damage, take_damage_reports};
pub use subfolder::{PATH_FILE, PROJECTS, Subfolder, project_key};

use crate::error::{Error, ErrorKind, IoContext, Result};

/// The state folder, where Cofferdam keeps its own files on the host.
#[derive(Clone, Debug)]
pub struct State {
    root: PathBuf,
}

impl State {
    /// Makes the folder if need be. It must belong to the user `uid`.
    pub fn open(root: PathBuf, uid: u32) -> Result<Self> {
        let remedy = "set XDG_STATE_HOME to a folder that you can write";
        private_folder(&root).map_err(|error| error.with_remedy(remedy))?;
        let root = root.real().on("open", &root)?;
        if !permissions::claim(&root, uid).on("open", &root)? {
            let message = format!("the state folder {} belongs to another user", root.display());
            return Err(Error::new(ErrorKind::Io, message).with_remedy(remedy));
        }
        Ok(Self { root })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// One of its subfolders, made if need be.
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.root.join(name);
        private_folder(&folder)?;
        Ok(folder)
    }

    /// The folder for the project at the real path `project`.
    pub fn project(&self, project: &Path) -> Subfolder {
        Subfolder::of_project(&self.root, project)
    }

    pub fn projects(&self) -> Result<Vec<Subfolder>> {
        Subfolder::all_projects(&self.root)
    }

    pub fn repositories(&self) -> Result<Vec<Subfolder>> {
        Subfolder::all_repositories(&self.root)
    }

    /// The folder for the logs that belong to no one project.
    pub fn shared(&self) -> Subfolder {
        Subfolder::shared(&self.root)
    }
}
