//! Who is asking: the caller's variables and identity, read once.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::os::identity::Ids;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Host {
    pub(crate) variables: BTreeMap<OsString, OsString>,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
}

/// Leaves the values out: they hold secrets.
impl std::fmt::Debug for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Host").field("uid", &self.uid).field("gid", &self.gid).finish_non_exhaustive()
    }
}

impl Host {
    pub(crate) fn current() -> Self {
        let mut variables: BTreeMap<_, _> = std::env::vars_os().collect();
        if let Some(home) = std::env::home_dir() {
            variables.insert("HOME".into(), home.into());
        }
        let Ids { uid, gid } = Ids::current();
        Self { variables, uid, gid }
    }

    /// A variable that is set and not empty.
    pub(crate) fn variable(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    pub(crate) fn text(&self, name: &str) -> Option<String> {
        self.variable(name).map(|value| value.to_string_lossy().trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// A variable that holds an absolute path.
    pub(crate) fn path(&self, name: &str) -> Option<PathBuf> {
        self.variable(name).map(PathBuf::from).filter(|path| path.is_absolute())
    }

    pub(crate) fn home(&self) -> Option<PathBuf> {
        self.path("HOME").filter(|home| home != Path::new("/"))
    }

    /// The folder that `variable` names, else `default` in the home folder.
    pub(crate) fn path_or_home(&self, variable: &str, default: &str) -> Option<PathBuf> {
        self.path(variable).or_else(|| Some(self.home()?.join(default)))
    }

    pub(crate) fn state_folder(&self) -> PathBuf {
        let in_home = || self.home().filter(|home| home.is_dir()).map(|home| home.join(".local/state"));
        match self.path("XDG_STATE_HOME").or_else(in_home) {
            Some(base) => base.join("cofferdam"),
            None => PathBuf::from(format!("/tmp/cofferdam-{}", self.uid)),
        }
    }

    pub(crate) fn config_folder(&self) -> Option<PathBuf> {
        Some(self.path_or_home("XDG_CONFIG_HOME", ".config")?.join("cofferdam"))
    }

    pub(crate) fn gemini_folder(&self) -> Option<PathBuf> {
        Some(self.path("GEMINI_CLI_HOME").or_else(|| self.home())?.join(".gemini"))
    }

    pub(crate) fn search_path(&self) -> impl Iterator<Item = PathBuf> {
        let path = self.variable("PATH").unwrap_or(OsStr::new("/usr/local/bin:/usr/bin:/bin"));
        std::env::split_paths(path).filter(|folder| folder.is_absolute())
    }

    /// A program to run on the host. One in the project may have been put there by a command.
    pub(crate) fn program(&self, name: &str, workspace: Option<&Path>) -> Option<PathBuf> {
        let outside = |file: &PathBuf| {
            let real = file.parent().and_then(|folder| folder.canonicalize().ok());
            let inside =
                |root: &Path| file.starts_with(root) || real.as_ref().is_some_and(|real| real.starts_with(root));
            !workspace.filter(|root| root.parent().is_some()).is_some_and(inside)
        };
        let runnable = |file: &PathBuf| file.is_file() && rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok();
        self.search_path().map(|folder| folder.join(name)).filter(runnable).find(outside)
    }

    /// A program to run on the host, with the caller's variables and no others.
    pub(crate) fn command(&self, program: &Path) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(program);
        command.env_clear().envs(&self.variables).current_dir("/");
        command
    }
}

/// Stores a host in the same shape, with no variables.
pub(super) mod without_variables {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Host;

    pub(crate) fn serialize<S: Serializer>(host: &Host, target: S) -> Result<S::Ok, S::Error> {
        Host { variables: Default::default(), ..*host }.serialize(target)
    }

    pub(crate) fn deserialize<'a, D: Deserializer<'a>>(source: D) -> Result<Host, D::Error> {
        let stored = Host::deserialize(source)?;
        Ok(if stored.variables.is_empty() { Host::current() } else { stored })
    }
}
