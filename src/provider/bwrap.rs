//! Bubblewrap, 0.6 and later: the mounts of the built-in provider, made by the system's own tool.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{HOSTNAME, Order, Started, abilities_of, guest, kernel_setting, linux};
use crate::boundary::{Identity, SUPPORT};
use crate::error::{Error, Result};
use crate::files::digest;
use crate::protocol::launch::{BECOME, Bubblewrap, Method, Mount, MountKind, NetworkNamespace, OPEN_LOW_PORTS, SEAL};
use crate::settings::{Host, ProviderKind, Settings};
use crate::state::{self, State};

/// What the guest needs to seal mounts and change user. It gives them up before any command.
const SETUP_CAPABILITIES: [&str; 4] = ["CAP_SYS_ADMIN", "CAP_SETUID", "CAP_SETGID", "CAP_SETPCAP"];
/// What the guest needs to open low ports and then map its user.
const RELAY_CAPABILITIES: [&str; 2] = ["CAP_NET_ADMIN", "CAP_SETFCAP"];
const PROBE_PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Bwrap {
    program: PathBuf,
    pub(super) overlays: bool,
}

impl Bwrap {
    pub(crate) async fn find(settings: &Settings, state: &State) -> Result<Self> {
        let host = &settings.host;
        let program = host.program("bwrap", Some(&settings.workspace)).ok_or_else(|| {
            Error::unavailable("bwrap was not found on PATH", "install bubblewrap, or use --provider linux")
        })?;
        // The top of an overlay belongs to whoever runs bubblewrap, so another user could not write it.
        let changes_user = host.uid == 0 && Identity::choose(settings, &abilities_of(ProviderKind::Bwrap)).uid != 0;
        let overlays = !changes_user && has_overlays(&program, host, state).await.unwrap_or(false);
        Ok(Self { program, overlays })
    }

    pub(super) async fn start(&self, order: &Order<'_>) -> Result<Started> {
        let network = linux::network(order)?;
        guest::LINUX.place(order.state, &order.places.support)?;
        let mut command = vec![format!("{SUPPORT}/guest").into(), "finish".into()];
        command.extend((network == NetworkNamespace::Own).then(|| OPEN_LOW_PORTS.into()));
        command.extend((order.host.uid == 0).then(|| SEAL.into()));
        let Identity { uid, gid, .. } = order.boundary.identity;
        command.extend(starts_as_root(order).then(|| format!("{BECOME}{uid}:{gid}").into()));
        linux::launch(ProviderKind::Bwrap, order, |mounts| {
            let options = options(order, network, &mounts);
            Method::Bubblewrap(Bubblewrap { program: self.program.clone(), options, command })
        })
        .await
    }
}

/// For any user but root, bubblewrap nests a second user namespace, from which the low ports that
/// the relay listens on cannot be opened. So the guest opens them first, and nests it itself.
fn starts_as_root(order: &Order<'_>) -> bool {
    let boundary = &order.boundary;
    let has_low_port = boundary.connections.host_ports.iter().any(|port| port.value.get() < 1024);
    order.host.uid != 0 && (boundary.relay.is_some() || has_low_port)
}

