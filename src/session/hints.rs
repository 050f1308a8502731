//! Causes of a failure that lie in the sandbox, but in no path and no host.

use crate::boundary::{Boundary, Tools};

/// 128 and `SIGSYS`.
const BAD_SYSTEM_CALL: u8 = 159;
const NAMESPACES: [&str; 7] = [
    "No usable sandbox",
    "Failed to move to new namespace",
    "unshare failed: Operation not permitted",
    "No permissions to create",
    "Creating new namespace failed",
    "cannot clone: Operation not permitted",
    "without --no-sandbox is not supported",
];
const SYSTEM_PACKAGES: [&str; 7] = [
    "/var/lib/dpkg/lock",
    "/var/lib/apt/lists",
    "Unable to lock database",
    "run with superuser privileges",
    "requires superuser privilege",
    "The \"no new privileges\" flag is set",
    "E: Unable to locate package",
];
const SIGNING: [&str; 3] = ["gpg failed to sign the data", "Couldn't load public key", "cannot run gpg"];

/// `complaints` is the end of the command's error output.
pub(super) fn hint(exit_code: u8, complaints: &str, boundary: &Boundary) -> Option<&'static str> {
    let says = |signs: &[&str]| signs.iter().any(|sign| complaints.contains(sign));
    let has_filter = boundary.abilities.own_loopback;
    Some(if !boundary.abilities.confines() {
        return None;
    } else if has_filter && (exit_code == BAD_SYSTEM_CALL || says(&["Bad system call"])) {
        "the sandbox ends a 32-bit program at its first system call: use a 64-bit build, or run it outside"
    } else if has_filter && says(&NAMESPACES) {
        "commands cannot make namespaces, and so no sandbox or container of their own: turn the program's off, \
         as with Chromium's --no-sandbox, or run it outside"
    } else if says(&SYSTEM_PACKAGES) && boundary.abilities.tools == Tools::Host {
        "the system's folders are the host's, and read-only: install the package outside the sandbox"
    } else if says(&SYSTEM_PACKAGES) && !boundary.identity.administrator {
        "the image is read-only: add the package to .cofferdam/sandbox.Dockerfile, or use --user root with a network"
    } else if says(&SIGNING) {
        "your signing key is outside the sandbox: use --no-gpg-sign, and sign the commit outside"
    } else {
        return None;
    })
}
