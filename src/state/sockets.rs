//! Where named sessions listen.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::State;
use crate::files::digest;
use crate::os::lock::Lock;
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

/// Removes a killed holder's socket, unless a new holder has it or is about to.
pub(crate) fn remove_dead_socket(state: &State, socket: &str) {
    let path = socket_path(state, socket);
    let Ok(Some(_no_start)) = Lock::try_acquire(&lock_path(&path)) else { return };
    if socket::probe(&path).is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused) {
        let _ = std::fs::remove_file(path);
    }
}
