//! Causes of a failure that lie in the sandbox, but in no path and no host.

use cofferdam_base::notice::{Goal, Notice};
use cofferdam_base::remedy::{Key, Remedy};
use cofferdam_policy::boundary::{Boundary, Tools};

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

/// `error_tail` is the end of the command's error output.
pub(super) fn hint(exit_code: u8, error_tail: &str, boundary: &Boundary) -> Option<Notice> {
    if !boundary.abilities.confines() {
        return None;
    }
    let mentions = |signs: &[&str]| signs.iter().any(|sign| error_tail.contains(sign));
    let hint = |finding: &str, remedy: Remedy| Some(Notice::hint(finding).with_remedy(Goal::Unstated, remedy));
    let has_filter = boundary.abilities.own_loopback;
    if has_filter && (exit_code == BAD_SYSTEM_CALL || mentions(&["Bad system call"])) {
        let remedy = Remedy::words("use a 64-bit build, or run it outside");
        return hint("the sandbox ends a 32-bit program at its first system call", remedy);
    }
    if has_filter && mentions(&NAMESPACES) {
        let remedy = Remedy::words("turn the program's off, as with Chromium's --no-sandbox, or run it outside");
        return hint("commands cannot make namespaces, and so no sandbox or container of their own", remedy);
    }
    if mentions(&SYSTEM_PACKAGES) && boundary.abilities.tools == Tools::Host {
        let remedy = Remedy::words("install the package outside the sandbox");
        return hint("the system's folders are the host's, and read-only", remedy);
    }
    if mentions(&SYSTEM_PACKAGES) && !boundary.identity.administrator {
        let remedy = Remedy::words("add the package to .cofferdam/sandbox.Dockerfile, or use ")
            .then(Remedy::set(Key::User, "root"))
            .then(Remedy::words(" with a network"));
        return hint("the image is read-only", remedy);
    }
    if mentions(&SIGNING) {
        let remedy = Remedy::words("use --no-gpg-sign, and sign the commit outside");
        return hint("your signing key is outside the sandbox", remedy);
    }
    None
}
