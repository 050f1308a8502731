//! What this machine calls itself and its system.

pub fn name() -> Vec<u8> {
    rustix::system::uname().nodename().to_bytes().to_owned()
}

/// Of the kernel, such as `6.1.0-18-amd64`.
pub fn release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

/// Tells one build of the kernel from another.
pub fn version() -> Vec<u8> {
    rustix::system::uname().version().to_bytes().to_owned()
}
