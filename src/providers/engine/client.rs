//! Finding an engine, and speaking to its API.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bollard::Docker;
use bollard::models::SystemInfo;
use cofferdam_base::error::{Error, ErrorKind, Result};
use cofferdam_base::tasks::blocking;
use cofferdam_os::socket::{self, SocketName};
use cofferdam_policy::boundary::RootPowers;
use cofferdam_policy::settings::{Host, ProviderKind, RunFlags};
use tokio::sync::Mutex;

use super::bridge::Bridge;
use super::cause::Cause;
use super::endpoint::{self, Endpoint};
use super::search::Search;
use super::service::Service;

/// Applies to the headers of an answer. Streams have no limit.
const REQUEST_TIMEOUT_SECONDS: u64 = 300;
const PING_TIMEOUT: Duration = Duration::from_secs(20);

/// Whose API it really is: `DOCKER_HOST` may well lead to Podman.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Flavor {
    Docker,
    Podman,
}

pub struct Engine {
    pub kind: ProviderKind,
    pub(crate) flavor: Flavor,
    pub api: Docker,
    /// None for a service that we started, which no later process will find.
    pub endpoint: Option<Endpoint>,
    /// The engine's address, if it is on another machine.
    pub remote: Option<String>,
    pub root: RootPowers,
    /// Whether containers run on another kernel than ours: in a virtual machine, or on another machine.
    pub(crate) is_in_vm: bool,
    /// Where it keeps containers, unless that is under another kernel.
    pub(crate) storage_folder: Option<PathBuf>,
    service: Mutex<Option<Service>>,
    _socket: Option<SocketName>,
    _bridge: Option<Bridge>,
}

/// Which machine an endpoint leads to. The socket of a [`Bridge`] is here, but leads to another.
#[derive(Clone, Copy, PartialEq)]
enum Location {
    Local,
    Remote,
}

impl Engine {
    /// The id on the engine's machine of a container's first process. Zero if it has none.
    pub(super) async fn first_process(&self, container: &str) -> Result<u32> {
        let answer = redirected(&self.api, &format!("/containers/{container}/json"), None).ping().await;
        let answer = answer.map_err(|error| self.failure("describe a container", error))?;
        let description = serde_json::from_str::<serde_json::Value>(&answer).unwrap_or_default();
        Ok(description["State"]["Pid"].as_u64().unwrap_or(0) as u32)
    }

    /// The bytes in a container's own layer.
    pub(crate) async fn size_of_changes(&self, container: &str) -> Result<u64> {
        let answer = redirected(&self.api, &format!("/containers/{container}/json?size=true"), None).ping().await;
        let answer = answer.map_err(|error| self.failure("measure a container", error))?;
        let description = serde_json::from_str::<serde_json::Value>(&answer).unwrap_or_default();
        // Podman leaves out a size of zero.
        Ok(description["SizeRw"].as_u64().unwrap_or(0))
    }

    pub async fn find(search: Search<'_>) -> Result<Self> {
        let kind = search.kind;
        let host = search.host.clone();
        let workspace = search.workspace.map(Path::to_owned);
        match blocking("find the engine", move || locate(kind, &host, workspace.as_deref())).await? {
            Located::Running(ref endpoint @ Endpoint::Remote(ref remote)) => {
                let bridge = Bridge::open(remote, search).await?;
                Self::connect_through(bridge, kind, endpoint).await
            }
            Located::Running(endpoint) => Self::connect(kind, endpoint).await,
            Located::Startable(podman) => {
                tracing::debug!(program = %podman.display(), "starting Podman's service");
                let service = Service::start_podman(&podman, search.host, search.state, search.scratch).await?;
                let engine = Self::connect(kind, Endpoint::Socket(service.socket().into())).await?;
                Ok(Self { endpoint: None, service: Mutex::new(Some(service)), ..engine })
            }
        }
    }

    pub async fn connect(kind: ProviderKind, endpoint: Endpoint) -> Result<Self> {
        Self::connect_to(kind, endpoint, Location::Local).await
    }

