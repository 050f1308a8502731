//! What kept a native sandbox from starting, and what to do about it on this machine.

use std::path::Path;

use cofferdam_protocol::SUPPORT;
use cofferdam_protocol::failure::Facility;

use super::{FailedStart, kernel_setting, setup};

const NAMESPACES_OFF: &str =
    "user namespaces are switched off or used up: raise the sysctl user.max_user_namespaces, or use --provider docker";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Obstacle {
    NamespacesUsedUp,
    NamespacesRefused,
    /// Any other step was not permitted.
    Denied,
    OldKernel,
    Unknown,
}

/// What may stand in the way of namespaces. Reading it is quick: all is in the kernel's memory, or at the top
/// of the file system.
#[derive(Default)]
pub(super) struct Machine {
    /// Whether AppArmor denies user namespaces to every program without a profile, as on Ubuntu.
    apparmor_restricts: bool,
    has_apparmor: bool,
    /// The profile that this process runs under.
    profile: Option<String>,
    enforces_selinux: bool,
    has_no_namespaces: bool,
    has_namespaces_for_root_only: bool,
    enclosure: Option<Enclosure>,
}

/// The sandbox or container that this process itself runs in.
#[derive(Clone, Copy)]
enum Enclosure {
    OwnSandbox,
    Docker,
    Podman,
}

fn is_set(setting: &str, value: &str) -> bool {
    kernel_setting(setting).as_deref() == Some(value)
}

pub(super) fn apparmor_restricts() -> bool {
    is_set("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1")
}

impl Machine {
    pub(super) fn inspect() -> Self {
        let markers = [
            (SUPPORT, Enclosure::OwnSandbox),
            ("/run/.containerenv", Enclosure::Podman),
            ("/.dockerenv", Enclosure::Docker),
        ];
        let label = kernel_setting("/proc/self/attr/apparmor/current");
        Self {
            apparmor_restricts: apparmor_restricts(),
            has_apparmor: setup::has_apparmor(),
            profile: label.and_then(|label| Some(label.strip_suffix(" (enforce)")?.to_owned())),
            enforces_selinux: is_set("/sys/fs/selinux/enforce", "1"),
            has_no_namespaces: is_set("/proc/sys/user/max_user_namespaces", "0"),
            has_namespaces_for_root_only: is_set("/proc/sys/kernel/unprivileged_userns_clone", "0"),
            enclosure: markers
                .into_iter()
                .find(|(marker, _)| Path::new(marker).exists())
                .map(|(_, enclosure)| enclosure),
        }
    }
}

impl Obstacle {
    pub(super) fn of(failure: &FailedStart) -> Self {
        let FailedStart::Reported(failed) = failure else { return Self::Unknown };
        match (failed.facility, failed.errno) {
            (Some(Facility::Namespaces), Some(libc::ENOSPC)) => Self::NamespacesUsedUp,
            // A limit on processes or memory, which has nothing to do with namespaces.
            (_, Some(libc::EAGAIN | libc::ENOMEM)) => Self::Unknown,
            (Some(Facility::Namespaces | Facility::Proc), _) => Self::NamespacesRefused,
            (Some(Facility::MountCalls), Some(libc::ENOSYS)) => Self::OldKernel,
            (_, Some(libc::EACCES | libc::EPERM)) => Self::Denied,
            _ => Self::Unknown,
        }
    }

    pub(super) fn remedy(self, machine: &Machine) -> String {
        let is_refused = self == Self::NamespacesRefused;
        let setup = setup::command_line();
        match (self, machine.enclosure, &machine.profile) {
            (Self::NamespacesUsedUp, ..) => NAMESPACES_OFF.into(),
            (Self::OldKernel, ..) => "the built-in provider needs Linux 5.12 or later: use --provider bwrap or docker".into(),
            (Self::Unknown, ..) => "fix what the message names, or choose another provider with --provider".into(),
            (_, Some(Enclosure::OwnSandbox), _) => "this is a sandbox of Cofferdam's, and those do not nest: run it outside".into(),
            (_, Some(Enclosure::Podman), _) if is_refused => {
                "this is a container, which allows no sandbox inside it: start it with `--security-opt unmask=ALL`".into()
            }
            (_, Some(Enclosure::Docker), _) if is_refused => {
                "this is a container, which allows no sandbox inside it: start it with `--security-opt seccomp=unconfined \
                 --security-opt systempaths=unconfined`, and under AppArmor `--security-opt apparmor=unconfined`"
                    .into()
            }
            _ if is_refused && machine.has_no_namespaces => NAMESPACES_OFF.into(),
            _ if is_refused && machine.has_namespaces_for_root_only => {
                "user namespaces are for root only here: set the sysctl kernel.unprivileged_userns_clone=1, \
                 or use --provider docker"
                    .into()
            }
            (.., Some(profile)) => format!(
                "this program runs under the AppArmor profile {profile}, which may deny that: run it outside, or run \
                 `{setup}`, which helps if that profile lets programs take their own"
            ),
            _ if is_refused && machine.apparmor_restricts => {
                format!("AppArmor restricts user namespaces here: run `{setup}`, and use the provider linux or auto")
            }
            _ if machine.enforces_selinux => {
                "SELinux may deny that: `sudo ausearch -m avc -ts recent` shows if it did; or use another provider".into()
            }
            _ if machine.has_apparmor => {
                "an AppArmor profile may deny that: `sudo journalctl -k -g DENIED` names it; or use another provider".into()
            }
            _ if is_refused => {
                "this looks like a container or sandbox that does not allow user namespaces: run Cofferdam outside it".into()
            }
            _ => Self::Unknown.remedy(machine),
        }
    }
}

#[cfg(test)]
mod tests {
    use cofferdam_protocol::failure::FailedStep;

    use super::*;

    #[test]
    fn a_remedy_follows_the_step_and_errno_and_not_the_words() {
        let remedy = |facility, errno, machine: &Machine| {
            let (step, cause) = ("mount /srv/proc/namespace".into(), "No space left".into());
            Obstacle::of(&FailedStart::Reported(FailedStep { step, facility, errno: Some(errno), cause }))
                .remedy(machine)
        };
        let (plain, namespaces) = (&Machine::default(), Some(Facility::Namespaces));
        let ubuntu = &Machine { apparmor_restricts: true, has_apparmor: true, ..Machine::default() };
        let container = &Machine { enclosure: Some(Enclosure::Docker), apparmor_restricts: true, ..Machine::default() };
        let fedora = &Machine { enforces_selinux: true, ..Machine::default() };
        for (facility, errno, machine, expected) in [
            (None, libc::ENOENT, ubuntu, "fix what"),
            (None, libc::ENOSPC, plain, "fix what"),
            (None, libc::EACCES, plain, "fix what"),
            (None, libc::EACCES, fedora, "ausearch"),
            (namespaces, libc::ENOSPC, plain, "max_user_namespaces"),
            (namespaces, libc::EPERM, ubuntu, " setup`"),
            (namespaces, libc::EPERM, container, "seccomp=unconfined"),
            (Some(Facility::Proc), libc::EPERM, plain, "container"),
            (Some(Facility::MountCalls), libc::ENOSYS, plain, "5.12"),
            (Some(Facility::MountCalls), libc::ENOENT, plain, "fix what"),
        ] {
            assert!(remedy(facility, errno, machine).contains(expected), "{expected}");
        }
    }
}
