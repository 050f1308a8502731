//! The built-in provider: the guest makes its own namespaces, so there is nothing to install.

use std::process::Stdio;

use tokio::io::AsyncWriteExt;

use super::{FailedStart, HOSTNAME, Order, Started, cgroups, guest, kernel_setting, process};
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::protocol::failure::Facility;
use crate::protocol::launch::{Additions, IdMap, Launch, Method, Mount, MountKind, Namespaces, NetworkNamespace};
use crate::protocol::{SANDBOX_CHANNEL, frame};
use crate::settings::{Network, ProviderKind};
use crate::state::State;
use crate::tasks::blocking;

/// Where programs count the processors.
const PROCESSORS: &str = "/sys/devices/system";
pub(super) const APPARMOR_RESTRICTION: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
const NAMESPACES_OFF: &str =
    "user namespaces are switched off or used up: raise the sysctl user.max_user_namespaces, or use --provider docker";

pub(super) async fn start(order: &Order<'_>) -> Result<Started> {
    let identity = &order.boundary.identity;
    let ids = if order.host.uid == 0 { IdMap::All } else { IdMap::Caller { uid: identity.uid, gid: identity.gid } };
    let (network, hostname) = (network(order)?, HOSTNAME.to_owned());
    let method = |mounts| Ok(Method::Namespaces(Namespaces { ids, network, hostname, mounts }));
    launch(ProviderKind::Linux, order, method).await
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
    let processors = Mount::new(PROCESSORS, PROCESSORS, MountKind::ReadOnly);
    let processors = Some(processors).filter(|mount| mount.source.exists());
    processors.into_iter().chain(cgroups.iter().chain(&order.layout.mounts).cloned()).collect()
}

/// Starts the launcher within the limits, and gives it the orders that `method` makes of the mounts.
pub(super) async fn launch(
    provider: ProviderKind,
    order: &Order<'_>,
    method: impl FnOnce(Vec<Mount>) -> Result<Method>,
) -> Result<Started> {
    let (request, state) = (cgroups::Request::of(provider, order), order.state.clone());
    // All of a start's work on disk, in one turn off the runtime's thread.
    let (cgroups, launcher) = blocking("prepare the sandbox", move || {
        if provider == ProviderKind::Bwrap {
            // Bubblewrap runs a program that is inside the sandbox. Our own launcher becomes the guest.
            guest::LINUX.place(&state, &request.support)?;
        }
        cgroups::arrange(&request, &guest::NATIVE.install(&state)?)
    })
    .await?;
    let start = async {
        let launch = Launch { cgroups: cgroups.made.clone(), method: method(mounts(order, &cgroups.mounts))? };
        let orders = frame::encode_message(SANDBOX_CHANNEL, &launch).map_err(|cause| {
            Error::invalid("the boundary has too many paths", "name folders instead of the files in them")
                .because(&cause)
        })?;
        let mut started = process::spawn(launcher).await?;
        // A launcher that has failed says why on its stream, which the caller reads.
        let _ = started.writer.write_all(&orders).await;
        Ok(started)
    };
    let started = match start.await {
        Ok(started) => started,
        Err(error) => {
            cgroups.remove().await;
            return Err(error);
        }
    };
    let teardown = Box::pin(async move {
        let is_gone = started.teardown.await;
        cgroups.remove().await && is_gone
    });
    Ok(Started { teardown, ..started })
}

/// Adds mounts to a live sandbox of a native provider.
pub(crate) async fn add_mounts(additions: &Additions, state: &State) -> Result<()> {
    let program = guest::NATIVE.installed(state).await?;
    let orders = frame::encode_message(SANDBOX_CHANNEL, additions).on("write orders for", &program)?;
    let mut command = process::guest_command(&program, "cover");
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = process::start(command).await?;
    if let Some(mut input) = child.stdin.take() {
        input.write_all(&orders).await.on("write orders for", &program)?;
    }
    match child.wait_with_output().await.on("wait for", &program)? {
        output if output.status.success() => Ok(()),
        output => Err(Error::new(ErrorKind::Unavailable, String::from_utf8_lossy(&output.stderr).trim())),
    }
}