    /// Connects to the remote engine at `endpoint`, to which `bridge` leads.
    async fn connect_through(mut bridge: Bridge, kind: ProviderKind, endpoint: &Endpoint) -> Result<Self> {
        let engine = match Self::connect_to(kind, Endpoint::Socket(bridge.socket.clone()), Location::Remote).await {
            Ok(engine) => engine,
            Err(error) if error.kind() != ErrorKind::Unavailable => return Err(error),
            Err(_) => {
                let diagnostics = bridge.diagnostics.text();
                let reason = if diagnostics.is_empty() { "no answer" } else { &diagnostics };
                return Err(Error::unavailable(
                    format_args!("cannot reach {kind} at {endpoint}: {reason}"),
                    "see that `docker version` works with that address",
                ));
            }
        };
        let service = Mutex::new(bridge.master.take());
        Ok(Self { endpoint: None, remote: Some(endpoint.to_string()), service, _bridge: Some(bridge), ..engine })
    }

    async fn connect_to(kind: ProviderKind, endpoint: Endpoint, location: Location) -> Result<Self> {
        let is_remote = location == Location::Remote;
        let version = bollard::API_DEFAULT_VERSION;
        let (api, socket, owner) = match &endpoint {
            Endpoint::Socket(path) => {
                let path = path.clone();
                let opened = blocking("reach the engine", move || Ok(open_socket(&path))).await?;
                let (name, owner) = opened.map_err(|error| unreachable(kind, &endpoint, &error))?;
                let api = Docker::connect_with_local(&name.path.to_string_lossy(), REQUEST_TIMEOUT_SECONDS, version);
                (api, Some(name), Some(owner))
            }
            Endpoint::Tcp(address) => {
                (Docker::connect_with_http(address, REQUEST_TIMEOUT_SECONDS, version), None, None)
            }
            Endpoint::Remote(_) => {
                return Err(unreachable(kind, &endpoint, &io::Error::from(io::ErrorKind::NotConnected)));
            }
        };
        let no_answer = |error| unreachable(kind, &endpoint, &Cause(error));
        let api = api.map_err(no_answer)?;
        let quick_api = api.clone().with_timeout(PING_TIMEOUT);
        quick_api.ping().await.map_err(no_answer)?;

        // Podman takes hundreds of milliseconds to answer `version` or `info`, so ask neither.
        let is_podman = redirected(&quick_api, "/libpod/_ping", None).ping().await.is_ok();
        let flavor = if is_podman { Flavor::Podman } else { Flavor::Docker };
        // Rootless Podman keeps containers in the home folder, as we do a session's files.
        let mut storage_folder = Some(PathBuf::from("/var/lib/containers")).filter(|_| owner == Some(0));
        let (rootless, is_in_vm) = match owner {
            Some(owner) if is_podman && !is_remote && cfg!(target_os = "linux") => (owner != 0, false),
            _ => {
                let info = api.info().await.map_err(no_answer)?;
                check_platform(kind, &info, location)?;
                storage_folder = info.docker_root_dir.map(PathBuf::from);
                let is_desktop = info.operating_system.is_some_and(|system| system.contains("Docker Desktop"));
                let rootless = info.security_options.iter().flatten().any(|option| option.contains("rootless"));
                (rootless, is_remote || is_desktop || !cfg!(target_os = "linux"))
            }
        };
        let root = match flavor {
            _ if !rootless => RootPowers::Real,
            Flavor::Podman => RootPowers::Mapped,
            Flavor::Docker => RootPowers::IsTheCaller,
        };
        tracing::debug!(%endpoint, ?flavor, ?root, is_in_a_virtual_machine = is_in_vm, "found an engine");
        Ok(Self {
            kind,
            flavor,
            api,
            endpoint: Some(endpoint),
            remote: None,
            root,
            is_in_vm,
            storage_folder: storage_folder.filter(|_| !is_in_vm),
            service: Mutex::new(None),
            _socket: socket,
            _bridge: None,
        })
    }

    /// Ends the service, if we started one.
    pub async fn close(&self) {
        if let Some(service) = self.service.lock().await.take() {
            service.stop().await;
        }
    }

