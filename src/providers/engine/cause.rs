//! Why an engine failed, in a form that remedies can be chosen from.

use std::fmt;

use bollard::errors::Error as ApiError;
use cofferdam_policy::settings::RunFlags;

use crate::{FailedStart, kernel_setting, setup};

/// A failed request as the cause of an error. bollard's own words call every engine Docker.
#[derive(Debug)]
pub(crate) struct Cause(pub(crate) ApiError);

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            ApiError::DockerResponseServerError { message, .. } => f.write_str(message.trim()),
            ApiError::DockerStreamError { error } => f.write_str(error.trim()),
            other => other.fmt(f),
        }
    }
}

impl std::error::Error for Cause {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match &self.0 {
            ApiError::IOError { err } => Some(err),
            other => other.source(),
        }
    }
}

impl Cause {
    pub(crate) fn kind(&self) -> FailureKind {
        match status_of(&self.0) {
            Some(401) => FailureKind::NoLogin,
            Some(507) => FailureKind::FullDisk,
            _ => FailureKind::in_text(&self.to_string()),
        }
    }
}

pub(crate) fn status_of(error: &ApiError) -> Option<u16> {
    match error {
        ApiError::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    /// The source of a mount is not among the engine's files.
    MissingSource,
    /// Podman's default network is the host's, where our sysctl cannot be set.
    HostNetwork,
    NoLogin,
    NoRegistry,
    /// A rootless runc opens each folder on the way to a mount.
    ClosedMountPoint,
    Denied,
    OtherProcessor,
    FullDisk,
    Unknown,
}

impl FailureKind {
    /// Engines pass on what a runtime or a registry said as text, under one status for all.
    fn in_text(text: &str) -> Self {
        const PHRASES: [(FailureKind, &[&str]); 7] = [
            (FailureKind::HostNetwork, &["network namespace set to host"]),
            (FailureKind::MissingSource, &["source path does not exist", "not shared from the host", "statfs "]),
            (
                FailureKind::NoLogin,
                &["unauthorized", "authentication required", "no basic auth", "access denied", "is denied"],
            ),
            (
                FailureKind::NoRegistry,
                &["dial tcp", "no such host", "timeout exceeded", "pinging container", "failed to do request"],
            ),
            (FailureKind::Denied, &["permission denied"]),
            (FailureKind::OtherProcessor, &["exec format error"]),
            (FailureKind::FullDisk, &["no space left"]),
        ];
        let text = text.to_lowercase();
        if text.contains("create mount destination") && text.contains("permission denied") {
            return Self::ClosedMountPoint;
        }
        let found = PHRASES.iter().find(|(_, phrases)| phrases.iter().any(|phrase| text.contains(phrase)));
        found.map_or(Self::Unknown, |(kind, _)| *kind)
    }

    /// What to do when a container does not run.
    pub(super) fn remedy(self, flags: &RunFlags) -> &'static str {
        self.remedy_with_selinux(kernel_setting("/sys/fs/selinux/enforce").as_deref(), flags)
    }

    fn remedy_with_selinux(self, selinux: Option<&str>, flags: &RunFlags) -> &'static str {
        match self {
            Self::Denied if selinux == Some("1") && flags.without_selinux_label => {
                "SELinux may deny that even without a label: `sudo ausearch -m avc -ts recent` shows if it did; \
                 or use --provider os"
            }
            Self::Denied if selinux == Some("1") => {
                "SELinux keeps containers from your files, and Cofferdam will not relabel them: \
                 set SANDBOX_FLAGS='--security-opt label=disable', or use --provider os"
            }
            Self::Denied if setup::has_apparmor() => {
                "an AppArmor profile may deny that: `sudo journalctl -k -g DENIED` names it; or use --provider os"
            }
            Self::ClosedMountPoint => {
                "a rootless runc cannot mount on or in a folder that you may not list: have the engine use crun, \
                 or use --provider os"
            }
            Self::OtherProcessor => "the engine runs on another kind of processor than this program: use --provider os",
            Self::HostNetwork => "take `netns` out of containers.conf, or use --provider os",
            Self::FullDisk => "free some space on the engine's disk",
            _ if flags.runtime.is_some() => {
                "check that the engine can run a container with that runtime. gVisor does not start with a low --pids, \
                 nor with a socket of the host in view, as under `mcp wrap`"
            }
            _ => "check that the engine can run a container by itself, or use --provider os",
        }
    }
}

pub(crate) fn start_remedy(failure: &FailedStart, flags: &RunFlags) -> &'static str {
    let kind = match failure {
        // Linux and macOS have the same numbers for these two errors.
        FailedStart::Reported(failed) => match failed.errno {
            Some(libc::EACCES) => FailureKind::Denied,
            Some(libc::ENOSPC) => FailureKind::FullDisk,
            _ => FailureKind::Unknown,
        },
        FailedStart::Ended(text) => FailureKind::in_text(text),
        FailedStart::Silent => FailureKind::Unknown,
    };
    kind.remedy(flags)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selinux_is_named_only_where_it_is_enforced() {
        let kind = FailureKind::in_text("exec /.cofferdam/guest: Permission denied");
        let (usual, unlabelled) =
            (RunFlags::default(), RunFlags { without_selinux_label: true, ..RunFlags::default() });
        assert!(kind.remedy_with_selinux(Some("1"), &usual).contains("label=disable"));
        assert!(!kind.remedy_with_selinux(Some("1"), &unlabelled).contains("label=disable"));
        assert!(!kind.remedy_with_selinux(None, &usual).contains("SELinux"));
    }

    #[test]
    fn closed_mount_point_is_not_put_down_to_a_security_module() {
        let kind = FailureKind::in_text("create mount destination for /data mount: openat /data: permission denied");
        assert!(kind.remedy_with_selinux(Some("1"), &RunFlags::default()).contains("may not list"));
    }

    #[test]
    fn a_status_counts_before_the_words() {
        let answer = |status_code| ApiError::DockerResponseServerError { status_code, message: "dial tcp\n".into() };
        assert_eq!(
            [401, 500].map(|status| Cause(answer(status)).kind()),
            [FailureKind::NoLogin, FailureKind::NoRegistry]
        );
        assert_eq!(Cause(answer(500)).to_string(), "dial tcp");
    }
}
