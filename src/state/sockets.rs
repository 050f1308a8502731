//! Where named sessions listen.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::State;
use crate::error::Result;
use crate::files::{digest, list};
use crate::os::lock::Lock;
use crate::os::portable::OsStrExt;
use crate::os::socket;

pub(crate) const DEFAULT_NAME: &str = "default";

/// The file name of a session's socket.
pub(crate) fn socket_name(workspace: &Path, name: &str) -> String {
    digest([workspace.as_os_str().as_bytes(), name.as_bytes()])[..20].to_owned()
}

pub(crate) fn socket_path(state: &State, socket: &str) -> PathBuf {
    state.root().join("sockets").join(socket)
}

/// Held by whoever starts a holder, so that many first commands end up in one session.
pub(crate) fn lock_path(socket: &Path) -> PathBuf {
    socket.with_extension("lock")
}

/// Where a holder listens while its session starts. All that it answers there is a request to stop.
pub(crate) fn starting_path(socket: &Path) -> PathBuf {
    socket.with_extension("starting")
}

/// The sockets of all holders, started or not, under their final names.
pub(crate) fn all(state: &State) -> Result<BTreeSet<PathBuf>> {
    let paths = list(&state.root().join("sockets"))?.into_iter().map(|(path, _)| path.with_extension(""));
    Ok(paths.filter(|path| !path.ends_with(".locks")).collect())
}

/// Removes a killed holder's socket, unless a new holder has it or is about to.
pub(crate) fn remove_dead_socket(state: &State, socket: &str) {
    let path = socket_path(state, socket);
    let Ok(Some(_no_start)) = Lock::try_acquire(&lock_path(&path)) else { return };
    for path in [starting_path(&path), path] {
        if socket::probe(&path).is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused) {
            let _ = std::fs::remove_file(path);
        }
    }
}

pub(crate) fn stop_command(name: &str) -> String {
    if name == DEFAULT_NAME { "cofferdam stop".to_owned() } else { format!("cofferdam stop --session {name}") }
}
