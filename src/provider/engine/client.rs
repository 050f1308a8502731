//! Finding an engine, and speaking to its API.

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::time::Duration;

use bollard::Docker;

use tokio::sync::Mutex;

use super::endpoint::{self, Endpoint};
use super::service::Service;
use crate::boundary::RootPowers;
use crate::error::{Causes, Error, Result};
use crate::os::identity::Ids;
use crate::os::socket::{self, SocketName};
use crate::provider::kernel_setting;
use crate::settings::{Host, ProviderKind};
use crate::state::State;

/// For the headers of an answer. Streams have no limit.
const REQUEST_SECONDS: u64 = 300;
const PING_PATIENCE: Duration = Duration::from_secs(20);

/// Whose API it really is: `DOCKER_HOST` may well lead to Podman.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Flavor {
    Docker,
    Podman,
}

/// Where to look for an engine, and from where.
#[derive(Clone, Copy)]
pub(crate) struct Search<'a> {
    pub(crate) kind: ProviderKind,
    pub(crate) host: &'a Host,
    pub(crate) state: &'a State,
    pub(crate) workspace: Option<&'a Path>,
    /// A folder of the caller's own, for the socket of a service that has to be started.
    pub(crate) scratch: &'a Path,
}

pub(crate) struct Engine {
    pub(crate) kind: ProviderKind,
    pub(crate) flavor: Flavor,
    pub(crate) api: Docker,
    /// None for a service that we started, which no later process will find.
    pub(crate) endpoint: Option<Endpoint>,
    pub(super) root: RootPowers,
    pub(in crate::provider) is_in_a_virtual_machine: bool,
    service: Mutex<Option<Service>>,
    _socket: Option<SocketName>,
}

impl Engine {
    pub(crate) async fn find(search: Search<'_>) -> Result<Self> {
        let Search { kind, host, .. } = search;
        if let Some(endpoint) = Endpoint::configured(kind, host)? {
            return Self::connect(kind, endpoint).await;
        }
        let mut failure = None;
        for socket in endpoint::usual_sockets(kind, host) {
            match socket::probe(&socket) {
                Ok(()) => return Self::connect(kind, Endpoint::Socket(socket)).await,
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => drop(failure.get_or_insert(unreachable(kind, &Endpoint::Socket(socket), &error))),
            }
        }
        let startable = kind == ProviderKind::Podman && cfg!(target_os = "linux");
        if let Some(podman) = host.program("podman", search.workspace).filter(|_| startable) {
            let service = Service::start(&podman, host, search.state, search.scratch).await?;
            let engine = Self::connect(kind, Endpoint::Socket(service.socket().into())).await?;
            return Ok(Self { endpoint: None, service: Mutex::new(Some(service)), ..engine });
        }
        Err(failure.unwrap_or_else(|| {
            let remedy = format!("install and start {kind}, or use --provider os, which needs no engine");
            Error::unavailable(format_args!("{kind} was not found: none of its usual sockets exists"), remedy)
        }))
    }

    pub(crate) async fn connect(kind: ProviderKind, endpoint: Endpoint) -> Result<Self> {
        let fail = |error: &io::Error| unreachable(kind, &endpoint, error);
        let version = bollard::API_DEFAULT_VERSION;
        let (api, socket) = match &endpoint {
            Endpoint::Socket(path) => {
                let name = socket::probe(path).and_then(|()| SocketName::new(path)).map_err(|error| fail(&error))?;
                (Docker::connect_with_unix(&name.path.to_string_lossy(), REQUEST_SECONDS, version), Some(name))
            }
            Endpoint::Tcp(address) => (Docker::connect_with_http(address, REQUEST_SECONDS, version), None),
        };
        let silent = |error: bollard::errors::Error| fail(&io::Error::other(Causes(&error).to_string()));
        let api = api.map_err(silent)?;
        let prompt = api.clone().with_timeout(PING_PATIENCE);
        prompt.ping().await.map_err(silent)?;

        // Podman takes hundreds of milliseconds to answer `version` or `info`, so ask neither.
        let is_podman = redirected(&prompt, "/libpod/_ping", None).ping().await.is_ok();
        let flavor = if is_podman { Flavor::Podman } else { Flavor::Docker };
        let owner = socket.as_ref().and_then(|socket| socket.path.metadata().ok()).map(|found| Ids::owning(&found).uid);
        let (rootless, is_in_a_virtual_machine) = match owner.filter(|_| is_podman && cfg!(target_os = "linux")) {
            Some(owner) => (owner != 0, false),
            None => {
                let info = api.info().await.map_err(silent)?;
                let is_desktop = info.operating_system.is_some_and(|system| system.contains("Docker Desktop"));
                let rootless = info.security_options.iter().flatten().any(|option| option.contains("rootless"));
                (rootless, is_desktop || !cfg!(target_os = "linux"))
            }
        };
        let root = match flavor {
            _ if !rootless => RootPowers::Real,
            Flavor::Podman => RootPowers::Mapped,
            Flavor::Docker => RootPowers::IsTheCaller,
        };
        let (endpoint, service) = (Some(endpoint), Mutex::new(None));
        Ok(Self { kind, flavor, api, endpoint, root, is_in_a_virtual_machine, service, _socket: socket })
    }

