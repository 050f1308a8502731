//! Finds the host's sockets, which a sandbox must not reach.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::{look_at, unless_out_of_reach};
use cofferdam_os::names::{RealPath, SYSTEM};
use cofferdam_os::portable::{FileTypeExt, OsStrExt};

use crate::settings::Host;

/// The sockets of container engines on this machine, or the folders that hold them.
pub(super) fn engine_sockets(host: &Host) -> Result<Vec<PathBuf>> {
    let system = ["/var/run/docker.sock", "/run/docker", "/run/podman", "/run/containerd"].map(PathBuf::from);
    let runtime = host.path("XDG_RUNTIME_DIR").unwrap_or_else(|| format!("/run/user/{}", host.uid).into());
    let rootless = ["docker.sock", "docker", "podman"].map(|name| runtime.join(name));
    let desktops =
        [".docker/run", ".docker/desktop", ".colima", ".orbstack/run", ".local/share/containers/podman/machine"];
    let desktops = host.home().into_iter().flat_map(|home| desktops.map(|name| home.join(name)));
    let named = ["DOCKER_HOST", "CONTAINER_HOST"].into_iter().filter_map(|name| host.text(name));
    let named = named.filter_map(|address| address.strip_prefix("unix://").map(PathBuf::from));
    let mut sockets = Vec::new();
    for path in system.into_iter().chain(rootless).chain(desktops).chain(named).filter(|path| path.is_absolute()) {
        if unless_out_of_reach(path.metadata()).on("look at", &path)?.is_some() {
            sockets.push(path);
        }
    }
    Ok(sockets)
}

/// The sockets that Linux lists as bound to an absolute path, wherever they are.
pub(super) fn bound_sockets() -> Result<BTreeSet<PathBuf>> {
    let file = Path::new("/proc/net/unix");
    let mut sockets = BTreeSet::new();
    let table = if SYSTEM.is_linux() { std::fs::read(file).on("read", file)? } else { Vec::new() };
    for row in table.split(|&byte| byte == b'\n') {
        // No column before the path has a slash, but for an abstract name, which starts with @.
        let Some(start) = row.iter().position(|&byte| byte == b'/' || byte == b'@') else { continue };
        let name = Path::new(OsStr::from_bytes(&row[start..]));
        let path = match name.real() {
            _ if !name.is_absolute() => None,
            // The socket was bound through a descriptor of some process, which may have ended since.
            Err(_) if name.starts_with("/proc") => None,
            real => unless_out_of_reach(real).on("look at", name)?,
        };
        if let Some(path) = path
            && look_at(&path)?.is_some_and(|found| found.file_type().is_socket())
        {
            sockets.insert(path);
        }
    }
    Ok(sockets)
}
