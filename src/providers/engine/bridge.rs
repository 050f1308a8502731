//! A socket of our own that leads to an engine on another machine, through ssh or TLS.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use cofferdam_base::error::{Causes, Error, IoContext, Result};
use cofferdam_base::tasks::blocking;
use cofferdam_os::names::SYSTEM;
use cofferdam_os::processes;
use cofferdam_os::socket::{self, LocalListener, LocalStream};
use cofferdam_policy::settings::Host;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio::io::{AsyncWriteExt, copy_bidirectional_with_sizes};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::endpoint::{Remote, SshLogin};
use super::search::Search;
use super::service::Service;
use crate::{Diagnostics, process};

const BUFFER_SIZE: usize = 256 << 10;
/// Relative to the folder that ssh runs in, since a whole path may be too long for a socket.
const CONTROL_SOCKET: &str = "ssh.sock";
/// A session has no terminal at which to ask for a password, and the engine is given nothing but its own socket.
const SSH_OPTIONS: [&str; 7] = [
    "-oBatchMode=yes",
    "-oConnectTimeout=20",
    "-oForwardAgent=no",
    "-oForwardX11=no",
    "-oClearAllForwardings=yes",
    "-oControlPersist=no",
    "-T",
];

/// Dropping it ends every connection.
pub(super) struct Bridge {
    pub(super) socket: PathBuf,
    /// Why connections have failed.
    pub(super) diagnostics: Diagnostics,
    /// The master ssh, whose connection all the others share.
    pub(super) master: Option<Service>,
    _running: DropGuard,
}

