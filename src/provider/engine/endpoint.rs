//! Finding an engine's API the way its own command line does. bollard reads only `DOCKER_HOST`.

use std::fmt::{self, Display};
use std::io;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::error::{Error, IoContext, Result};
use crate::files;
use crate::settings::{Host, ProviderKind};

const MAX_FILE: u64 = 16 << 20;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Endpoint {
    Socket(PathBuf),
    /// `HOST:PORT`, without TLS.
    Tcp(String),
}

impl Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Socket(path) => write!(f, "unix://{}", path.display()),
            Self::Tcp(address) => write!(f, "tcp://{address}"),
        }
    }
}

impl Endpoint {
    /// `source` is the variable or context that gave the address.
    pub(crate) fn parse(address: &str, source: &str) -> Result<Self> {
        match address.split_once("://") {
            Some(("unix", path)) => Ok(Self::Socket(path.into())),
            Some(("tcp" | "http", address)) => Ok(Self::Tcp(address.to_owned())),
            Some(("ssh", _)) => Err(Error::unenforceable(
                format_args!("{source} names the remote engine {address}, which cannot see the project's files"),
                "use an engine on this machine, or --provider os",
            )),
            _ => Err(Error::unavailable(
                format_args!("{source} is {address:?}, which is not an engine's address"),
                "write unix:///path/to/socket or tcp://HOST:PORT",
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
        if matches!(endpoint, Some(Self::Tcp(_))) && host.variable("DOCKER_TLS_VERIFY").is_some() {
            return Err(Error::unavailable(
                "DOCKER_TLS_VERIFY is set, and Cofferdam does not speak TLS to an engine",
                "point DOCKER_HOST at the engine's Unix socket",
            ));
        }
        Ok(endpoint)
    }
}

/// Where this engine's socket usually is, in the order to try.
pub(super) fn usual_sockets(kind: ProviderKind, host: &Host) -> Vec<PathBuf> {
    let runtime = host.path("XDG_RUNTIME_DIR").unwrap_or_else(|| format!("/run/user/{}", host.uid).into());
    let in_home = |path: &str| host.home().map(|home| home.join(path));
    let sockets = match kind {
        ProviderKind::Podman => vec![
            Some(if host.uid == 0 { "/run/podman/podman.sock".into() } else { runtime.join("podman/podman.sock") }),
            host.path("TMPDIR")
                .filter(|_| cfg!(target_os = "macos"))
                .map(|tmp| tmp.join("podman/podman-machine-default-api.sock")),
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
    match find_context(&folder.join("contexts/meta"), &name)?["Endpoints"]["docker"]["Host"].as_str() {
        Some(address) => Endpoint::parse(address, &format!("the Docker context {name:?}")).map(Some),
        None => Err(Error::unavailable(
            format_args!("the Docker context {name:?} does not exist in {}", folder.display()),
            "choose one that `docker context ls` shows",
        )),
    }
}

/// Null if there is none. A damaged one matters only if it may be the one that is wanted.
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

/// Null where the file is missing or empty. One that cannot be read may name another engine than the usual one.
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
    fn ssh_and_tls_are_refused_by_name() {
        assert!(configured(&[("DOCKER_HOST", "ssh://far")]).unwrap_err().to_string().contains("cannot see"));
        let tls = configured(&[("DOCKER_HOST", "tcp://far:2376"), ("DOCKER_TLS_VERIFY", "1")]);
        assert!(tls.unwrap_err().to_string().contains("TLS"));
    }
}
