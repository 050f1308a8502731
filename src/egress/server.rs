//! The relay's own connection to a secret's host, for one connection of a command's.

use std::io;
use std::sync::{Arc, Mutex};

use cofferdam_base::remedy::Remedy;
use cofferdam_base::tasks::locked;
use cofferdam_policy::settings::{HostName, Origin};
use cofferdam_protocol::CHUNK;
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::ServerName;
use rustls::{CertificateError, ClientConfig};
use tokio::io::BufStream;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::decoding::AnyBody;
use super::dial::{Egress, Failure, with_connect_timeout};
use super::{Answer, Ruling, Stream, Target};

/// The most that a head may take, and what is read from either side at a time.
pub(super) const MAX_BUFFER: usize = 256 << 10;
pub(super) const HTTP_2: &[u8] = b"h2";
pub(super) const HTTP_1: &[u8] = b"http/1.1";

pub(super) struct Server {
    egress: Arc<Egress>,
    target: Target,
    /// None for plain HTTP, which only the host's loopback gets.
    tls: Option<Arc<ClientConfig>>,
    /// The open connection, between requests. Requests over HTTP/2 share it.
    sender: Mutex<Option<Sender>>,
}

enum Sender {
    Http1(http1::SendRequest<AnyBody>),
    Http2(http2::SendRequest<AnyBody>),
}

pub(super) fn buffered(stream: impl Stream) -> BufStream<impl Stream> {
    BufStream::with_capacity(CHUNK, CHUNK, stream)
}

fn offering(config: &ClientConfig, protocols: &[&[u8]]) -> Arc<ClientConfig> {
    let mut config = config.clone();
    config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
    Arc::new(config)
}

impl Server {
    pub(super) async fn plain(egress: Arc<Egress>, target: Target, stream: TcpStream) -> io::Result<Self> {
        let sender = Mutex::new(Some(handshake(stream, HTTP_1).await?));
        Ok(Self { egress, target, tls: None, sender })
    }

    /// Offers the server the command's `protocols`, and returns the one that both connections are to speak. After a
    /// failure the first request tries again, so that the command learns the cause in a reply.
    pub(super) async fn over_tls(
        egress: Arc<Egress>,
        target: Target,
        stream: TcpStream,
        config: &ClientConfig,
        protocols: &[&'static [u8]],
    ) -> (Self, &'static [u8]) {
        let mut server = Self { egress, target, tls: Some(offering(config, protocols)), sender: Mutex::default() };
        let sender = server.open(stream).await.ok();
        let protocol = match &sender {
            Some(Sender::Http2(_)) => HTTP_2,
            Some(Sender::Http1(_)) => HTTP_1,
            None => protocols.last().copied().unwrap_or(HTTP_1),
        };
        server.tls = Some(offering(config, &[protocol]));
        server.sender = Mutex::new(sender);
        (server, protocol)
    }

    pub(super) async fn send(&self, request: Request<AnyBody>) -> Result<Response<Incoming>, Failure> {
        let sender = match self.reuse().await {
            Some(sender) => sender,
            None => self.reconnect().await?,
        };
        let mut error = match self.send_with(sender, request).await {
            Ok(reply) => return Ok(reply),
            Err(error) => error,
        };
        // A retry is safe: hyper returns the request only if the server closed an idle connection before any of it
        // was sent.
        let request = error.take_message().ok_or_else(|| io::Error::other(error.into_error()))?;
        let sent = self.send_with(self.reconnect().await?, request).await;
        Ok(sent.map_err(|error| io::Error::other(error.into_error()))?)
    }

    async fn send_with(
        &self,
        sender: Sender,
        request: Request<AnyBody>,
    ) -> Result<Response<Incoming>, TrySendError<Request<AnyBody>>> {
        match sender {
            Sender::Http1(mut sender) => {
                let reply = sender.try_send_request(request).await?;
                *locked(&self.sender) = Some(Sender::Http1(sender));
                Ok(reply)
            }
            Sender::Http2(mut sender) => {
                *locked(&self.sender) = Some(Sender::Http2(sender.clone()));
                sender.try_send_request(request).await
            }
        }
    }

    async fn reuse(&self) -> Option<Sender> {
        let mut sender = match &mut *locked(&self.sender) {
            Some(Sender::Http2(shared)) => Sender::Http2(shared.clone()),
            other => other.take()?,
        };
        match &mut sender {
            Sender::Http1(sender) => sender.ready().await.ok()?,
            Sender::Http2(sender) => sender.ready().await.ok()?,
        }
        Some(sender)
    }

    async fn reconnect(&self) -> Result<Sender, Failure> {
        let stream = self.egress.dial(&self.target).await?;
        with_connect_timeout(async { Ok(self.open(stream).await?) }).await
    }

    async fn open(&self, stream: TcpStream) -> io::Result<Sender> {
        let Some(config) = self.tls.clone() else { return handshake(stream, HTTP_1).await };
        let name = match &self.target.host {
            HostName::Name(name) => ServerName::try_from(name.clone()).map_err(io::Error::other)?,
            HostName::Address(address) => (*address).into(),
        };
        let connected = TlsConnector::from(config).connect(name, buffered(stream)).await;
        let stream = connected.inspect_err(|error| self.report_bad_certificate(error))?;
        let protocol = if stream.get_ref().1.alpn_protocol() == Some(HTTP_2) { HTTP_2 } else { HTTP_1 };
        handshake(stream, protocol).await
    }

    fn report_bad_certificate(&self, error: &io::Error) {
        let Some(rustls::Error::InvalidCertificate(flaw)) = error.get_ref().and_then(|cause| cause.downcast_ref())
        else {
            return;
        };
        let (cause, remedy) = match flaw {
            CertificateError::Expired | CertificateError::ExpiredContext { .. } => {
                ("has expired", "give the server a new one")
            }
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
                ("does not list that name", "give the server one with the name in its subjectAltName")
            }
            _ => (
                "nothing vouches for",
                "name that certificate, or its authority's, in SSL_CERT_FILE as a session starts",
            ),
        };
        let rule = format!("it fails verification, with a certificate that {cause}");
        let answer = Answer::Refused { remedy: Remedy::words(remedy) };
        self.egress.report_refusal(&self.target, &Ruling { rule, origin: Origin::Default, answer });
    }
}

async fn handshake(stream: impl Stream, protocol: &[u8]) -> io::Result<Sender> {
    let stream = TokioIo::new(stream);
    if protocol == HTTP_2 {
        let mut client = http2::Builder::new(TokioExecutor::new());
        client.max_header_list_size(MAX_BUFFER as u32);
        let (sender, connection) = client.handshake(stream).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        return Ok(Sender::Http2(sender));
    }
    let mut client = http1::Builder::new();
    client.preserve_header_case(true).max_buf_size(MAX_BUFFER);
    let (sender, connection) = client.handshake(stream).await.map_err(io::Error::other)?;
    tokio::spawn(connection.with_upgrades());
    Ok(Sender::Http1(sender))
}
