//! The parts of the state folder that belong to one project, to one repository, or to all.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use cofferdam_os::portable::OsStrExt;

use super::disk::{private_folder, write_atomically};
use crate::error::{IoContext, Result};
use crate::files::{digest, list, read_limited, unless_absent};

pub const PROJECTS: &str = "projects";
const REPOSITORIES: &str = "repositories";
const SHARED: &str = "shared";
/// The file that holds the path of the project or repository.
pub const PATH_FILE: &str = "path";
const MAX_PATH_BYTES: u64 = 64 << 10;

/// A folder in the state folder. It need not exist.
#[derive(Clone, Debug)]
pub struct Subfolder {
    state_root: PathBuf,
    path: PathBuf,
    /// The project or repository that it is for. None for the shared folder, and for one that was found by its name.
    subject: Option<PathBuf>,
}

/// The name of the folder of the project at the real path `project`.
pub fn project_key(project: &Path) -> String {
    digest([project.as_os_str().as_bytes()])[..32].to_owned()
}

impl Subfolder {
    pub fn of_project(state_root: &Path, project: &Path) -> Self {
        Self { subject: Some(project.to_owned()), ..Self::of_project_key(state_root, &project_key(project)) }
    }

    pub fn of_project_key(state_root: &Path, key: &str) -> Self {
        Self { state_root: state_root.to_owned(), path: state_root.join(PROJECTS).join(key), subject: None }
    }

    /// `identity` outlasts a rename of `repository`.
    pub fn of_repository(state_root: &Path, identity: &str, repository: &Path) -> Self {
        let path = state_root.join(REPOSITORIES).join(identity);
        Self { state_root: state_root.to_owned(), path, subject: Some(repository.to_owned()) }
    }

    pub fn shared(state_root: &Path) -> Self {
        Self { state_root: state_root.to_owned(), path: state_root.join(SHARED), subject: None }
    }

    pub fn all_projects(state_root: &Path) -> Result<Vec<Self>> {
        Self::all_in(state_root, PROJECTS)
    }

    pub fn all_repositories(state_root: &Path) -> Result<Vec<Self>> {
        Self::all_in(state_root, REPOSITORIES)
    }

    fn all_in(state_root: &Path, parent: &str) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for (path, kind) in list(&state_root.join(parent))? {
            if kind.is_dir() {
                all.push(Self { state_root: state_root.to_owned(), path, subject: None });
            }
        }
        Ok(all)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn state_root(&self) -> &Path {
        &self.state_root
    }

    /// Makes the folder if need be, and writes down what it is for. That also repairs a damaged path file.
    pub fn create(&self) -> Result<()> {
        let Some(subject) = &self.subject else { return private_folder(&self.path) };
        if self.recorded_path()?.as_ref() == Some(subject) {
            return Ok(());
        }
        private_folder(&self.path)?;
        write_atomically(&self.path.join(PATH_FILE), subject.as_os_str().as_bytes(), 0o600)
    }

    /// Where its project or repository was last seen. None if that was never written down, or is damaged.
    pub fn recorded_path(&self) -> Result<Option<PathBuf>> {
        let file = self.path.join(PATH_FILE);
        let Some(bytes) = unless_absent(read_limited(&file, MAX_PATH_BYTES)).on("read", &file)? else {
            return Ok(None);
        };
        let recorded = PathBuf::from(OsStr::from_bytes(&bytes));
        // A project's key is the checksum of its path.
        let is_project = self.path.starts_with(self.state_root.join(PROJECTS));
        let fails_checksum = is_project && !self.path.ends_with(project_key(&recorded));
        if fails_checksum || !recorded.is_absolute() || bytes.contains(&0) {
            return Ok(None);
        }
        Ok(Some(recorded))
    }
}
