//! The way out of a sandbox. The guest relays connections here; the host judges each one and dials.

mod dns;
mod http;
mod judge;
mod socks;
mod upstream;

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use dns::Names;
use futures::StreamExt;
pub(crate) use judge::{Judge, Ruling, Target};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;
pub(crate) use upstream::{USER_PROXY, Upstream};

use crate::protocol::CHUNK;
use crate::settings::HostName;

/// For a client to say where it wants to go, and for that place to answer.
const PATIENCE: Duration = Duration::from_secs(30);
/// Before the next address of a name is tried as well.
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 16;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

/// Is told of each refusal, before the client is.
pub(crate) type OnRefusal = Box<dyn Fn(&Target, &Ruling) + Send + Sync>;

pub(crate) struct Egress {
    pub(crate) judge: Judge,
    pub(crate) upstream: Upstream,
    pub(crate) on_refusal: OnRefusal,
}

enum Failure {
    Refused(Ruling),
    Unreachable(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Unreachable(error)
    }
}

/// How a permitted connection is to be made.
enum Route {
    Direct(Vec<SocketAddr>),
    Through(upstream::Proxy),
}

/// What a client will speak, which decides the upstream proxy.
#[derive(Clone, Copy, PartialEq)]
enum Traffic {
    PlainHttp,
    Opaque,
}

impl Egress {
    /// Serves a client of the proxy port, in whichever protocol it opens with.
    pub(crate) async fn serve_proxy(self: Arc<Self>, client: impl Stream) {
        let mut client = BufReader::new(client);
        let first = tokio::time::timeout(PATIENCE, client.fill_buf()).await.map(|read| read.ok()?.first().copied());
        match first {
            Ok(Some(socks::VERSION)) => socks::serve(&self, client).await,
            Ok(Some(_)) => http::serve(self, client).await,
            _ => {}
        }
    }

    /// Serves a client that connected to the address that our DNS gave it for `target`.
    pub(crate) async fn serve_direct(&self, client: impl Stream, target: &Target) {
        if let Ok(server) = self.dial(target).await {
            splice(client, server).await;
        }
    }

    async fn route(&self, target: &Target, traffic: Traffic) -> Result<Route, Failure> {
        let refuse = |ruling: Ruling| {
            (self.on_refusal)(target, &ruling);
            Failure::Refused(ruling)
        };
        let ruling = self.judge.by_name(target);
        if ruling.remedy.is_some() {
            return Err(refuse(ruling));
        }
        let port = target.port.unwrap_or_default();
        let proxy = self.upstream.proxy_for(target, traffic)?;
        let addresses = match (&target.host, self.judge.alias(&target.host)) {
            (&HostName::Address(address), _) | (_, Some(address)) => vec![address],
            // Behind a company's proxy, the proxy is often the only one who can resolve it.
            (HostName::Name(_), None) if proxy.is_some() => Vec::new(),
            (HostName::Name(name), None) => tokio::net::lookup_host((name.as_str(), port))
                .await?
                .map(|found| found.ip())
                .take(MAX_ADDRESSES)
                .collect(),
        };
        let (mut permitted, mut objection) = (Vec::new(), None);
        for address in addresses {
            match self.judge.by_address(target, address, is_own) {
                Some(ruling) => objection = objection.or(Some(ruling)),
                None => permitted.push(SocketAddr::new(address, port)),
            }
        }
        match objection.filter(|_| permitted.is_empty()) {
            Some(ruling) => Err(refuse(ruling)),
            None => Ok(proxy.map_or(Route::Direct(permitted), Route::Through)),
        }
    }

    async fn dial(&self, target: &Target) -> Result<TcpStream, Failure> {
        patiently(async {
            Ok(match self.route(target, Traffic::Opaque).await? {
                Route::Direct(addresses) => connect(&addresses).await?,
                Route::Through(proxy) => proxy.tunnel(target).await?,
            })
        })
        .await
    }
}

async fn patiently<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    tokio::time::timeout(PATIENCE, work).await.map_err(io::Error::from)?
}

/// The first of `addresses` to answer.
pub(crate) async fn connect(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let attempt = async |turn: u32, address: SocketAddr| {
        if turn > 0 && !address.ip().is_loopback() {
            tokio::time::sleep(HEAD_START * turn).await;
        }
        TcpStream::connect(address).await
    };
    let mut attempts = futures::stream::FuturesUnordered::new();
    for (turn, &address) in addresses.iter().enumerate() {
        attempts.push(attempt(turn as u32, address));
    }
    let mut failure = io::Error::new(io::ErrorKind::NotFound, "it has no address");
    while let Some(result) = attempts.next().await {
        match result {
            Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

/// Asks the routing table. No packet is sent.
fn is_own(address: IpAddr) -> bool {
    let any: IpAddr = if address.is_ipv4() { [0u8; 4].into() } else { [0u8; 16].into() };
    let source = UdpSocket::bind((any, 0)).and_then(|socket| socket.connect((address, 9)).and(socket.local_addr()));
    source.is_ok_and(|source| source.ip() == address) || UdpSocket::bind((address, 0)).is_ok()
}

/// Copies both ways until both have ended.
pub(crate) async fn splice(mut one: impl Stream, mut other: impl Stream) {
    let _ = tokio::io::copy_bidirectional_with_sizes(&mut one, &mut other, CHUNK, CHUNK).await;
}
