//! Finding an engine's API the way its own command line does. bollard reads only `DOCKER_HOST`.

use std::fmt::{self, Display};
use std::io;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::files;
use cofferdam_os::names::SYSTEM;
use cofferdam_policy::settings::{Host, ProviderKind};
use serde_json::Value;
use sha2::{Digest, Sha256};

const MAX_FILE: u64 = 16 << 20;

#[derive(Clone, Debug, PartialEq)]
pub enum Endpoint {
    Socket(PathBuf),
    /// `HOST:PORT`, without TLS.
    Tcp(String),
    Remote(Remote),
}

/// An engine that is taken not to see this machine's files.
#[derive(Clone, Debug, PartialEq)]
pub enum Remote {
    Ssh(SshLogin),
    /// `HOST:PORT`, and the folder of `ca.pem`, `cert.pem` and `key.pem`.
    Tls {
        address: String,
        certificates: PathBuf,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct SshLogin {
    /// `[USER@]HOST`
    pub(super) destination: String,
    pub(super) port: Option<u16>,
    pub(super) socket: Option<String>,
}

impl SshLogin {
    /// Parses what follows `ssh://`.
    fn parse(text: &str) -> Option<Self> {
        let (authority, socket) = text.split_at(text.find('/').unwrap_or(text.len()));
        let (destination, port) = match authority.rsplit_once(':') {
            Some((destination, port)) if !authority.ends_with(']') => (destination, Some(port.parse().ok()?)),
            _ => (authority, None),
        };
        let destination = destination.replace(['[', ']'], "");
        // ssh may put the destination into a shell's line, for a ProxyCommand.
        let is_plain = destination.chars().all(|c| c.is_ascii_alphanumeric() || "._-@:".contains(c));
        let has_password = destination.rsplit_once('@').is_some_and(|(user, _)| user.contains(':'));
        if !is_plain || has_password || destination.is_empty() || destination.starts_with('-') {
            return None;
        }
        let socket = if socket.len() > 1 { Some(socket.to_owned()) } else { None };
        Some(Self { destination, port, socket })
    }
}

impl Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Socket(path) if cfg!(windows) => write!(f, "npipe://{}", path.display()),
            Self::Socket(path) => write!(f, "unix://{}", path.display()),
            Self::Tcp(address) | Self::Remote(Remote::Tls { address, .. }) => write!(f, "tcp://{address}"),
            Self::Remote(Remote::Ssh(SshLogin { destination, port, .. })) => {
                write!(f, "ssh://{destination}{}", port.map(|port| format!(":{port}")).unwrap_or_default())
            }
        }
    }
}

impl Endpoint {
    /// `source` is the variable or context that gave the address.
    pub fn parse(address: &str, source: &str) -> Result<Self> {
        match address.split_once("://") {
            Some(("unix", path)) => Ok(Self::Socket(path.into())),
            Some(("npipe", path)) if cfg!(windows) => Ok(Self::Socket(SYSTEM.plain(path.as_ref()))),
            Some(("tcp" | "http", address)) => Ok(Self::Tcp(address.to_owned())),
            Some(("ssh", rest)) => {
                SshLogin::parse(rest).map(|login| Self::Remote(Remote::Ssh(login))).ok_or_else(|| {
                    // The message leaves out the address, which may hold a password.
                    Error::unavailable(format_args!("{source} is no address for ssh"), "write ssh://[USER@]HOST[:PORT]")
                })
            }
            _ => Err(Error::unavailable(
                format_args!("{source} is {address:?}, which is not an engine's address"),
                "write unix:///path/to/socket, tcp://HOST:PORT or ssh://USER@HOST",
            )),
        }
    }

