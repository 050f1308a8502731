//! The built-in provider: the guest makes its own namespaces, so there is nothing to install.

use tokio::io::AsyncWriteExt;

use super::{HOSTNAME, Order, Started, kernel_setting, process};
use crate::error::{Error, Result};
use crate::protocol::launch::{IdMap, Launch, Method, Mount, MountKind, Namespaces, NetworkNamespace};
use crate::protocol::{SANDBOX_CHANNEL, frame};
use crate::settings::Network;

/// Where programs count the processors.
const PROCESSORS: &str = "/sys/devices/system";

pub(super) async fn start(order: &Order<'_>) -> Result<Started> {
    launch(order, Method::Namespaces(translate(order)?)).await
}

fn translate(order: &Order<'_>) -> Result<Namespaces> {
    let identity = &order.boundary.identity;
    let ids = if order.host.uid == 0 { IdMap::All } else { IdMap::Caller { uid: identity.uid, gid: identity.gid } };
    Ok(Namespaces { ids, network: network(order)?, hostname: HOSTNAME.to_owned(), mounts: mounts(order) })
}

pub(super) fn network(order: &Order<'_>) -> Result<NetworkNamespace> {
    match &order.boundary.network {
        Network::None => Ok(NetworkNamespace::Own),
        Network::Host => Ok(NetworkNamespace::Host),
        other => Err(Error::unenforceable(
            format_args!("only an engine can give a sandbox the network {other}"),
            "use --network none or host, or --provider docker",
        )),
    }
}

/// The layout's mounts, after the part of `/sys` that an engine would also show.
pub(super) fn mounts(order: &Order<'_>) -> Vec<Mount> {
    let processors = Mount { target: PROCESSORS.into(), source: PROCESSORS.into(), kind: MountKind::ReadOnly };
    let processors = Some(processors).filter(|mount| mount.source.exists());
    processors.into_iter().chain(order.layout.mounts.iter().cloned()).collect()
}

/// Starts the launcher and gives it its orders.
pub(super) async fn launch(order: &Order<'_>, method: Method) -> Result<Started> {
    let orders = frame::encode_message(SANDBOX_CHANNEL, &Launch { cgroups: Vec::new(), method })
        .map_err(|_| Error::invalid("the boundary has too many paths", "name folders instead of the files in them"))?;
    let mut started = process::spawn(process::guest_command(order.state, "launch")?).await?;
    // A launcher that has failed says why on standard error, which the caller reads.
    let _ = started.writer.write_all(&orders).await;
    Ok(started)
}

pub(super) fn start_remedy(cause: &str) -> &'static str {
    let is = |path, value| kernel_setting(path).as_deref() == Some(value);
    if is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1") {
        "AppArmor restricts user namespaces here: give cofferdam a profile with `userns,` (see docs/troubleshooting.md), \
         or use --provider docker"
    } else if is("/proc/sys/user/max_user_namespaces", "0") || cause.contains("No space left") {
        "user namespaces are switched off or used up: raise the sysctl user.max_user_namespaces, or use --provider docker"
    } else if is("/proc/sys/kernel/unprivileged_userns_clone", "0") {
        "user namespaces are for root only here: set the sysctl kernel.unprivileged_userns_clone=1, or use --provider docker"
    } else if cause.contains("Linux 5.12") {
        "this kernel is too old for the built-in provider: use --provider bwrap or docker"
    } else if cause.contains("namespace") || cause.contains("proc") {
        "this looks like a container or sandbox that does not allow user namespaces: run Cofferdam outside it"
    } else {
        "mend what the message names, or choose another provider with --provider"
    }
}
