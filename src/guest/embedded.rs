//! The programs that `build.rs` compiled, for the host to carry and install.

/// A compiled program. Its bytes are empty if this build could not make it.
pub struct Program {
    pub bytes: &'static [u8],
    /// Changes whenever the bytes do.
    pub hash: &'static str,
}

/// The guest for this machine.
pub static NATIVE: Program =
    Program { bytes: include_bytes!(env!("GUEST_NATIVE_FILE")), hash: env!("GUEST_NATIVE_HASH") };

/// The guest for Linux containers, on a machine that is not Linux.
pub static LINUX: Program = Program { bytes: include_bytes!(env!("GUEST_LINUX_FILE")), hash: env!("GUEST_LINUX_HASH") };

/// The small program that receives the guest in a pod.
pub static LOADER: Program =
    Program { bytes: include_bytes!(env!("GUEST_LOADER_FILE")), hash: env!("GUEST_LOADER_HASH") };