    /// The endpoint that the user has named, if any. No other is tried in its place.
    pub(super) fn configured(kind: ProviderKind, host: &Host) -> Result<Option<Self>> {
        let variable = if kind == ProviderKind::Podman { "CONTAINER_HOST" } else { "DOCKER_HOST" };
        let endpoint = match host.text(variable) {
            Some(address) => Some(Self::parse(&address, variable)?),
            None if kind == ProviderKind::Docker => docker_context(host)?,
            None => None,
        };
        match endpoint {
            Some(Self::Remote(_)) if kind == ProviderKind::Podman => Err(Error::unenforceable(
                format_args!("{variable} names a remote Podman, and only Docker can be used from afar"),
                "use a Podman on this machine, or --provider docker",
            )),
            Some(Self::Tcp(address)) if host.variable("DOCKER_TLS_VERIFY").is_some() => {
                let named = host.variable("DOCKER_CERT_PATH").and_then(|path| std::path::absolute(path).ok());
                let folder = named.or_else(|| host.path_or_home("DOCKER_CONFIG", ".docker"));
                Ok(Some(Self::with_tls(&address, folder.unwrap_or_default())))
            }
            Some(Self::Tcp(_)) if host.variable("DOCKER_TLS").is_some() => Err(unverified("DOCKER_TLS")),
            endpoint => Ok(endpoint),
        }
    }

    fn with_tls(address: &str, certificates: PathBuf) -> Self {
        let address = address.trim_end_matches('/');
        let port = if address.contains(':') && !address.ends_with(']') { "" } else { ":2376" };
        Self::Remote(Remote::Tls { address: format!("{address}{port}"), certificates })
    }
}

fn unverified(source: &str) -> Error {
    Error::unenforceable(
        format_args!("{source} asks for TLS without verifying the engine, to which the project would be sent"),
        "give Docker the engine's authority, and set DOCKER_TLS_VERIFY=1",
    )
}

/// Where this engine's socket usually is, in the order to try.
pub(super) fn usual_sockets(kind: ProviderKind, host: &Host) -> Vec<PathBuf> {
    let runtime = host.path("XDG_RUNTIME_DIR").unwrap_or_else(|| format!("/run/user/{}", host.uid).into());
    let in_home = |path: &str| host.home().map(|home| home.join(path));
    let in_macos_tmp =
        |path: &str| if cfg!(target_os = "macos") { host.path("TMPDIR").map(|tmp| tmp.join(path)) } else { None };
    let sockets = match kind {
        ProviderKind::Podman if cfg!(windows) => vec![Some(r"\\.\pipe\podman-machine-default".into())],
        _ if cfg!(windows) => vec![Some(r"\\.\pipe\docker_engine".into())],
        ProviderKind::Podman => vec![
            Some(if host.uid == 0 { "/run/podman/podman.sock".into() } else { runtime.join("podman/podman.sock") }),
            in_macos_tmp("podman/podman-machine-default-api.sock"),
            in_home(".local/share/containers/podman/machine/podman.sock"),
        ],
        _ => vec![
            Some("/var/run/docker.sock".into()),
            Some(runtime.join("docker.sock")),
            in_home(".docker/run/docker.sock"),
            in_home(".docker/desktop/docker.sock"),
            in_home(".colima/default/docker.sock"),
            in_home(".orbstack/run/docker.sock"),
        ],
    };
    sockets.into_iter().flatten().collect()
}

fn docker_context(host: &Host) -> Result<Option<Endpoint>> {
    let Some(folder) = host.path_or_home("DOCKER_CONFIG", ".docker") else { return Ok(None) };
    let name = match host.text("DOCKER_CONTEXT") {
        Some(name) => name,
        None => match read_json(&folder.join("config.json"))?["currentContext"].as_str() {
            Some(name) => name.to_owned(),
            None => return Ok(None),
        },
    };
    if name.is_empty() || name == "default" {
        return Ok(None);
    }
    let context = find_context(&folder.join("contexts/meta"), &name)?;
    let source = format!("the Docker context {name:?}");
    let id: String = Sha256::digest(&name).iter().map(|byte| format!("{byte:02x}")).collect();
    let engine = &context["Endpoints"]["docker"];
    let certificates = folder.join("contexts/tls").join(id).join("docker");
    match engine["Host"].as_str() {
        Some(address) => match Endpoint::parse(address, &source)? {
            Endpoint::Tcp(_) if engine["SkipTLSVerify"] == true => Err(unverified(&source)),
            Endpoint::Tcp(address) if certificates.try_exists().on("look at", &certificates)? => {
                Ok(Some(Endpoint::with_tls(&address, certificates)))
            }
            endpoint => Ok(Some(endpoint)),
        },
        None => Err(Error::unavailable(
            format_args!("the Docker context {name:?} does not exist in {}", folder.display()),
            "choose one that `docker context ls` shows",
        )),
    }
}

