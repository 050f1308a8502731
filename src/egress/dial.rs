//! Judging a connection, and making it if it is allowed.

use std::borrow::Cow;
use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use cofferdam_policy::settings::{HostName, Sourced};
use tokio::net::TcpStream;

use super::keyring::Keyring;
use super::listener::Listener;
use super::sockets::connect;
use super::upstream::{self, Traffic};
use super::{Answer, Judge, Ruling, Target, Upstream};

/// How long a client may take to name its target, and how long the target may take to answer.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

const MAX_ADDRESSES: usize = 16;

/// The host's side of one sandbox's outgoing connections.
pub struct Egress {
    pub judge: Judge,
    pub upstream: Upstream,
    pub keyring: Option<Arc<Keyring>>,
    pub listener: Arc<dyn Listener>,
}

pub(super) enum Failure {
    Refused(Ruling),
    Unreachable(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Unreachable(error)
    }
}

/// How a permitted connection is to be made.
pub(super) enum Route {
    Direct(Vec<SocketAddr>),
    Through(upstream::Proxy),
}

impl Egress {
    pub(super) fn report_refusal(&self, target: &Target, ruling: &Ruling) {
        self.listener.refused(target, ruling, self.judge.allowlist_entry_for(target));
    }

    /// The rules for one connection. They allow `target` too, if the user is asked and says yes.
    pub(super) async fn judge_for(&self, target: &Target) -> Cow<'_, Judge> {
        if let Some(entry) = self.judge.allowlist_entry_for(target)
            && self.listener.ask(entry.clone()).await
        {
            return Cow::Owned(self.judge.clone().allowing(&[Sourced::option("--ask", entry)]));
        }
        Cow::Borrowed(&self.judge)
    }

    pub(super) async fn route(&self, judge: &Judge, target: &Target, traffic: Traffic) -> Result<Route, Failure> {
        let refuse = |ruling: Ruling| {
            tracing::debug!(%target, rule = ruling.rule, origin = %ruling.origin, "refused a connection");
            self.report_refusal(target, &ruling);
            Failure::Refused(ruling)
        };
        let ruling = judge.by_name(target);
        if ruling.answer != Answer::Allowed {
            return Err(refuse(ruling));
        }
        let port = target.port.unwrap_or_default();
        let proxy = self.upstream.proxy_for(target, traffic)?;
        let addresses = match (&target.host, judge.alias(&target.host)) {
            (&HostName::Address(address), _) | (_, Some(address)) => vec![address],
            // Behind a company's proxy, the proxy is often the only one that can resolve the name.
            (HostName::Name(_), None) if proxy.is_some() => Vec::new(),
            (HostName::Name(name), None) => tokio::net::lookup_host((name.as_str(), port))
                .await?
                .map(|found| found.ip())
                .take(MAX_ADDRESSES)
                .collect(),
        };
        let mut permitted = Vec::new();
        let mut first_refusal = None;
        for address in addresses {
            match judge.by_address(target, address, is_own_address) {
                Some(ruling) => first_refusal = first_refusal.or(Some(ruling)),
                None => permitted.push(SocketAddr::new(address, port)),
            }
        }
        match first_refusal {
            Some(ruling) if permitted.is_empty() => Err(refuse(ruling)),
            _ => {
                tracing::debug!(%target, rule = ruling.rule, origin = %ruling.origin, "allowed a connection");
                Ok(proxy.map_or(Route::Direct(permitted), Route::Through))
            }
        }
    }

    pub(super) async fn dial(&self, target: &Target) -> Result<TcpStream, Failure> {
        let judge = self.judge_for(target).await;
        with_connect_timeout(async {
            Ok(match self.route(&judge, target, Traffic::Opaque).await? {
                Route::Direct(addresses) => connect(&addresses).await?,
                Route::Through(proxy) => proxy.tunnel(target).await?,
            })
        })
        .await
    }
}

pub(super) async fn with_connect_timeout<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    tokio::time::timeout(CONNECT_TIMEOUT, work).await.map_err(io::Error::from)?
}

/// Whether `address` is one of the host's own. This asks the routing table, and sends no packet.
pub(super) fn is_own_address(address: IpAddr) -> bool {
    let any: IpAddr = if address.is_ipv4() { [0u8; 4].into() } else { [0u8; 16].into() };
    let source = UdpSocket::bind((any, 0)).and_then(|socket| socket.connect((address, 9)).and(socket.local_addr()));
    source.is_ok_and(|source| source.ip() == address) || UdpSocket::bind((address, 0)).is_ok()
}
