//! The host's own proxy, through which permitted connections go. Its address and password stay here.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use hyper::Uri;
use hyper::header::HeaderValue;
use hyper_util::client::proxy::matcher::Matcher;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Target;
use crate::settings::{Host, HostName};

/// Where a `*_SANDBOX_PROXY_COMMAND` must listen.
pub(crate) const USER_PROXY: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 8877));
const MAX_ANSWER: usize = 16 << 10;

pub(crate) struct Upstream(Matcher);

pub(super) struct Proxy {
    uri: Uri,
    pub(super) credentials: Option<HeaderValue>,
}

impl Upstream {
    pub(crate) fn of_host(host: &Host) -> Self {
        let variable = |name| host.proxy_variable(name).unwrap_or_default();
        let matcher =
            Matcher::builder().all(variable("all_proxy")).http(variable("http_proxy")).https(variable("https_proxy"));
        Self(matcher.no(variable("no_proxy")).build())
    }

    /// The user's own proxy is there to see everything, so nothing goes around it.
    pub(crate) fn of_proxy_command() -> Self {
        Self(Matcher::builder().all(format!("http://{USER_PROXY}")).build())
    }

    pub(super) fn proxy_for(&self, target: &Target, traffic: Traffic) -> io::Result<Option<Proxy>> {
        // To a proxy these would mean its own machine.
        let is_local = match &target.host {
            HostName::Name(name) => name == "localhost" || name.ends_with(".localhost"),
            HostName::Address(address) => address.is_loopback(),
        };
        let schemes: &[&str] = if traffic == Traffic::PlainHttp {
            &["http"]
        } else if target.port == Some(80) {
            &["http", "https"]
        } else {
            &["https"]
        };
        let found = schemes
            .iter()
            .filter(|_| !is_local)
            .find_map(|scheme| self.0.intercept(&format!("{scheme}://{target}").parse().ok()?));
        match found {
            Some(found) if found.uri().scheme_str() != Some("http") => {
                Err(io::Error::other("the host's proxy is not an http:// one, the only kind that Cofferdam can use"))
            }
            found => {
                Ok(found.map(|found| Proxy { uri: found.uri().clone(), credentials: found.basic_auth().cloned() }))
            }
        }
    }
}

impl Proxy {
    pub(super) async fn connect(&self) -> io::Result<TcpStream> {
        let host = self.uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let connected = TcpStream::connect((host, self.uri.port_u16().unwrap_or(80))).await;
        let stream = connected
            .map_err(|error| io::Error::other(format!("the host's proxy does not answer: {}", error.kind())))?;
        stream.set_nodelay(true).map(|()| stream)
    }

    pub(super) async fn tunnel(&self, target: &Target) -> io::Result<TcpStream> {
        let mut stream = self.connect().await?;
        let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n").into_bytes();
        if let Some(value) = &self.credentials {
            request.extend([b"Proxy-Authorization: ", value.as_bytes(), b"\r\n"].concat());
        }
        request.extend(b"\r\n");
        stream.write_all(&request).await?;
        // Byte by byte: what follows the answer is the server's.
        let mut answer = Vec::new();
        while !answer.ends_with(b"\r\n\r\n") && !answer.ends_with(b"\n\n") && answer.len() < MAX_ANSWER {
            answer.push(stream.read_u8().await?);
        }
        match String::from_utf8_lossy(&answer).split_whitespace().nth(1).and_then(|status| status.parse::<u16>().ok()) {
            Some(200..300) if answer.len() < MAX_ANSWER => Ok(stream),
            status => {
                Err(io::Error::other(format!("the host's proxy answered with status {}", status.unwrap_or_default())))
            }
        }
    }
}

/// What a client will speak, which decides the upstream proxy.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Traffic {
    PlainHttp,
    Opaque,
}
