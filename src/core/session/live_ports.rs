//! Opening ports of a live session. It takes such requests on a socket in its folder, which no sandbox can reach.

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use cofferdam_base::error::{Error, IoContext, Result, session_ended};
use cofferdam_base::wire::Reader;
use cofferdam_os::socket::{self, LocalStream};
use cofferdam_policy::settings::{Publication, Sourced};
use cofferdam_protocol::frame;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;

use super::sandboxes::Sandboxes;
use crate::sandbox::{Sandbox, SessionResources};

const SOCKET: &str = "ports";
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Request {
    /// Whether a command listens on this port.
    Listens(u16),
    Publish(Publication),
    HostPort(NonZeroU16),
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) enum Reply {
    Listens(bool),
    /// Where the host has the port.
    Opened(SocketAddr),
}

/// Asks the session that has `folder`.
pub(super) async fn ask(folder: &Path, request: Request) -> Result<Reply> {
    let path = folder.join(SOCKET);
    let exchange = async {
        let mut stream = socket::connect(&path).await?;
        stream.write_all(&frame::encode_message(0, &request)?).await?;
        Reader::new(stream).message::<Result<Reply>>().await.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))
    };
    let answered = tokio::time::timeout(TIMEOUT, exchange).await.unwrap_or_else(|late| Err(late.into()));
    answered
        .on("reach the session at", &path)
        .map_err(|error| error.with_remedy("stop it, and start it with that port"))?
}

/// Answers requests until the session closes.
pub(super) fn serve(resources: &Arc<SessionResources>, sandboxes: &Arc<Sandboxes>) {
    let listener = match socket::listen(&resources.folder.path.join(SOCKET), 0o600) {
        Ok(listener) => listener,
        Err(error) => return tracing::debug!(%error, "whoever asks this session for a port gets an error"),
    };
    let server = Server { resources: resources.clone(), sandboxes: sandboxes.clone() };
    tokio::spawn(resources.closing.clone().run_until_cancelled_owned(async move {
        while let Ok((client, _)) = listener.accept().await {
            let answered = tokio::time::timeout(TIMEOUT, server.answer(client)).await;
            tracing::debug!(?answered, "a request for a port has ended");
        }
    }));
}

struct Server {
    resources: Arc<SessionResources>,
    sandboxes: Arc<Sandboxes>,
}

/// The one that takes new commands comes first. It relays to the servers of the others.
fn live(sandboxes: &Sandboxes) -> Vec<Arc<Sandbox>> {
    sandboxes.active().into_iter().chain(sandboxes.retired().into_iter().rev()).collect()
}

impl Server {
    async fn answer(&self, client: LocalStream) -> io::Result<()> {
        let (reader, mut writer) = client.into_split();
        let reply = match Reader::new(reader).message().await {
            Some(Request::Listens(port)) => Ok(Reply::Listens(self.listens(port).await)),
            Some(Request::Publish(port)) => self.publish(port).await,
            Some(Request::HostPort(port)) => self.open_host_port(port.get()).await,
            None => Err(session_ended()),
        };
        writer.write_all(&frame::encode_message(0, &reply)?).await
    }

    async fn listens(&self, port: u16) -> bool {
        for sandbox in live(&self.sandboxes) {
            if sandbox.ports().await.contains(&port) {
                return true;
            }
        }
        false
    }

    fn check_own_loopback(&self, flag: &str) -> Result<()> {
        let has_own = self.resources.abilities.own_loopback
            && live(&self.sandboxes).iter().all(|sandbox| sandbox.boundary().has_own_loopback());
        if has_own {
            return Ok(());
        }
        Err(Error::unenforceable(
            "the session shares this machine's loopback, so no port can be added to it while it runs",
            format_args!("if commands do not reach that port already, start the session with {flag}"),
        ))
    }

    async fn publish(&self, publication: Publication) -> Result<Reply> {
        self.check_own_loopback("--publish")?;
        let SessionResources { ports, closing, .. } = &*self.resources;
        let published = ports.host.publish(&Sourced::option("cofferdam allow", publication)).await?;
        if published.is_new {
            let sandboxes = self.sandboxes.clone();
            let dial = move || Some(live(&sandboxes).first()?.dial(publication.port));
            ports.serve_published(published.listener, closing, dial);
        }
        Ok(Reply::Opened(published.address))
    }

    async fn open_host_port(&self, port: u16) -> Result<Reply> {
        self.check_own_loopback("--allow-host-port")?;
        if self.listens(port).await {
            let message = format_args!("a server in the sandbox has the port {port} already");
            return Err(Error::invalid(message, "stop that server first"));
        }
        self.resources.ports.host.open(port)?;
        for sandbox in live(&self.sandboxes) {
            sandbox.relay_port(port).await;
        }
        Ok(Reply::Opened((std::net::Ipv4Addr::LOCALHOST, port).into()))
    }
}