enum Route {
    Ssh { host: Box<Host>, program: PathBuf, folder: PathBuf, arguments: Vec<OsString> },
    Tls { connector: TlsConnector, address: String, name: ServerName<'static> },
}

impl Bridge {
    pub(super) async fn open(remote: &Remote, search: Search<'_>) -> Result<Self> {
        let (route, master) = match remote {
            Remote::Ssh(login) => ssh(login, search).await?,
            Remote::Tls { address, certificates } => {
                let address = address.clone();
                let certificates = certificates.clone();
                let route = blocking("read the engine's certificates", move || tls(address, &certificates)).await?;
                (route, None)
            }
        };
        let socket = search.scratch.join(format!("engine-{}.sock", cofferdam_base::state::random_id()));
        let listener = socket::listen(&socket, 0o600).on("listen at", &socket)?;
        let running = CancellationToken::new();
        let diagnostics = Diagnostics::default();
        let serving = serve(listener, Arc::new(route), diagnostics.clone(), running.clone());
        tokio::spawn(running.clone().run_until_cancelled_owned(serving));
        Ok(Self { socket, diagnostics, master, _running: running.drop_guard() })
    }
}

/// Forwards each client of `listener` in a task of its own, which ends when `running` is cancelled.
async fn serve(listener: LocalListener, route: Arc<Route>, diagnostics: Diagnostics, running: CancellationToken) {
    while let Ok((client, _)) = listener.accept().await {
        let route = route.clone();
        let diagnostics = diagnostics.clone();
        let forwarding = async move { route.forward(client, diagnostics).await };
        tokio::spawn(running.clone().run_until_cancelled_owned(forwarding));
    }
}

/// The program ssh, and `host` with the `PATH` that helpers get. This blocks.
fn find_ssh(mut host: Host, workspace: Option<&Path>) -> Result<(PathBuf, Host)> {
    let Some(program) = host.program("ssh", workspace)? else {
        return Err(Error::unavailable("ssh was not found on PATH", "install OpenSSH's client"));
    };
    let helper = host.helper(&program, workspace);
    if let Some((_, Some(path))) = helper.get_envs().find(|(name, _)| *name == "PATH") {
        host.variables.insert("PATH".into(), path.into());
    }
    Ok((program, host))
}

/// The route through ssh, and the master ssh if there is one.
async fn ssh(login: &SshLogin, search: Search<'_>) -> Result<(Route, Option<Service>)> {
    let host = search.host.clone();
    let workspace = search.workspace.map(Path::to_owned);
    let (program, host) = blocking("find ssh", move || find_ssh(host, workspace.as_deref())).await?;
    // The ssh of Windows cannot share a connection, so there each connection logs in by itself.
    let shares_connection = !SYSTEM.is_windows();
    let mut arguments: Vec<OsString> = SSH_OPTIONS.map(OsString::from).into();
    if shares_connection {
        arguments.extend(["-S".into(), CONTROL_SOCKET.into()]);
    }
    if let Some(port) = login.port {
        arguments.push(format!("-p{port}").into());
    }
    arguments.extend(["--".into(), login.destination.clone().into()]);
    let mut master = None;
    if shares_connection {
        let mut command = process::helper(&host, search.state, search.workspace).await?;
        command.arg("tether").arg(&program).args(["-M", "-N"]).args(&arguments);
        let service = Service::start(command, search.scratch, CONTROL_SOCKET).await.map_err(|stderr| {
            let destination = &login.destination;
            let remedy = format!("see that `ssh {destination} docker version` works, and asks for no password");
            Error::unavailable(format_args!("cannot log in to {destination}: {stderr}"), remedy)
        })?;
        master = Some(service);
    }
    arguments.insert(0, "-oControlMaster=no".into());
    let host_option = match &login.socket {
        Some(path) => format!(" --host {}", shell_words::quote(&format!("unix://{path}"))),
        None => String::new(),
    };
    arguments.push(format!("docker{host_option} system dial-stdio").into());
    Ok((Route::Ssh { host: host.into(), program, folder: search.scratch.into(), arguments }, master))
}

/// The route through TLS, with the files in the folder `certificates`. This blocks.
fn tls(address: String, certificates: &Path) -> Result<Route> {
    let unusable = |file: &Path, cause: &dyn std::error::Error| {
        let remedy = "put ca.pem, cert.pem and key.pem there, or name their folder with DOCKER_CERT_PATH";
        Error::unavailable(format_args!("cannot use {}: {}", file.display(), Causes(cause)), remedy)
    };
    let chain = |file: &Path| {
        let read = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        read.map_err(|cause| unusable(file, &cause))
    };
    let authority = certificates.join("ca.pem");
    let key = certificates.join("key.pem");
    let mut roots = rustls::RootCertStore::empty();
    for root in chain(&authority)? {
        roots.add(root).map_err(|cause| unusable(&authority, &cause))?;
    }
    let ours = chain(&certificates.join("cert.pem"))?;
    let secret = PrivateKeyDer::from_pem_file(&key).map_err(|cause| unusable(&key, &cause))?;
    let config = rustls::ClientConfig::builder_with_provider(cofferdam_base::wire::cryptography().into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_root_certificates(roots).with_client_auth_cert(ours, secret))
        .map_err(|cause| unusable(&key, &cause))?;
    let name = address.rsplit_once(':').map_or(address.as_str(), |(name, _)| name).trim_matches(['[', ']']);
    let name = ServerName::try_from(name.to_owned())
        .map_err(|_| Error::unavailable(format_args!("{address:?} names no host"), "write tcp://HOST:PORT"))?;
    Ok(Route::Tls { connector: Arc::new(config).into(), address, name })
}

impl Route {
    async fn forward(&self, mut client: LocalStream, diagnostics: Diagnostics) {
        if let Err(error) = self.try_to_forward(&mut client, &diagnostics).await {
            diagnostics.record(format!("{error}\n").as_bytes());
        }
        let _ = client.shutdown().await;
    }

    async fn try_to_forward(&self, client: &mut LocalStream, diagnostics: &Diagnostics) -> io::Result<()> {
        match self {
            Self::Tls { connector, address, name } => {
                let stream = TcpStream::connect(address).await?;
                stream.set_nodelay(true)?;
                let mut engine = connector.connect(name.clone(), stream).await?;
                copy_bidirectional_with_sizes(client, &mut engine, BUFFER_SIZE, BUFFER_SIZE).await?;
            }
            Self::Ssh { host, program, folder, arguments } => {
                let (mut engine, [input, output]) = socket::pair_for_child()?;
                let mut command = host.command(program);
                command.args(arguments).current_dir(folder).stdin(input).stdout(output).stderr(Stdio::piped());
                // Otherwise Ctrl-C at the terminal would cut the sandbox off.
                processes::keep_from_terminal(command.as_std_mut());
                let mut ssh = command.kill_on_drop(true).spawn()?;
                drop(command);
                let forward = copy_bidirectional_with_sizes(client, &mut engine, BUFFER_SIZE, BUFFER_SIZE);
                let (forwarded, ()) = tokio::join!(forward, process::listen(ssh.stderr.take(), diagnostics.clone()));
                forwarded?;
            }
        }
        Ok(())
    }
}