/// The context called `name`, or null. A damaged context is an error only if it may be the wanted one.
fn find_context(contexts: &Path, name: &str) -> Result<Value> {
    let entries = match std::fs::read_dir(contexts) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Value::Null),
        entries => entries.on("list", contexts)?,
    };
    let mut otherwise = Ok(Value::Null);
    for entry in entries {
        match read_json(&entry.on("list", contexts)?.path().join("meta.json")) {
            Ok(context) if context["Name"] == *name => return Ok(context),
            Ok(_) => {}
            Err(error) => otherwise = Err(error),
        }
    }
    otherwise
}

/// Null where the file is missing or empty. An unreadable file is an error: it may name another engine than the
/// usual one.
fn read_json(path: &Path) -> Result<Value> {
    let parse = |text: String| if text.trim().is_empty() { Ok(Value::Null) } else { Ok(serde_json::from_str(&text)?) };
    match files::read_limited(path, MAX_FILE).and_then(|bytes| files::decode_text(&bytes)).and_then(parse) {
        Ok(value) => Ok(value),
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(Value::Null),
        Err(error) => Err(Error::unavailable(
            format_args!("cannot tell which Docker engine is meant: cannot read {}", path.display()),
            "fix that file, or name the engine with DOCKER_HOST",
        )
        .because(&error)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn configured(variables: &[(&str, &str)]) -> Result<Option<Endpoint>> {
        let variables = variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
        Endpoint::configured(ProviderKind::Docker, &Host { variables, uid: 1, gid: 1, ..Host::current() })
    }

    #[test]
    fn docker_host_beats_the_current_context() {
        let folder = tempfile::tempdir().unwrap();
        let meta = folder.path().join("contexts/meta/0a");
        std::fs::create_dir_all(&meta).unwrap();
        std::fs::write(meta.join("meta.json"), r#"{"Name":"vm","Endpoints":{"docker":{"Host":"unix:///vm"}}}"#)
            .unwrap();
        std::fs::write(folder.path().join("config.json"), r#"{"currentContext":"vm"}"#).unwrap();
        let config = ("DOCKER_CONFIG", folder.path().to_str().unwrap());

        assert_eq!(configured(&[config]), Ok(Some(Endpoint::Socket("/vm".into()))));
        assert_eq!(configured(&[config, ("DOCKER_HOST", "unix:///s")]), Ok(Some(Endpoint::Socket("/s".into()))));
        assert_eq!(configured(&[config, ("DOCKER_CONTEXT", "default")]), Ok(None));
        assert!(configured(&[config, ("DOCKER_CONTEXT", "gone")]).unwrap_err().to_string().contains("gone"));
    }

    #[test]
    fn a_damaged_config_does_not_mean_the_usual_engine() {
        let folder = tempfile::tempdir().unwrap();
        let config = ("DOCKER_CONFIG", folder.path().to_str().unwrap());
        assert_eq!(configured(&[config]), Ok(None));
        std::fs::write(folder.path().join("config.json"), "").unwrap();
        assert_eq!(configured(&[config]), Ok(None));
        std::fs::write(folder.path().join("config.json"), r#"{"currentContext":"vm","#).unwrap();
        assert!(configured(&[config]).unwrap_err().to_string().contains("config.json"));
    }

    #[test]
    fn ssh_and_tls_lead_to_another_machine() {
        let login = |text| SshLogin::parse(text).map(|it| (it.destination, it.port, it.socket));
        assert_eq!(login("me@far:2222/run/d.sock"), Some(("me@far".into(), Some(2222), Some("/run/d.sock".into()))));
        assert_eq!(login("[::1]/"), Some(("::1".into(), None, None)));
        for bad in ["", "-oProxyCommand=x", "a;b", "me:secret@far:22", "far:port"] {
            assert_eq!(login(bad), None, "{bad}");
        }
        let tls = configured(&[("DOCKER_HOST", "tcp://far"), ("DOCKER_TLS_VERIFY", "1"), ("DOCKER_CERT_PATH", "/c")]);
        assert_eq!(
            tls,
            Ok(Some(Endpoint::Remote(Remote::Tls { address: "far:2376".into(), certificates: "/c".into() })))
        );
        let unverified = configured(&[("DOCKER_HOST", "tcp://far"), ("DOCKER_TLS", "1")]);
        assert!(unverified.unwrap_err().to_string().contains("without verifying"));
    }
}
