//! The host's system folders, as a sandbox with the host's tools sees them.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

use super::rules::{Effect, Rule};
use super::{Draft, Identity};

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

/// Members of some groups may read these.
const SECRETS: [&str; 6] =
    ["/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssl/private", "/etc/pki/tls/private"];

/// The links among the top folders, such as `/bin` to `usr/bin`, each with its text.
pub(crate) fn links() -> Vec<(PathBuf, PathBuf)> {
    FOLDERS.iter().map(Path::new).filter_map(|folder| Some((folder.to_owned(), folder.read_link().ok()?))).collect()
}

pub(super) fn grant(draft: &mut Draft<'_>) {
    for real in FOLDERS.iter().filter_map(|folder| Path::new(folder).canonicalize().ok()) {
        draft.rules.add(real, Rule::default(Effect::Read, "it is part of the system"));
    }
}

/// Covers the secrets in `/etc`. Root needs no capability to read them, since it owns them.
pub(super) fn cover_secrets(draft: &mut Draft<'_>, identity: &Identity) {
    let mut secrets: Vec<_> =
        SECRETS.iter().map(PathBuf::from).filter(|path| access(path, Access::READ_OK).is_ok()).collect();
    let mut pending =
        if (draft.settings.host.uid, identity.uid) == (0, 0) { vec![PathBuf::from("/etc")] } else { Vec::new() };
    while let Some(folder) = pending.pop() {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink())) {
            match entry.metadata() {
                Ok(found) if found.mode() & 0o004 == 0 && found.len() > 0 => secrets.push(entry.path()),
                Ok(found) if found.is_dir() => pending.push(entry.path()),
                _ => {}
            }
        }
    }
    for secret in secrets.iter().filter_map(|path| path.canonicalize().ok()) {
        draft.rules.add(secret, Rule::default(Effect::Forbid, "it holds the system's secrets"));
    }
}
