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

use super::{Egress, Failure, PATIENCE, Route, Stream, Target, Traffic, connect, patiently};

/// The most that a request's line and headers may take.
const MAX_HEAD: usize = 128 << 10;
const HOP_BY_HOP: [&str; 6] = ["connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "upgrade"];

type Answer = Response<Either<Incoming, Full<Bytes>>>;
/// A CONNECT that has been granted, to be carried out once its answer is sent.
type Granted = Mutex<Option<(OnUpgrade, Target, TcpStream)>>;

pub(super) async fn serve(egress: Arc<Egress>, client: impl Stream) {
    let granted = Arc::new(Granted::default());
    let service = hyper::service::service_fn(|request| {
        let (egress, granted) = (egress.clone(), granted.clone());
        async move { Ok::<_, Infallible>(answer(&egress, request, &granted).await) }
    });
    let mut server = hyper::server::conn::http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(MAX_HEAD);
    // A client that hangs up ends its request, or a silent server would keep its place for ever.
    server.preserve_header_case(true).auto_date_header(false).half_close(false);
    let _ = server.serve_connection(TokioIo::new(client), service).with_upgrades().await;
    let tunnel = locked(&granted).take();
    if let Some((upgrade, target, server)) = tunnel
        && let Ok(client) = upgrade.await
    {
        egress.carry(TokioIo::new(client), &target, server).await;
    }
}

async fn answer(egress: &Egress, mut request: Request<Incoming>, granted: &Granted) -> Answer {
    let Some(target) = target_of(request.method(), request.uri()) else {
        return text(StatusCode::BAD_REQUEST, "this proxy takes CONNECT HOST:PORT, or a request for an http:// URL");
    };
    let result = if request.method() == Method::CONNECT {
        egress.dial(&target).await.map(|server| {
            *locked(granted) = Some((hyper::upgrade::on(&mut request), target.clone(), server));
            Response::new(Either::Right(Full::default()))
        })
    } else {
        forward(egress, &target, request).await
    };
    result.unwrap_or_else(|failure| match failure {
        Failure::Refused(ruling) => {
            let remedy = ruling.remedy().cloned().unwrap_or_default();
            // Its reader is inside, and may be a model.
            let ask = egress
                .judge
                .entry_for(&target)
                .map(|host| format!(", or ask the user to run `cofferdam allow {host}`"));
            let (rule, origin, ask) = (&ruling.rule, &ruling.origin, ask.unwrap_or_default());
            text(StatusCode::FORBIDDEN, &format!("refused {target}: {rule} ({origin}); to allow it: {remedy}{ask}"))
        }
        Failure::Unreachable(error) => text(StatusCode::BAD_GATEWAY, &format!("cannot reach {target}: {error}")),
    })
}

fn target_of(method: &Method, uri: &Uri) -> Option<Target> {
    let usual_port = if method == Method::CONNECT { None } else { Some((uri.scheme_str()? == "http").then_some(80)?) };
    let (host, port) = HostName::parse_with_port(uri.authority()?.as_str().rsplit('@').next()?)?;
    Some(Target { host, port: Some(port.or(usual_port)?) })
}

fn text(status: StatusCode, message: &str) -> Answer {
    let mut answer = Response::new(Either::Right(Full::from(format!("cofferdam: {message}\n"))));
    *answer.status_mut() = status;
    answer.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    answer
}

async fn forward(egress: &Egress, target: &Target, mut request: Request<Incoming>) -> Result<Answer, Failure> {
    // Written anew from what was judged, so that no other parser can read another host into it.
    let authority = if target.port == Some(80) { target.host.to_string() } else { target.to_string() };
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
    let path = if path.starts_with('/') { path.to_owned() } else { format!("/{path}") };
    let (server, uri, credentials) = patiently(async {
        Ok(match egress.route(target, Traffic::PlainHttp).await? {
            Route::Direct(addresses) => (connect(&addresses).await?, path, None),
            Route::Through(proxy) if !proxy.speaks_http() => (proxy.tunnel(target).await?, path, None),
            Route::Through(proxy) => (proxy.connect().await?, format!("http://{authority}{path}"), proxy.credentials),
        })
    })
    .await?;
    // A TRACE is answered with its own headers, and one of them would be the user's password.
    if credentials.is_some() && request.method() == Method::TRACE {
        return Ok(text(StatusCode::METHOD_NOT_ALLOWED, "TRACE is not passed to the host's proxy"));
    }
    *request.uri_mut() = uri.parse().map_err(io::Error::other)?;
    let headers = request.headers_mut();
    strip(headers);
    headers.insert(header::HOST, authority.parse().map_err(io::Error::other)?);
    headers.extend(credentials.map(|value| (header::PROXY_AUTHORIZATION, value)));

    let mut client = hyper::client::conn::http1::Builder::new();
    let (mut sender, connection) =
        client.preserve_header_case(true).handshake(TokioIo::new(server)).await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    let mut answer = sender.send_request(request).await.map_err(io::Error::other)?;
    strip(answer.headers_mut());
    Ok(answer.map(Either::Left))
}

fn strip(headers: &mut HeaderMap) {
    for name in HOP_BY_HOP {
        headers.remove(name);
    }
}
