//! Reading and taking on what a process inherits besides its variables.

use rustix::fs::Mode;
use rustix::process::{self, Resource, Rlimit};

use crate::process::ProcessAttributes;

/// The limits that are passed on. That on processes is not, since the sandbox has its own.
const RESOURCES: [Resource; 7] =
    [Resource::Nofile, Resource::Stack, Resource::Core, Resource::Fsize, Resource::Cpu, Resource::Data, Resource::As];

pub fn of_this_process() -> ProcessAttributes {
    ProcessAttributes {
        umask: umask(),
        niceness: process::getpriority_process(None).unwrap_or(0),
        limits: RESOURCES.into_iter().map(|resource| process::getrlimit(resource).current).collect(),
    }
}

/// Gives this process `attributes`, as far as the sandbox's own limits allow. It does not allocate.
pub fn adopt(attributes: &ProcessAttributes) {
    if let Some(mask) = attributes.umask {
        process::umask(Mode::from_bits_truncate(mask as _));
    }
    if attributes.niceness > 0 {
        let _ = process::setpriority_process(None, attributes.niceness);
    }
    for (resource, wanted) in RESOURCES.into_iter().zip(&attributes.limits) {
        let maximum = process::getrlimit(resource).maximum;
        let _ = process::setrlimit(resource, Rlimit { current: wanted.iter().copied().chain(maximum).min(), maximum });
    }
}

/// Read from `/proc`, since the system call would also set the mask, and so disturb other threads.
#[cfg(target_os = "linux")]
fn umask() -> Option<u32> {
    let mut start = [0; 256];
    let length = std::io::Read::read(&mut std::fs::File::open("/proc/self/status").ok()?, &mut start).ok()?;
    let text = String::from_utf8_lossy(&start[..length]);
    u32::from_str_radix(text.lines().find_map(|line| line.strip_prefix("Umask:"))?.trim(), 8).ok()
}

#[cfg(not(target_os = "linux"))]
fn umask() -> Option<u32> {
    // For that moment, a file that another thread makes is private.
    let mask = process::umask(Mode::RWXG | Mode::RWXO);
    process::umask(mask);
    Some(mask.bits().into())
}
