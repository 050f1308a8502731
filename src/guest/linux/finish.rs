//! What the built-in provider does and bubblewrap has no option for, done from inside its sandbox.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use rustix::fs::StatVfsMountFlags;
use rustix::mount::{self, MountFlags};

use super::filesystem::{DEVICES, KERNEL_CONTROLS};
use super::launch::open_low_ports;
use crate::Step;
use crate::protocol::launch::{OPEN_LOW_PORTS, SEAL};

pub(crate) fn finish(steps: &[OsString]) -> io::Result<()> {
    steps.iter().try_for_each(|step| match step.to_str() {
        Some(OPEN_LOW_PORTS) => {
            open_low_ports();
            Ok(())
        }
        Some(SEAL) => (KERNEL_CONTROLS.iter().chain(&DEVICES).map(Path::new).filter(|path| path.exists()))
            .try_for_each(|path| seal(path).step(format_args!("make {} read-only", path.display()))),
        _ => Err(io::ErrorKind::InvalidInput.into()),
    })
}

/// Unlike bubblewrap's `--remount-ro`, this leaves a device usable.
fn seal(path: &Path) -> rustix::io::Result<()> {
    let mut flags = MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NOEXEC;
    flags.set(MountFlags::NODEV, rustix::fs::statvfs(path)?.f_flag.contains(StatVfsMountFlags::NODEV));
    mount::mount_bind_recursive(path, path)?;
    mount::mount_remount(path, flags, "")
}
