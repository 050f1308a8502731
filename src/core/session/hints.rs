//! Causes of a failure that lie in the sandbox, but in no path and no other machine.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};

use cofferdam_base::notice::{Goal, Notice};
use cofferdam_base::remedy::{Key, Remedy};
use cofferdam_policy::boundary::{Boundary, Tools};

use crate::sandbox::SessionResources;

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

const ENGINE: [&str; 5] =
    ["docker.sock", "podman.sock", "connect to the Docker daemon", "docker: command not found", "docker: not found"];
/// In lower case.
const REFUSED: [&str; 5] =
    ["connection refused", "econnrefused", "failed to connect", "can't connect", "connection_refused"];
const MAX_PORTS_TRIED: usize = 16;

/// A command that may have failed.
pub(super) struct Failure<'a> {
    pub(super) exit_code: u8,
    pub(super) line: &'a str,
    /// The end of its error output.
    pub(super) error_tail: &'a str,
}

pub(super) fn hint(failure: &Failure<'_>, boundary: &Boundary, resources: &SessionResources) -> Option<Notice> {
    let Failure { exit_code, error_tail, .. } = *failure;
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
    if mentions(&ENGINE) {
        let remedy = Remedy::words("run it outside, or alone on its line with ")
            .then(Remedy::set(Key::HostCommands, "docker compose"));
        return hint("commands cannot reach a container engine, which would give them this machine", remedy);
    }
    let port = closed_host_port(failure, boundary, resources)?;
    let remedy = match &resources.info.name {
        _ if boundary.is_for_agent => format!("ask the user to run `cofferdam allow --host-port {port}`"),
        Some(_) => format!("to reach it: `cofferdam allow --host-port {port}`"),
        None => format!("to reach it: --allow-host-port {port}"),
    };
    hint(
        &format!("the server on port {port} is outside the sandbox, which has its own localhost"),
        Remedy::words(remedy),
    )
}

/// A port that the command names, where a connection was refused, and on which the host listens out of its reach.
fn closed_host_port(failure: &Failure<'_>, boundary: &Boundary, resources: &SessionResources) -> Option<u16> {
    let errors = failure.error_tail.to_ascii_lowercase();
    let complaints: Vec<_> = errors.lines().filter(|line| REFUSED.iter().any(|sign| line.contains(sign))).collect();
    if complaints.is_empty() || !boundary.has_own_loopback() {
        return None;
    }
    let ports = &resources.ports.host;
    let is_in_reach = |port: u16| {
        let is_allowed = boundary.connections.host_ports.iter().any(|allowed| allowed.value.get() == port);
        is_allowed || ports.opened().contains(&port) || ports.is_published(port)
    };
    let named = complaints.into_iter().rev().chain([failure.line]).flat_map(ports_in);
    named.take(MAX_PORTS_TRIED).find(|&port| !is_in_reach(port) && is_taken_on_host(port))
}

/// Not the numbers of an address or a version.
fn ports_in(text: &str) -> impl Iterator<Item = u16> {
    let numbers = text.split(|character: char| !character.is_ascii_alphanumeric() && character != '.');
    numbers.filter_map(|word| word.trim_end_matches('.').parse().ok()).filter(|&port| port >= 1024)
}

/// Whether something listens on this port of the host's loopback. That server is sent nothing.
pub fn is_taken_on_host(port: u16) -> bool {
    let is_taken =
        |address: IpAddr| TcpListener::bind((address, port)).is_err_and(|it| it.kind() == ErrorKind::AddrInUse);
    is_taken(Ipv4Addr::LOCALHOST.into()) || is_taken(Ipv6Addr::LOCALHOST.into())
}
