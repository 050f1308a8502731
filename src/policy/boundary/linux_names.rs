//! What a Linux container calls the folders of a Windows host.

use std::path::{Path, PathBuf};

use cofferdam_os::names::SYSTEM;

use super::path;
use super::plan::Alias;

/// These would tell a Linux tool that it is on Windows. Variables that hold a path are removed in any case.
const WINDOWS_VARIABLES: [&str; 9] =
    ["COMPUTERNAME", "HOMEDRIVE", "HOMEPATH", "LOGONSERVER", "MSYSTEM", "OS", "PATHEXT", "SHELL", "SYSTEMDRIVE"];

/// A container has no drives, so these are its names for the host's folders. Empty where both have the same.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LinuxNames(Vec<Alias>);

impl LinuxNames {
    pub(super) fn new(top: &Path, home: &Path, tmp: &Path) -> Self {
        let names = [("/workspace", top), ("/home/sandbox", home), ("/tmp", tmp)];
        Self(names.map(|(name, real)| Alias { name: name.into(), real: real.into() }).into())
    }

    pub fn are_used(&self) -> bool {
        !self.0.is_empty()
    }

    /// What a sandbox calls the host's `path`. A path that the sandbox lacks keeps its name, and leads nowhere.
    pub fn inside(&self, path: &Path) -> PathBuf {
        if !self.are_used() {
            return path.to_owned();
        }
        let renamed = self.0.iter().find_map(|alias| path::rebase(path, &alias.real, &alias.name));
        String::from_utf8_lossy(&SYSTEM.with_slashes(renamed.as_deref().unwrap_or(path))).into_owned().into()
    }

    /// What the host calls the sandbox's `name`, if that is in the project. A drive before the name is ignored.
    pub(super) fn on_host(&self, name: &Path) -> Option<PathBuf> {
        let project = self.0.first().filter(|project| !name.starts_with(&project.real))?;
        let name: PathBuf = name.components().filter(|it| !matches!(it, std::path::Component::Prefix(_))).collect();
        path::rebase(&name, &project.name, &project.real)
    }

    /// Whether a variable of the Windows host would mislead the container's tools.
    pub(super) fn excludes_variable(&self, variable: &std::ffi::OsStr, value: &Path) -> bool {
        self.are_used() && (value.is_absolute() || WINDOWS_VARIABLES.iter().any(|name| variable == *name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_project_is_named_before_the_home_that_holds_it() {
        let names = LinuxNames::new("/users/me/app".as_ref(), "/users/me".as_ref(), "/temp".as_ref());
        let inside = |path: &str| names.inside(path.as_ref());
        assert_eq!(inside("/users/me/app/src"), Path::new("/workspace/src"));
        assert_eq!(inside("/users/me/.gitconfig"), Path::new("/home/sandbox/.gitconfig"));
        assert_eq!(inside("/users/other"), Path::new("/users/other"));
        assert_eq!(names.on_host("/workspace/src".as_ref()), Some("/users/me/app/src".into()));
        assert_eq!(names.on_host("/home/sandbox".as_ref()), None);
    }
}
