//! Starting real sandboxes, to see which providers and limits this machine has.

use std::num::NonZeroU32;
use std::time::Duration;

use cofferdam::ProviderKind::{self, Bwrap, Docker, Linux, Podman, Seatbelt, Windows};
use cofferdam::{Cpus, GlobalSandboxOptions, Memory, Session};
use cofferdam_os::names::{SYSTEM, System};

use super::report::{Finding, Status};
use super::scratch::Scratch;

const PROVIDERS: &[ProviderKind] = match SYSTEM {
    System::Linux => &[Bwrap, Linux, Docker, Podman],
    System::MacOs => &[Seatbelt, Docker, Podman],
    System::Windows => &[Docker, Podman, Windows],
};
const START_TIMEOUT: Duration = Duration::from_secs(120);
const PIDS: NonZeroU32 = NonZeroU32::new(512).unwrap();

/// Tries each provider with no settings. `working` has just been seen to start.
pub(super) async fn providers(scratch: &Scratch, working: Option<ProviderKind>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for &kind in PROVIDERS {
        let options = GlobalSandboxOptions::new(scratch.project()).provider(kind);
        // This image needs no pull or build, but only Linux has it.
        let options = if SYSTEM.is_linux() { options.image("host") } else { options };
        let is_known = working == Some(kind);
        findings.push(if is_known {
            Finding::new(kind, Status::Ok)
        } else {
            start(&kind.to_string(), Ok(options)).await
        });
    }
    findings
}

/// A sandbox starts only once the kernel shows the limit.
pub(super) async fn limits(options: &GlobalSandboxOptions) -> Vec<Finding> {
    vec![
        start("--memory", Memory::from_bytes(512 << 20).map(|memory| options.clone().memory(memory))).await,
        start("--cpus", Cpus::new(1.0).map(|cpus| options.clone().cpus(cpus))).await,
        start("--pids", Ok(options.clone().pids(PIDS))).await,
        start("--disk", Memory::from_bytes(1 << 30).map(|size| options.clone().disk(size))).await,
    ]
}

async fn start(name: &str, options: cofferdam::Result<GlobalSandboxOptions>) -> Finding {
    match tokio::time::timeout(START_TIMEOUT, async { Session::start(options?).await }).await {
        Ok(Ok(session)) => {
            session.close().await;
            Finding::new(name, Status::Ok)
        }
        Ok(Err(error)) => Finding::of_error(name, Status::Unavailable, &error),
        Err(_) => Finding::new(name, Status::Unchecked).because(format_args!("no start within {START_TIMEOUT:?}")),
    }
}
