//! The limits that were asked for, in the kernel's terms, and the refusal of one that cannot be had.

use std::fmt::Display;
use std::path::Path;

use cofferdam_base::error::{Error, ErrorKind};
use cofferdam_policy::settings::{Limits, ProviderKind};
use cofferdam_protocol::cgroup::{CPU_PERIOD, Limit};

use super::{setup, systemd};

/// Stops a runaway fork where no limit was asked for. Going without it is no error.
pub(super) const DEFAULT_PIDS: u64 = cofferdam_policy::settings::DEFAULT_PIDS as u64;

pub fn asked(limits: &Limits) -> Vec<Limit> {
    // The host measures the disk by itself.
    let Limits { memory, cpus, pids, disk: _ } = limits;
    let all = [
        memory.as_ref().map(|given| Limit::Memory(given.value.bytes())),
        cpus.as_ref().map(|given| Limit::Cpu((given.value.count() * CPU_PERIOD as f64).round() as u64)),
        pids.as_ref().map(|given| Limit::Pids(given.value.get().into())),
    ];
    all.into_iter().flatten().collect()
}

pub fn refusal(provider: ProviderKind, limit: Limit, reason: impl Display) -> Error {
    refusal_because(provider, limit, &Error::new(ErrorKind::Unenforceable, reason))
}

pub(super) fn refusal_because(provider: ProviderKind, limit: Limit, cause: &Error) -> Error {
    let flag = match limit {
        Limit::Memory(_) => "--memory",
        Limit::Cpu(_) => "--cpus",
        Limit::Pids(_) => "--pids",
    };
    let remedy = match provider {
        ProviderKind::None | ProviderKind::Seatbelt => "use --provider docker or podman".to_owned(),
        ProviderKind::Kubernetes if matches!(limit, Limit::Pids(_)) => "have the nodes set podPidsLimit".to_owned(),
        ProviderKind::Kubernetes => "use nodes that enforce it".to_owned(),
        _ if systemd::is_running() && Path::new("/sys/fs/cgroup/cgroup.controllers").exists() => {
            format!("run `{} --delegate`, and log in again", setup::command_line())
        }
        _ => format!(
            "use an engine that runs as root, or cgroup v2 with the {} controller delegated to you (see docs/providers.md)",
            limit.controller()
        ),
    };
    Error::unenforceable(
        format_args!("the provider {provider} cannot enforce {flag}"),
        format_args!("{remedy}, or leave out {flag}"),
    )
    .because(cause)
}