    /// Ends the service, if we started one.
    pub(crate) async fn close(&self) {
        if let Some(service) = self.service.lock().await.take() {
            service.stop().await;
        }
    }

    /// The error for a request that the engine refused or did not answer.
    pub(crate) fn failure(&self, action: impl Display, error: &bollard::errors::Error) -> Error {
        let cause = cause_of(error);
        Error::unavailable(format_args!("{} could not {action}: {cause}", self.kind), start_remedy(&cause))
    }

    pub(in crate::provider) fn cannot_see(&self, what: impl Display) -> Error {
        Error::unenforceable(
            format_args!("{} cannot see this machine's files, so the project cannot be mounted: {what}", self.kind),
            "use an engine on this machine (with Docker Desktop, share the project and the home folder), or --provider os",
        )
    }
}

/// A client whose requests go to a path of Podman's own API, which bollard does not know.
pub(super) fn redirected(api: &Docker, path: &'static str, body: Option<bytes::Bytes>) -> Docker {
    api.clone().with_request_modifier(move |mut request| {
        let mut parts = request.uri().clone().into_parts();
        parts.path_and_query = path.parse().ok();
        if let Ok(uri) = parts.try_into() {
            *request.uri_mut() = uri;
        }
        if let Some(body) = &body {
            *request.body_mut() = bollard::body_full(body.clone());
        }
        request
    })
}

fn unreachable(kind: ProviderKind, endpoint: &Endpoint, error: &io::Error) -> Error {
    let remedy = if error.kind() == io::ErrorKind::PermissionDenied {
        format!("join the group that owns the socket and log in again, use rootless {kind}, or use --provider os")
    } else {
        format!("start {kind} or correct its address, or use --provider os, which needs no engine")
    };
    Error::unavailable(format_args!("cannot reach {kind} at {endpoint}: {error}"), remedy)
}

pub(crate) fn cause_of(error: &bollard::errors::Error) -> String {
    match error {
        bollard::errors::Error::DockerResponseServerError { message, .. } => message.trim().to_owned(),
        bollard::errors::Error::DockerStreamError { error } => error.trim().to_owned(),
        other => Causes(other).to_string(),
    }
}

pub(crate) fn status_of(error: &bollard::errors::Error) -> Option<u16> {
    match error {
        bollard::errors::Error::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

pub(in crate::provider) fn start_remedy(cause: &str) -> &'static str {
    remedy_for(cause, kernel_setting("/sys/fs/selinux/enforce").as_deref())
}

fn remedy_for(cause: &str, selinux: Option<&str>) -> &'static str {
    let cause = cause.to_lowercase();
    if cause.contains("permission denied") && selinux == Some("1") {
        "SELinux keeps containers from your files, and Cofferdam will not relabel them: \
         set SANDBOX_FLAGS='--security-opt label=disable', or use --provider os"
    } else if cause.contains("exec format error") {
        "the engine runs on another kind of processor than this program: use --provider os"
    } else if cause.contains("no space left") {
        "free some space on the engine's disk"
    } else {
        "check that the engine can run a container by itself, or use --provider os"
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn selinux_is_named_only_where_it_is_enforced() {
        let cause = "exec /.cofferdam/guest: Permission denied";
        assert!(super::remedy_for(cause, Some("1")).contains("SELinux"));
        assert!(!super::remedy_for(cause, None).contains("SELinux"));
    }
}
