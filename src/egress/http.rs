//! The HTTP proxy: CONNECT tunnels, and plain requests, each of which is judged by itself.

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use cofferdam_base::tasks::locked;
use cofferdam_policy::settings::HostName;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;

use super::{CONNECT_TIMEOUT, Egress, Failure, Route, Ruling, Stream, Target, Traffic, connect, with_connect_timeout};

/// The most that a request's line and headers may take.
const MAX_HEAD: usize = 128 << 10;
const HOP_BY_HOP: [&str; 6] = ["connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "upgrade"];

type ProxyResponse = Response<Either<Incoming, Full<Bytes>>>;

/// A CONNECT that has been granted. Relaying starts once its response is sent.
struct Tunnel {
    upgrade: OnUpgrade,
    target: Target,
    server: TcpStream,
}

pub(super) async fn serve(egress: Arc<Egress>, client: impl Stream) {
    let granted = Arc::new(Mutex::new(None));
    let service = hyper::service::service_fn(|request| {
        let egress = egress.clone();
        let granted = granted.clone();
        async move { Ok::<_, Infallible>(respond(&egress, request, &granted).await) }
    });
    let mut server = hyper::server::conn::http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(CONNECT_TIMEOUT).max_buf_size(MAX_HEAD);
    // A client that hangs up ends its request, or a silent server would keep its place for ever.
    server.preserve_header_case(true).auto_date_header(false).half_close(false);
    let _ = server.serve_connection(TokioIo::new(client), service).with_upgrades().await;
    let tunnel = locked(&granted).take();
    if let Some(Tunnel { upgrade, target, server }) = tunnel
        && let Ok(client) = upgrade.await
    {
        egress.relay(TokioIo::new(client), &target, server).await;
    }
}

async fn respond(egress: &Egress, request: Request<Incoming>, granted: &Mutex<Option<Tunnel>>) -> ProxyResponse {
    let Some(target) = target_of(request.method(), request.uri()) else {
        return text_response(
            StatusCode::BAD_REQUEST,
            "this proxy takes CONNECT HOST:PORT, or a request for an http:// URL",
        );
    };
    let result = if request.method() == Method::CONNECT {
        open_tunnel(egress, &target, request, granted).await
    } else {
        forward(egress, &target, request).await
    };
    match result {
        Ok(response) => response,
        Err(Failure::Refused(ruling)) => {
            text_response(StatusCode::FORBIDDEN, refusal_message(egress, &target, &ruling))
        }
        Err(Failure::Unreachable(error)) => {
            text_response(StatusCode::BAD_GATEWAY, format!("cannot reach {target}: {error}"))
        }
    }
}

async fn open_tunnel(
    egress: &Egress,
    target: &Target,
    mut request: Request<Incoming>,
    granted: &Mutex<Option<Tunnel>>,
) -> Result<ProxyResponse, Failure> {
    let server = egress.dial(target).await?;
    let upgrade = hyper::upgrade::on(&mut request);
    *locked(granted) = Some(Tunnel { upgrade, target: target.clone(), server });
    Ok(Response::new(Either::Right(Full::default())))
}

/// The reader is inside the sandbox, and may be a model.
fn refusal_message(egress: &Egress, target: &Target, ruling: &Ruling) -> String {
    let remedy = match egress.judge.allowlist_entry_for(target) {
        Some(host) => format!("ask the user to run `cofferdam allow {host}`"),
        None => ruling.remedy().cloned().unwrap_or_default().to_string(),
    };
    format!("refused {target}: {} ({}); to allow it: {remedy}", ruling.rule, ruling.origin)
}

fn target_of(method: &Method, uri: &Uri) -> Option<Target> {
    let default_port = if method == Method::CONNECT {
        None
    } else if uri.scheme_str() == Some("http") {
        Some(80)
    } else {
        return None;
    };
    let (host, port) = HostName::parse_with_port(uri.authority()?.as_str().rsplit('@').next()?)?;
    Some(Target { host, port: Some(port.or(default_port)?) })
}

/// A response of Cofferdam's own, in place of a server's.
pub(super) fn text_response<B>(
    status: StatusCode,
    message: impl std::fmt::Display,
) -> Response<Either<B, Full<Bytes>>> {
    let mut response = Response::new(Either::Right(Full::from(format!("cofferdam: {message}\n"))));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}

async fn forward(egress: &Egress, target: &Target, mut request: Request<Incoming>) -> Result<ProxyResponse, Failure> {
    // The authority is rebuilt from the judged target, so that no other parser can read another host into it.
    let authority = if target.port == Some(80) { target.host.to_string() } else { target.to_string() };
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
    let path = if path.starts_with('/') { path.to_owned() } else { format!("/{path}") };
    let judge = egress.judge_for(target).await;
    let (server, uri, credentials) = with_connect_timeout(async {
        Ok(match egress.route(&judge, target, Traffic::PlainHttp).await? {
            Route::Direct(addresses) => (connect(&addresses).await?, path, None),
            Route::Through(proxy) if !proxy.speaks_http() => (proxy.tunnel(target).await?, path, None),
            Route::Through(proxy) => (proxy.connect().await?, format!("http://{authority}{path}"), proxy.credentials),
        })
    })
    .await?;
    // A TRACE is answered with its own headers, and one of them would be the user's password.
    if credentials.is_some() && request.method() == Method::TRACE {
        return Ok(text_response(StatusCode::METHOD_NOT_ALLOWED, "TRACE is not passed to the host's proxy"));
    }
    *request.uri_mut() = uri.parse().map_err(io::Error::other)?;
    let headers = request.headers_mut();
    remove_hop_by_hop(headers);
    headers.insert(header::HOST, authority.parse().map_err(io::Error::other)?);
    if let Some(credentials) = credentials {
        headers.insert(header::PROXY_AUTHORIZATION, credentials);
    }

    let mut client = hyper::client::conn::http1::Builder::new();
    let (mut sender, connection) =
        client.preserve_header_case(true).handshake(TokioIo::new(server)).await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    let mut response = sender.send_request(request).await.map_err(io::Error::other)?;
    remove_hop_by_hop(response.headers_mut());
    Ok(response.map(Either::Left))
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    for name in HOP_BY_HOP {
        headers.remove(name);
    }
}
