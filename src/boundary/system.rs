//! The host's system folders, as a sandbox with the host's tools sees them.

use std::path::{Path, PathBuf};

use super::Draft;
use super::rules::{Effect, Rule};

/// Programs, libraries and their settings. Not `/var`, `/run` or `/srv`, which hold data and sockets.
const FOLDERS: &[&str] = &[
    "/usr",
    "/etc",
    "/opt",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix/store",
    "/gnu/store",
    "/run/current-system",
    "/home/linuxbrew/.linuxbrew",
    "/var/lib/dpkg",
    "/var/cache/fontconfig",
];

/// The links among the top folders, such as `/bin` to `usr/bin`, each with its text.
pub(crate) fn links() -> Vec<(PathBuf, PathBuf)> {
    FOLDERS.iter().map(Path::new).filter_map(|folder| Some((folder.to_owned(), folder.read_link().ok()?))).collect()
}

pub(super) fn grant(draft: &mut Draft<'_>) {
    for real in FOLDERS.iter().filter_map(|folder| Path::new(folder).canonicalize().ok()) {
        draft.rules.add(real, Rule::default(Effect::Read, "the system's programs"));
    }
}