    /// The error for a request that the engine refused or did not answer.
    pub fn failure(&self, action: impl Display, error: bollard::errors::Error) -> Error {
        self.failure_with(action, Cause(error), &RunFlags::default())
    }

    pub(super) fn failure_with(&self, action: impl Display, cause: Cause, flags: &RunFlags) -> Error {
        Error::unavailable(format_args!("{} could not {action}", self.kind), cause.kind().remedy(flags)).because(&cause)
    }

    pub(crate) fn cannot_see(&self, cause: &(dyn std::error::Error + 'static)) -> Error {
        Error::unenforceable(
            format_args!("{} cannot see this machine's files, so the project cannot be mounted", self.kind),
            "use --sync or --provider os; with Docker Desktop, share the project and the home folder",
        )
        .because(cause)
    }
}

/// Refuses an engine whose containers cannot run this build's guest.
fn check_platform(kind: ProviderKind, info: &SystemInfo, location: Location) -> Result<()> {
    if location == Location::Remote
        && let Some(theirs) = &info.architecture
        && theirs != std::env::consts::ARCH
    {
        return Err(Error::unenforceable(
            format_args!("the remote engine runs on {theirs}, which this build of Cofferdam has no program for"),
            format_args!("use an engine on {}", std::env::consts::ARCH),
        ));
    }
    if info.os_type.as_deref() == Some("windows") {
        let message = format_args!("{kind} runs Windows containers, and sandboxes are Linux ones");
        return Err(Error::unavailable(message, "switch it to Linux containers"));
    }
    Ok(())
}

/// A client whose requests go to a path of Podman's own API, which bollard does not know.
pub(super) fn redirected(api: &Docker, path: &str, body: Option<bytes::Bytes>) -> Docker {
    let path = path.to_owned();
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

fn unreachable(kind: ProviderKind, endpoint: &Endpoint, cause: &(dyn std::error::Error + 'static)) -> Error {
    let error = Error::new(ErrorKind::Unavailable, format_args!("cannot reach {kind} at {endpoint}")).because(cause);
    let remedy = if error.os_error().is_some_and(|cause| cause.kind() == io::ErrorKind::PermissionDenied) {
        format!("join the group that owns the socket and log in again, use rootless {kind}, or use --provider os")
    } else {
        format!("start {kind} or correct its address, or use --provider os, which needs no engine")
    };
    error.with_remedy(remedy)
}

/// What there is to connect to.
enum Located {
    Running(Endpoint),
    /// Podman's program, whose service has to be started.
    Startable(PathBuf),
}

/// Tries the configured address, then the usual sockets, then Podman's program. This blocks.
fn locate(kind: ProviderKind, host: &Host, workspace: Option<&Path>) -> Result<Located> {
    if let Some(endpoint) = Endpoint::configured(kind, host)? {
        return Ok(Located::Running(endpoint));
    }
    let mut failure = None;
    for socket in endpoint::usual_sockets(kind, host) {
        match socket::probe(&socket) {
            Ok(()) => return Ok(Located::Running(Endpoint::Socket(socket))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => {
                tracing::debug!(socket = %socket.display(), %error, "passed over an engine's socket");
                failure.get_or_insert(unreachable(kind, &Endpoint::Socket(socket), &error));
            }
        }
    }
    if kind == ProviderKind::Podman
        && cfg!(target_os = "linux")
        && let Some(podman) = host.program("podman", workspace)?
    {
        return Ok(Located::Startable(podman));
    }
    Err(failure.unwrap_or_else(|| {
        let remedy = format!("install and start {kind}, or use --provider os, which needs no engine");
        Error::unavailable(format_args!("{kind} was not found: none of its usual sockets exists"), remedy)
    }))
}

/// A name for a socket that lets us in, and the socket's owner. This blocks.
fn open_socket(path: &Path) -> io::Result<(SocketName, u32)> {
    socket::probe(path)?;
    Ok((SocketName::new(path)?, socket::owner(path)?))
}