/// What kept a native sandbox from starting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Obstacle {
    NamespacesUsedUp,
    NamespacesRefused,
    OldKernel,
    Unknown,
}

impl Obstacle {
    pub(super) fn of(failure: &FailedStart) -> Self {
        let FailedStart::Reported(failed) = failure else { return Self::Unknown };
        match (failed.facility, failed.errno) {
            (Some(Facility::Namespaces), Some(libc::ENOSPC | libc::EUSERS)) => Self::NamespacesUsedUp,
            // A limit on processes or memory, which has nothing to do with namespaces.
            (_, Some(libc::EAGAIN | libc::ENOMEM)) => Self::Unknown,
            (Some(Facility::Namespaces | Facility::Proc), _) => Self::NamespacesRefused,
            (Some(Facility::MountCalls), Some(libc::ENOSYS)) => Self::OldKernel,
            _ => Self::Unknown,
        }
    }

    /// `is_set` says whether a kernel setting has a value.
    pub(super) fn remedy(self, is_set: impl Fn(&str, &str) -> bool) -> &'static str {
        match self {
            Self::NamespacesUsedUp => NAMESPACES_OFF,
            Self::NamespacesRefused if is_set(APPARMOR_RESTRICTION, "1") => {
                "AppArmor restricts user namespaces here: give cofferdam a profile with `userns,` \
                 (see docs/troubleshooting.md), or use --provider docker"
            }
            Self::NamespacesRefused if is_set("/proc/sys/user/max_user_namespaces", "0") => NAMESPACES_OFF,
            Self::NamespacesRefused if is_set("/proc/sys/kernel/unprivileged_userns_clone", "0") => {
                "user namespaces are for root only here: set the sysctl kernel.unprivileged_userns_clone=1, \
                 or use --provider docker"
            }
            Self::NamespacesRefused => {
                "this looks like a container or sandbox that does not allow user namespaces: run Cofferdam outside it"
            }
            Self::OldKernel => "the built-in provider needs Linux 5.12 or later: use --provider bwrap or docker",
            Self::Unknown => "fix what the message names, or choose another provider with --provider",
        }
    }
}

pub(super) fn is_set(setting: &str, value: &str) -> bool {
    kernel_setting(setting).as_deref() == Some(value)
}

pub(super) fn start_remedy(failure: &FailedStart) -> &'static str {
    Obstacle::of(failure).remedy(is_set)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::failure::FailedStep;

    #[test]
    fn a_remedy_follows_the_step_and_errno_and_not_the_words() {
        let remedy = |facility, errno, setting: &str| {
            let (step, cause) = ("mount /srv/proc/namespace".into(), "No space left".into());
            let failure = FailedStart::Reported(FailedStep { step, facility, errno: Some(errno), cause });
            Obstacle::of(&failure).remedy(|name, _| name == setting)
        };
        assert!(remedy(None, libc::ENOENT, APPARMOR_RESTRICTION).starts_with("fix what"));
        assert!(remedy(None, libc::ENOSPC, "").starts_with("fix what"));
        assert!(remedy(Some(Facility::Namespaces), libc::ENOSPC, "").contains("max_user_namespaces"));
        assert!(remedy(Some(Facility::Namespaces), libc::EPERM, APPARMOR_RESTRICTION).contains("AppArmor"));
        assert!(remedy(Some(Facility::Proc), libc::EPERM, "").contains("container"));
        assert!(remedy(Some(Facility::MountCalls), libc::ENOSYS, "").contains("5.12"));
        assert!(remedy(Some(Facility::MountCalls), libc::ENOENT, "").starts_with("fix what"));
    }
}
