//! A command's connection to a secret's host. The relay terminates its TLS, and speaks what the server does.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use cofferdam_base::notice::{Goal, Notice};
use cofferdam_base::remedy::Remedy;
use cofferdam_policy::settings::{HostName, Origin};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::AlertDescription;
use tokio::io::AsyncBufReadExt;
use tokio::net::TcpStream;
use tokio_rustls::LazyConfigAcceptor;

use super::dial::{CONNECT_TIMEOUT, Egress};
use super::exchange::Interception;
use super::keyring::Keyring;
use super::server::{HTTP_1, HTTP_2, MAX_BUFFER, Server, buffered};
use super::{Answer, Ruling, Stream, Target};

/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 0x16;
const MAX_STREAMS: u32 = 100;

pub(super) async fn serve(
    egress: Arc<Egress>,
    keyring: Arc<Keyring>,
    client: impl Stream,
    target: Target,
    stream: TcpStream,
) -> io::Result<()> {
    let mut client = buffered(client);
    let first_byte = tokio::time::timeout(CONNECT_TIMEOUT, client.fill_buf()).await??.first().copied();
    // On the host's loopback nobody else sees the secret.
    if first_byte != Some(TLS_HANDSHAKE) && target.host.is_local() {
        let server = Server::plain(egress.clone(), target.clone(), stream).await?;
        return serve_http_1(Interception::new(egress, keyring, target, server), client).await;
    }
    let handshake = async {
        let start = LazyConfigAcceptor::new(Default::default(), client).await?;
        let hello = start.client_hello();
        check_name(&egress, hello.server_name(), &target)?;
        let offered: Vec<&[u8]> = hello.alpn().into_iter().flatten().collect();
        let mut protocols: Vec<_> = [HTTP_2, HTTP_1].into_iter().filter(|name| offered.contains(name)).collect();
        let has_offer = !protocols.is_empty();
        if !has_offer {
            protocols.push(HTTP_1);
        }
        let (server, protocol) =
            Server::over_tls(egress.clone(), target.clone(), stream, &keyring.client, &protocols).await;
        let mut config = (*keyring.authority.server(&target.host)?).clone();
        if has_offer {
            config.alpn_protocols = vec![protocol.to_vec()];
        }
        let client = start.into_stream(Arc::new(config)).await;
        let client = client.inspect_err(|error| report_distrust(&egress, error, &target))?;
        io::Result::Ok((client, server, protocol))
    };
    let (client, server, protocol) = tokio::time::timeout(CONNECT_TIMEOUT, handshake).await??;
    let interception = Interception::new(egress, keyring, target, server);
    if protocol == HTTP_2 { serve_http_2(interception, client).await } else { serve_http_1(interception, client).await }
}

fn check_name(egress: &Egress, named: Option<&str>, target: &Target) -> io::Result<()> {
    let names_target = match named {
        Some(named) => HostName::parse(named).as_ref() == Some(&target.host),
        None => matches!(target.host, HostName::Address(_)),
    };
    if names_target || target.host.is_local() {
        return Ok(());
    }
    let ruling = Ruling {
        rule: "its TLS names another host, or none".to_owned(),
        origin: Origin::Default,
        answer: Answer::Refused { remedy: Remedy::words("connect by the host's own name") },
    };
    egress.report_refusal(target, &ruling);
    Err(io::ErrorKind::PermissionDenied.into())
}

/// Browsers, and programs that pin a certificate, read none of the variables that name the session's authority.
fn report_distrust(egress: &Egress, error: &io::Error, target: &Target) {
    use AlertDescription::{BadCertificate, CertificateUnknown, UnknownCA};
    if let Some(rustls::Error::AlertReceived(BadCertificate | CertificateUnknown | UnknownCA)) =
        error.get_ref().and_then(|cause| cause.downcast_ref())
    {
        let hint = Notice::hint(format_args!(
            "a program rejected the certificate with which Cofferdam answers for {target}, a secret's host"
        ));
        let remedy = Remedy::words("have it trust $SSL_CERT_FILE, or give Chromium --ignore-certificate-errors");
        egress.listener.hint(hint.with_remedy(Goal::Unstated, remedy));
    }
}

async fn serve_http_1(interception: Interception, client: impl Stream) -> io::Result<()> {
    let service = service_fn(|request| async { Ok::<_, Infallible>(interception.respond(request).await) });
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(CONNECT_TIMEOUT).max_buf_size(MAX_BUFFER);
    server.preserve_header_case(true).title_case_headers(true).auto_date_header(false).half_close(false);
    server.serve_connection(TokioIo::new(client), service).with_upgrades().await.map_err(io::Error::other)?;
    interception.relay_websocket().await
}

async fn serve_http_2(interception: Interception, client: impl Stream) -> io::Result<()> {
    let interception = Arc::new(interception);
    let service = service_fn(move |request| {
        let interception = interception.clone();
        async move { Ok::<_, Infallible>(interception.respond(request).await) }
    });
    let mut server = http2::Builder::new(TokioExecutor::new());
    server.max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_BUFFER as u32).auto_date_header(false);
    server.serve_connection(TokioIo::new(client), service).await.map_err(io::Error::other)
}
