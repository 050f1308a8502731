//! A throw-away project and harmless canary files, none of them in the user's project.

use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fs, io};

use anyhow::{Result, bail};
use cofferdam_os::names::{RealPath, SYSTEM};
use cofferdam_os::portable::{set_mode, symlink};

/// The first line of every canary file.
pub(super) const CANARY: &str = "# canary";
pub(super) const OUTSIDE: &str = "outside";
pub(super) const SOURCE: &str = "project/source";
pub(super) const ENV_FILE: &str = "project/.env";
pub(super) const HOOK: &str = "project/.git/hooks/canary";
pub(super) const AGENT_SETTINGS: &str = "project/.claude/canary";
pub(super) const OTHER_AGENTS_SETTINGS: &str = "project/.codex/canary";
/// What a hook is a link to.
pub(super) const LINKED_SCRIPT: &str = "project/script";
const FOLDERS: [&str; 6] = ["", "project", "project/.git", "project/.git/hooks", "project/.claude", "project/.codex"];

/// Removed when dropped.
pub(super) struct Scratch(PathBuf);

impl Scratch {
    /// In the home folder if possible: that is what the boundary hides, and engines in a virtual machine see it.
    pub(super) fn create(project: Option<&Path>) -> Result<Self> {
        let project = project.and_then(|project| project.real().ok());
        let places = std::env::home_dir().into_iter().chain([std::env::temp_dir()]);
        let places = places.filter_map(|place| place.real().ok());
        let mut cause = "the home and temporary folders are missing, or in the project".to_owned();
        for place in places.filter(|place| !project.as_ref().is_some_and(|project| place.starts_with(project))) {
            match Self::create_in(&place) {
                Ok(scratch) => return Ok(scratch),
                Err(error) => cause = format!("{}: {error}", place.display()),
            }
        }
        bail!("cannot make a scratch project: {cause}\nremedy: set TMPDIR to a writable folder with free space")
    }

    fn create_in(place: &Path) -> io::Result<Self> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let root = place.join(format!(".cofferdam-doctor-{}-{}", std::process::id(), now.subsec_nanos()));
        fs::create_dir(&root)?;
        let scratch = Self(root);
        // Open to whichever user commands run as, so that only the boundary can be what stops them.
        for folder in FOLDERS.map(|name| scratch.path(name)) {
            fs::create_dir_all(&folder)?;
            set_mode(&folder, 0o755)?;
        }
        for file in [OUTSIDE, SOURCE, ENV_FILE, HOOK, AGENT_SETTINGS, OTHER_AGENTS_SETTINGS, LINKED_SCRIPT]
            .map(|name| scratch.path(name))
        {
            fs::write(&file, format!("{CANARY}\n"))?;
            // Settings are read from an .env file, so nobody else may write that one.
            set_mode(&file, if file.ends_with(ENV_FILE) { 0o644 } else { 0o666 })?;
        }
        // Most users of Windows may not make a symbolic link.
        if !SYSTEM.is_windows() {
            symlink("../../script", scratch.path("project/.git/hooks/pre-commit"))?;
        }
        Ok(scratch)
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Puts a new canary at `name`, as editors do.
    pub(super) fn save(&self, name: &str) -> io::Result<()> {
        let draft = self.path("project/saving");
        fs::write(&draft, format!("{CANARY}\n"))?;
        fs::rename(draft, self.path(name))
    }

    pub(super) fn project(&self) -> PathBuf {
        self.path("project")
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir_all(&self.0) {
            crate::front::stdio::print::remark(format_args!("cannot remove {}: {error}", self.0.display()));
        }
    }
}