fn options(order: &Order<'_>, network: NetworkNamespace, mounts: &[Mount]) -> Vec<OsString> {
    let (host, identity) = (order.host, &order.boundary.identity);
    let mut words = vec!["--unshare-pid", "--unshare-ipc", "--unshare-uts", "--hostname", HOSTNAME];
    words.extend(["--as-pid-1", "--die-with-parent", "--chdir", "/", "--cap-drop", "ALL"]);
    words.extend((network == NetworkNamespace::Own).then_some("--unshare-net"));
    let (uid, gid) = (identity.uid.to_string(), identity.gid.to_string());
    if host.uid == 0 {
        // No user namespace: bubblewrap maps one id only, and the project may be another user's.
        words.extend(SETUP_CAPABILITIES.into_iter().flat_map(|capability| ["--cap-add", capability]));
    } else if starts_as_root(order) {
        words.extend(["--unshare-user", "--uid", "0", "--gid", "0"]);
        words.extend(RELAY_CAPABILITIES.into_iter().flat_map(|capability| ["--cap-add", capability]));
    } else {
        words.extend(["--unshare-user", "--uid", &uid, "--gid", &gid]);
    }
    words.extend(["--proc", "/proc", "--dev", "/dev", "--perms", "1777", "--tmpfs", "/dev/shm"]);

    let mut options: Vec<OsString> = words.into_iter().map(Into::into).collect();
    let targets: HashSet<_> = mounts.iter().map(|mount| mount.target.as_path()).collect();
    for Mount { target, source, kind } in mounts {
        let (target, source) = (target.as_path(), source.into());
        let is_nested = target.ancestors().skip(1).any(|folder| targets.contains(folder));
        if let Some(parent) = target.parent().filter(|parent| !is_nested && parent.parent().is_some()) {
            // Left to itself, bubblewrap makes parents that only its own user can enter.
            options.extend(["--dir".into(), parent.into()]);
        }
        match kind {
            MountKind::ReadOnly => options.extend(["--ro-bind".into(), source]),
            MountKind::ReadWrite => options.extend(["--bind".into(), source]),
            MountKind::Overlay => options.extend(["--overlay-src".into(), source, "--tmp-overlay".into()]),
            // The mount above has brought the link along.
            MountKind::Link if is_nested => continue,
            MountKind::Link => options.extend(["--symlink".into(), source]),
        }
        options.push(target.into());
    }
    options.extend(["--remount-ro", "/dev", "--remount-ro", "/"].map(Into::into));
    options
}

/// Tries an overlay once for each build of bubblewrap and each kernel, and remembers the answer.
async fn has_overlays(program: &Path, host: &Host, state: &State) -> Option<bool> {
    let file = program.metadata().ok()?;
    let identity = format!("{:?}", (program, file.ino(), file.ctime(), rustix::system::uname().release()));
    let folder = state.folder("probes").ok()?;
    let note = folder.join(format!("bwrap-overlays-{}", &digest([identity])[..16]));
    if let Some(known) = std::fs::read_to_string(&note).ok().and_then(|text| text.parse().ok()) {
        return Some(known);
    }
    let mut probe = host.command(program);
    probe.env_clear().kill_on_drop(true).stdin(std::process::Stdio::null());
    probe.args(["--ro-bind", "/", "/", "--overlay-src"]).arg(&folder).arg("--tmp-overlay").arg(&folder);
    let output = tokio::time::timeout(PROBE_PATIENCE, probe.arg(program).arg("--version").output()).await.ok()?.ok()?;
    let works = output.status.success();
    // Any other failure, such as blocked namespaces, may be fixed by the next start.
    if works || String::from_utf8_lossy(&output.stderr).contains("overlay") {
        let _ = state::write_atomically(&note, works.to_string().as_bytes(), 0o600);
    }
    Some(works)
}

pub(super) fn start_remedy(cause: &str) -> &'static str {
    remedy_for(cause, kernel_setting(linux::APPARMOR_RESTRICTION).as_deref())
}

fn remedy_for(cause: &str, apparmor: Option<&str>) -> &'static str {
    if cause.contains("Unknown option") {
        "install bubblewrap 0.6 or later, or use --provider linux"
    } else if cause.contains("maximum number of arguments") {
        "bubblewrap takes about 3,000 mounts: name folders instead of the files in them, or use --provider linux"
    } else if apparmor == Some("1") {
        "AppArmor restricts user namespaces here: give bwrap a profile with `userns,` (see docs/troubleshooting.md), \
         or use --provider docker"
    } else {
        linux::start_remedy(cause)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn apparmor_is_named_only_where_it_restricts() {
        let cause = "bwrap: setting up uid map: Permission denied";
        assert!(super::remedy_for(cause, Some("1")).contains("give bwrap a profile"));
        assert!(!super::remedy_for(cause, None).contains("give bwrap a profile"));
    }
}
