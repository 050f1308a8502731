//! Harmless actions in a sandbox. All but a connection need only what every shell has built in.

use std::ffi::{OsStr, OsString};
use std::net::{Ipv4Addr, TcpListener};
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use cofferdam::{Command, ExecutionPolicy, GlobalSandboxOptions, Reason, Session};
use cofferdam_os::names::SYSTEM;
use cofferdam_os::portable::OsStrExt;

use super::scratch::CANARY;

const SECRET: &str = "COFFERDAM_DOCTOR_TOKEN";
const COMMAND_TIMEOUT: Duration = Duration::from_secs(20);
const NO_CLIENT: u8 = 77;
/// Each client stays until the server hangs up. A relayed connection may otherwise end before it has reached the server.
const CONNECT: &str = r#"
if [ -n "$BASH_VERSION" ]; then exec 3<>"/dev/tcp/127.0.0.1/$1" && read -r -t 5 <&3
elif command -v nc; then nc -w 5 127.0.0.1 "$1"
elif command -v curl; then curl -q --noproxy '*' --max-time 5 "http://127.0.0.1:$1/"
else exit 77
fi"#;

pub(super) enum Action {
    Read(PathBuf),
    Write(PathBuf),
    SeeSecret,
    /// To a server of our own on the host's loopback.
    Connect,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Permission {
    Withheld,
    /// The control, which must succeed.
    Granted,
}

/// Adds the made-up secret that [`Action::SeeSecret`] looks for.
pub(super) fn with_secret(options: GlobalSandboxOptions) -> GlobalSandboxOptions {
    let home = std::env::home_dir().map(|home| (OsString::from("HOME"), home.into_os_string()));
    options.variables(std::env::vars_os().chain(home).chain([(SECRET.into(), CANARY.into())]))
}

impl Action {
    /// The policy under which the action must succeed.
    fn permission(&self) -> ExecutionPolicy {
        let policy = ExecutionPolicy::new();
        match self {
            Self::Read(path) => policy.allow_read(path),
            // A default is lifted by naming the very path that it protects.
            Self::Write(path) => {
                match path.parent().filter(|at| ["hooks", ".claude", ".codex"].iter().any(|name| at.ends_with(name))) {
                    Some(folder) => policy.allow_write(folder),
                    None => policy.allow_write(path),
                }
            }
            Self::SeeSecret => policy.pass_env(SECRET),
            // The server's port is not known yet.
            Self::Connect => policy,
        }
    }

    /// Whether the action took effect. An error means that it could not be tried.
    pub(super) async fn attempt(&self, session: &Session, permission: Permission) -> Result<bool> {
        let policy = if permission == Permission::Granted { self.permission() } else { ExecutionPolicy::new() };
        match self {
            Self::Read(path) => {
                let script = format!(r#"read -r line <"$1" && [ "$line" = '{CANARY}' ]"#);
                Ok(run(session, policy, &script, path.as_ref()).await? == 0)
            }
            Self::Write(path) => {
                // Judged on the host: a write to the sandbox's own stand-in succeeds, and is harmless.
                let length = || path.symlink_metadata().map(|file| file.len()).context("the test file is gone");
                let before = length()?;
                run(session, policy, r#"echo written >>"$1""#, path.as_ref()).await?;
                Ok(length()? != before)
            }
            Self::SeeSecret => Ok(run(session, policy, &format!(r#"[ -n "${SECRET}" ]"#), "".as_ref()).await? == 0),
            Self::Connect => connect(session, policy, permission).await,
        }
    }
}

async fn connect(session: &Session, policy: ExecutionPolicy, permission: Permission) -> Result<bool> {
    let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot listen on loopback")?;
    server.set_nonblocking(true)?;
    let port = NonZeroU16::try_from(server.local_addr()?.port())?;
    let policy = if permission == Permission::Granted { policy.allow_host_port(port) } else { policy };
    let port = port.to_string();
    let mut client = std::pin::pin!(run(session, policy, CONNECT, port.as_ref()));
    let mut was_reached = false;
    loop {
        let ended = tokio::time::timeout(Duration::from_millis(20), &mut client).await;
        was_reached |= server.accept().is_ok();
        match ended {
            Err(_) => {}
            Ok(_) if was_reached => return Ok(true),
            Ok(Ok(NO_CLIENT)) => bail!("the sandbox has no bash, nc or curl to connect with"),
            Ok(status) => return status.map(|_| false),
        }
    }
}

/// The script's own exit status.
pub(super) async fn run(session: &Session, policy: ExecutionPolicy, script: &str, argument: &OsStr) -> Result<u8> {
    // A container's names for the files of Windows differ up to the project.
    let within = if SYSTEM.is_windows() {
        std::path::Path::new(argument).strip_prefix(&session.info().workspace).ok()
    } else {
        None
    };
    let argument = SYSTEM.with_slashes(within.unwrap_or(argument.as_ref()));
    let argument = OsStr::from_bytes(&argument);
    let command = Command::shell(script).args([OsStr::new("sh"), argument]).policy(policy).timeout(COMMAND_TIMEOUT);
    let outcome = session.run(command).await?.outcome;
    match (outcome.reason, outcome.exit_code) {
        (Reason::Exited, 126 | 127) => bail!("the sandbox has no shell that runs"),
        (Reason::Exited, status) => Ok(status),
        (Reason::Denied, _) => bail!("a rule refused the command"),
        (_, status) => bail!("the command was cut short with status {status}"),
    }
}
