//! The built-in provider: the guest makes its own namespaces, so there is nothing to install.

use tokio::io::AsyncWriteExt;

use super::{HOSTNAME, Order, Started, cgroups, kernel_setting, process};
use crate::error::{Error, Result};
use crate::protocol::launch::{IdMap, Launch, Method, Mount, MountKind, Namespaces, NetworkNamespace};
use crate::protocol::{SANDBOX_CHANNEL, frame};
use crate::settings::{Network, ProviderKind};

/// Where programs count the processors.
const PROCESSORS: &str = "/sys/devices/system";
pub(super) const APPARMOR_RESTRICTION: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";

pub(super) async fn start(order: &Order<'_>) -> Result<Started> {
    let identity = &order.boundary.identity;
    let ids = if order.host.uid == 0 { IdMap::All } else { IdMap::Caller { uid: identity.uid, gid: identity.gid } };
    let (network, hostname) = (network(order)?, HOSTNAME.to_owned());
    launch(ProviderKind::Linux, order, |mounts| Method::Namespaces(Namespaces { ids, network, hostname, mounts })).await
}

/// Whether the kernel has overlays, or can load them. Every kernel that this provider runs on lets it use them.
pub(super) fn has_overlays() -> bool {
    let module = format!("/lib/modules/{}/kernel/fs/overlayfs", rustix::system::uname().release().to_string_lossy());
    kernel_setting("/proc/filesystems").is_some_and(|list| list.split_whitespace().any(|name| name == "overlay"))
        || std::path::Path::new(&module).exists()
}

pub(super) fn network(order: &Order<'_>) -> Result<NetworkNamespace> {
    match &order.boundary.network {
        Network::None => Ok(NetworkNamespace::Own),
        Network::Host => Ok(NetworkNamespace::Host),
        other => Err(Error::unenforceable(
            format_args!("only an engine can give a sandbox the network {other}"),
            "use --network none, allowlist, open or host, or --provider docker",
        )),
    }
}

/// The layout's mounts, after the part of `/sys` that an engine would also show.
fn mounts(order: &Order<'_>, cgroups: &[Mount]) -> Vec<Mount> {
    let processors = Mount { target: PROCESSORS.into(), source: PROCESSORS.into(), kind: MountKind::ReadOnly };
    let processors = Some(processors).filter(|mount| mount.source.exists());
    processors.into_iter().chain(cgroups.iter().chain(&order.layout.mounts).cloned()).collect()
}

/// Starts the launcher within the limits, and gives it the orders that `method` makes of the mounts.
pub(super) async fn launch(
    provider: ProviderKind,
    order: &Order<'_>,
    method: impl FnOnce(Vec<Mount>) -> Method,
) -> Result<Started> {
    let (cgroups, launcher) = cgroups::arrange(provider, order)?;
    let launch = Launch { cgroups: cgroups.made.clone(), method: method(mounts(order, &cgroups.mounts)) };
    let orders = frame::encode_message(SANDBOX_CHANNEL, &launch)
        .map_err(|_| Error::invalid("the boundary has too many paths", "name folders instead of the files in them"))?;
    let mut started = process::spawn(launcher).await?;
    // A launcher that has failed says why on standard error, which the caller reads.
    let _ = started.writer.write_all(&orders).await;
    let teardown = Box::pin(async move {
        let is_gone = started.teardown.await;
        cgroups.remove().await && is_gone
    });
    Ok(Started { teardown, ..started })
}

pub(super) fn start_remedy(cause: &str) -> &'static str {
    let is = |path, value| kernel_setting(path).as_deref() == Some(value);
    if is(APPARMOR_RESTRICTION, "1") {
        "AppArmor restricts user namespaces here: give cofferdam a profile with `userns,` (see docs/troubleshooting.md), \
         or use --provider docker"
    } else if is("/proc/sys/user/max_user_namespaces", "0")
        || cause.contains("No space left")
        || cause.contains("ENOSPC")
    {
        "user namespaces are switched off or used up: raise the sysctl user.max_user_namespaces, or use --provider docker"
    } else if is("/proc/sys/kernel/unprivileged_userns_clone", "0") {
        "user namespaces are for root only here: set the sysctl kernel.unprivileged_userns_clone=1, or use --provider docker"
    } else if cause.contains("Linux 5.12") {
        "this kernel is too old for the built-in provider: use --provider bwrap or docker"
    } else if cause.contains("namespace") || cause.contains("proc") {
        "this looks like a container or sandbox that does not allow user namespaces: run Cofferdam outside it"
    } else {
        "fix what the message names, or choose another provider with --provider"
    }
}
