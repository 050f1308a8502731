//! A socket of our own that leads to an engine on another machine, through ssh or TLS.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use cofferdam_base::error::{Causes, Error, IoContext, Result};
use cofferdam_base::state::State;
use cofferdam_base::tasks::blocking;
use cofferdam_os::names::SYSTEM;
use cofferdam_os::processes;
use cofferdam_os::socket::{self, LocalStream};
use cofferdam_policy::settings::Host;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio::io::{AsyncWriteExt, copy_bidirectional_with_sizes};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::endpoint::{Far, Login};
use super::service::Service;
use crate::{Diagnostics, process};

const BUFFER: usize = 256 << 10;
/// In the folder that ssh runs in, since a whole path may be too long for a socket.
const CONTROL: &str = "ssh.sock";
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
    /// The ssh that all the others share.
    pub(super) master: Option<Service>,
    _running: DropGuard,
}

enum Route {
    Ssh { host: Box<Host>, program: PathBuf, folder: PathBuf, arguments: Vec<OsString> },
    Tls { connector: TlsConnector, address: String, name: ServerName<'static> },
}

impl Bridge {
    /// `folder` is one of the caller's own.
    pub(super) async fn open(
        far: &Far,
        host: &Host,
        state: &State,
        workspace: Option<&Path>,
        folder: &Path,
    ) -> Result<Self> {
        let (route, master) = match far {
            Far::Ssh(login) => ssh(login, host, state, workspace, folder).await?,
            Far::Tls { address, certificates } => {
                let (address, certificates) = (address.clone(), certificates.clone());
                (blocking("read the engine's certificates", move || tls(address, &certificates)).await?, None)
            }
        };
        let socket = folder.join(format!("engine-{}.sock", cofferdam_base::state::random_id()));
        let listener = socket::listen(&socket, 0o600).on("listen at", &socket)?;
        let (running, diagnostics) = (CancellationToken::new(), Diagnostics::default());
        let (route, token, said) = (Arc::new(route), running.clone(), diagnostics.clone());
        tokio::spawn(running.clone().run_until_cancelled_owned(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (route, said) = (route.clone(), said.clone());
                tokio::spawn(token.clone().run_until_cancelled_owned(async move { route.carry(client, said).await }));
            }
        }));
        Ok(Self { socket, diagnostics, master, _running: running.drop_guard() })
    }
}

async fn ssh(
    login: &Login,
    host: &Host,
    state: &State,
    workspace: Option<&Path>,
    folder: &Path,
) -> Result<(Route, Option<Service>)> {
    let (own, project) = (host.clone(), workspace.map(Path::to_owned));
    let (program, host) = blocking("find ssh", move || {
        let program = own.program("ssh", project.as_deref())?;
        let program =
            program.ok_or_else(|| Error::unavailable("ssh was not found on PATH", "install OpenSSH's client"))?;
        let path = own
            .helper(&program, project.as_deref())
            .get_envs()
            .find(|(name, _)| *name == "PATH")
            .and_then(|it| it.1)
            .map(OsString::from);
        let mut host = own;
        host.variables.extend(path.map(|path| ("PATH".into(), path)));
        Ok((program, host))
    })
    .await?;
    // The ssh of Windows cannot share a connection, so there each logs in by itself.
    let sharing = ["-S", CONTROL].into_iter().filter(|_| !SYSTEM.is_windows());
    let mut arguments: Vec<OsString> = SSH_OPTIONS.into_iter().chain(sharing).map(Into::into).collect();
    arguments.extend(login.port.map(|port| format!("-p{port}").into()));
    arguments.extend(["--".into(), login.destination.clone().into()]);
    let mut master = None;
    if !SYSTEM.is_windows() {
        let mut command = process::helper(&host, state, workspace).await?;
        command.arg("tether").arg(&program).args(["-M", "-N"]).args(&arguments);
        master = Some(Service::start(command, folder, CONTROL).await.map_err(|said| {
            let destination = &login.destination;
            let remedy = format!("see that `ssh {destination} docker version` works, and asks for no password");
            Error::unavailable(format_args!("cannot log in to {destination}: {said}"), remedy)
        })?);
    }
    arguments.insert(0, "-oControlMaster=no".into());
    let socket = login.socket.iter().map(|path| format!(" --host {}", shell_words::quote(&format!("unix://{path}"))));
    arguments.push(format!("docker{} system dial-stdio", socket.collect::<String>()).into());
    Ok((Route::Ssh { host: host.into(), program, folder: folder.into(), arguments }, master))
}

/// This blocks.
fn tls(address: String, certificates: &Path) -> Result<Route> {
    let unusable = |file: &Path, cause: &dyn std::error::Error| {
        let remedy = "put ca.pem, cert.pem and key.pem there, or name their folder with DOCKER_CERT_PATH";
        Error::unavailable(format_args!("cannot use {}: {}", file.display(), Causes(cause)), remedy)
    };
    let chain = |file: &Path| {
        let read = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        read.map_err(|cause| unusable(file, &cause))
    };
    let [authority, ours, key] = ["ca.pem", "cert.pem", "key.pem"].map(|name| certificates.join(name));
    let mut roots = rustls::RootCertStore::empty();
    chain(&authority)?
        .into_iter()
        .try_for_each(|root| roots.add(root))
        .map_err(|cause| unusable(&authority, &cause))?;
    let (ours, secret) = (chain(&ours)?, PrivateKeyDer::from_pem_file(&key).map_err(|cause| unusable(&key, &cause))?);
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
    async fn carry(&self, mut client: LocalStream, said: Diagnostics) {
        if let Err(error) = self.try_to_carry(&mut client, &said).await {
            said.record(format!("{error}\n").as_bytes());
        }
        let _ = client.shutdown().await;
    }

    async fn try_to_carry(&self, client: &mut LocalStream, said: &Diagnostics) -> io::Result<()> {
        match self {
            Self::Tls { connector, address, name } => {
                let stream = TcpStream::connect(address).await?;
                stream.set_nodelay(true)?;
                let mut engine = connector.connect(name.clone(), stream).await?;
                copy_bidirectional_with_sizes(client, &mut engine, BUFFER, BUFFER).await.map(drop)
            }
            Self::Ssh { host, program, folder, arguments } => {
                let (mut engine, [input, output]) = socket::pair_for_child()?;
                let mut command = host.command(program);
                command.args(arguments).current_dir(folder).stdin(input).stdout(output).stderr(Stdio::piped());
                // Or Ctrl-C at the terminal would cut the sandbox off.
                processes::keep_from_terminal(command.as_std_mut());
                let mut ssh = command.kill_on_drop(true).spawn()?;
                drop(command);
                let carry = copy_bidirectional_with_sizes(client, &mut engine, BUFFER, BUFFER);
                tokio::join!(carry, process::listen(ssh.stderr.take(), said.clone())).0.map(drop)
            }
        }
    }
}
