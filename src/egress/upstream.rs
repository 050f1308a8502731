//! The host's own proxy, through which permitted connections go. Its address and password stay here.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};

use cofferdam_policy::settings::{Host, HostName};
use hyper::Uri;
use hyper::header::HeaderValue;
use hyper_util::client::proxy::matcher::Matcher;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Target;

// The types of address in SOCKS 5.
pub(super) const IPV4: u8 = 1;
pub(super) const DOMAIN_NAME: u8 = 3;
pub(super) const IPV6: u8 = 4;

/// Where a `*_SANDBOX_PROXY_COMMAND` must listen.
pub const USER_PROXY: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 8877));
const MAX_ANSWER: usize = 16 << 10;

pub struct Upstream(Matcher);

pub(super) struct Proxy {
    uri: Uri,
    pub(super) credentials: Option<HeaderValue>,
    socks: Option<Socks>,
}

struct Socks {
    login: Option<(String, String)>,
}

impl Upstream {
    pub fn of_host(host: &Host) -> Self {
        let variable = |name| host.proxy_variable(name).unwrap_or_default();
        let matcher =
            Matcher::builder().all(variable("all_proxy")).http(variable("http_proxy")).https(variable("https_proxy"));
        Self(matcher.no(variable("no_proxy")).build())
    }

    /// The user's own proxy is there to see everything, so nothing goes around it.
    pub fn of_proxy_command() -> Self {
        Self(Matcher::builder().all(format!("http://{USER_PROXY}")).build())
    }

    pub(super) fn proxy_for(&self, target: &Target, traffic: Traffic) -> io::Result<Option<Proxy>> {
        // To a proxy, a local name or address would mean the proxy's own machine.
        let is_local = match &target.host {
            HostName::Name(name) => name == "localhost" || name.ends_with(".localhost"),
            HostName::Address(address) => address.is_loopback(),
        };
        if is_local {
            return Ok(None);
        }
        let schemes: &[&str] = if traffic == Traffic::PlainHttp {
            &["http"]
        } else if target.port == Some(80) {
            &["http", "https"]
        } else {
            &["https"]
        };
        let found = schemes.iter().find_map(|scheme| self.0.intercept(&format!("{scheme}://{target}").parse().ok()?));
        match found {
            Some(found) if found.uri().scheme_str() == Some("http") => {
                Ok(Some(Proxy { uri: found.uri().clone(), credentials: found.basic_auth().cloned(), socks: None }))
            }
            Some(found) if matches!(found.uri().scheme_str(), Some("socks5" | "socks5h")) => {
                let login = found.raw_auth().map(|(user, password)| (user.to_owned(), password.to_owned()));
                Ok(Some(Proxy { uri: found.uri().clone(), credentials: None, socks: Some(Socks { login }) }))
            }
            Some(_) => {
                Err(io::Error::new(io::ErrorKind::Unsupported, "your proxy is of a kind that Cofferdam cannot use"))
            }
            None => Ok(None),
        }
    }
}

impl Proxy {
    /// False for a SOCKS proxy, through which even a plain HTTP request needs a tunnel.
    pub(super) fn speaks_http(&self) -> bool {
        self.socks.is_none()
    }

    pub(super) async fn connect(&self) -> io::Result<TcpStream> {
        let host = self.uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let default_port = if self.speaks_http() { 80 } else { 1080 };
        let connected = TcpStream::connect((host, self.uri.port_u16().unwrap_or(default_port))).await;
        let stream = connected
            .map_err(|error| io::Error::other(format!("the host's proxy does not answer: {}", error.kind())))?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    pub(super) async fn tunnel(&self, target: &Target) -> io::Result<TcpStream> {
        let mut stream = self.connect().await?;
        if let Some(socks) = &self.socks {
            socks.handshake(&mut stream, target).await?;
            return Ok(stream);
        }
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

impl Socks {
    async fn handshake(&self, stream: &mut TcpStream, target: &Target) -> io::Result<()> {
        let length_prefixed = |text: &str| {
            io::Result::Ok([&[u8::try_from(text.len()).map_err(io::Error::other)?], text.as_bytes()].concat())
        };
        // Version 5, then the offered methods: 0 is no authentication, 2 is a user and password.
        stream.write_all(if self.login.is_some() { &[5, 2, 0, 2][..] } else { &[5, 1, 0] }).await?;
        let is_authenticated = match (stream.read_u16().await?, &self.login) {
            (0x0500, _) => true,
            (0x0502, Some((user, password))) => {
                stream.write_all(&[vec![1], length_prefixed(user)?, length_prefixed(password)?].concat()).await?;
                stream.read_u16().await? & 0xff == 0
            }
            _ => false,
        };
        if !is_authenticated {
            return Err(io::Error::other("the host's proxy did not let us in"));
        }
        let host = match &target.host {
            HostName::Name(name) => [&[DOMAIN_NAME], &length_prefixed(name)?[..]].concat(),
            HostName::Address(IpAddr::V4(address)) => [&[IPV4], &address.octets()[..]].concat(),
            HostName::Address(IpAddr::V6(address)) => [&[IPV6], &address.octets()[..]].concat(),
        };
        stream.write_all(&[&[5, 1, 0], &host[..], &target.port.unwrap_or_default().to_be_bytes()].concat()).await?;
        let address_length = match stream.read_u32().await?.to_be_bytes() {
            [5, 0, _, IPV4] => 4,
            [5, 0, _, DOMAIN_NAME] => stream.read_u8().await?.into(),
            [5, 0, _, IPV6] => 16,
            [_, status, ..] => return Err(io::Error::other(format!("the host's proxy answered with status {status}"))),
        };
        stream.read_exact(&mut vec![0; address_length + 2]).await?;
        Ok(())
    }
}

/// What a client will speak, which decides the upstream proxy.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Traffic {
    PlainHttp,
    Opaque,
}
