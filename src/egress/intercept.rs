//! A connection to a secret's host. The relay terminates the command's TLS, and opens its own to the server.

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use cofferdam_base::remedy::Remedy;
use cofferdam_base::tasks::locked;
use cofferdam_policy::settings::{HostName, Origin, SecretRoute, Sourced};
use cofferdam_protocol::CHUNK;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::SendRequest;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode, Version};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::pki_types::ServerName;
use tokio::io::BufStream;
use tokio::net::TcpStream;
use tokio_rustls::{LazyConfigAcceptor, TlsConnector};

use super::dial::{CONNECT_TIMEOUT, Egress, Failure, SecretUse, with_connect_timeout};
use super::http::text_response;
use super::reply::{self, ScrubbedBody};
use super::scrub::{Replacement, Scrubber};
use super::swap::{Refusal, Swapped, swap};
use super::vault::{self, Keyring};
use super::{Answer, Ruling, Stream, Target, websocket};

/// The most that a head may take, and what is read from either side at a time.
const MAX_BUFFER: usize = 256 << 10;
const HOP_BY_HOP: [&str; 4] = ["connection", "keep-alive", "proxy-connection", "te"];

type Reply = Response<Either<ScrubbedBody, Full<Bytes>>>;

struct Interception<'a> {
    egress: &'a Egress,
    keyring: &'a Keyring,
    target: &'a Target,
    /// The connection that was made when the command asked for one, until it is first used.
    dialled: Mutex<Option<TcpStream>>,
    /// The open connection to the server, between requests.
    server: Mutex<Option<SendRequest<Incoming>>>,
    scrubber: Mutex<CachedScrubber>,
    websocket: Mutex<Option<PendingWebSocket>>,
}

/// A scrubber that also knows the Basic credentials that were last sent.
struct CachedScrubber {
    basic_forms: Vec<Replacement>,
    scrubber: Arc<Scrubber>,
}

/// A WebSocket that the server has accepted. Relaying starts once the command has that response.
struct PendingWebSocket {
    client: OnUpgrade,
    server: OnUpgrade,
    scrubber: Arc<Scrubber>,
}

/// What became of a request that wanted a secret.
#[derive(Clone, Copy, PartialEq)]
enum Delivery {
    Sent,
    Refused,
}

fn buffered(stream: impl Stream) -> BufStream<impl Stream> {
    BufStream::with_capacity(CHUNK, CHUNK, stream)
}

pub(super) async fn serve(
    egress: &Egress,
    keyring: &Keyring,
    client: impl Stream,
    target: &Target,
    server: TcpStream,
) -> io::Result<()> {
    let dialled = Mutex::new(Some(server));
    let scrubber = Mutex::new(CachedScrubber { basic_forms: Vec::new(), scrubber: keyring.scrubber.clone() });
    let interception = Interception {
        egress,
        keyring,
        target,
        dialled,
        server: Mutex::default(),
        scrubber,
        websocket: Mutex::default(),
    };
    let handshake = async {
        let start = LazyConfigAcceptor::new(Default::default(), buffered(client)).await?;
        let names_target = match (start.client_hello().server_name(), &target.host) {
            (Some(named), host) => HostName::parse(named).as_ref() == Some(host),
            (None, host) => matches!(host, HostName::Address(_)),
        };
        if !names_target {
            interception.refuse(
                "its TLS names another host, or none",
                &Origin::Default,
                "connect by the host's own name",
            );
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        start.into_stream(keyring.authority.server(&target.host)?).await
    };
    let client = tokio::time::timeout(CONNECT_TIMEOUT, handshake).await??;
    let service =
        hyper::service::service_fn(|request| async { Ok::<_, Infallible>(interception.respond(request).await) });
    let mut server = hyper::server::conn::http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(CONNECT_TIMEOUT).max_buf_size(MAX_BUFFER);
    server.preserve_header_case(true).title_case_headers(true).auto_date_header(false).half_close(false);
    server.serve_connection(TokioIo::new(client), service).with_upgrades().await.map_err(io::Error::other)?;
    let websocket = locked(&interception.websocket).take();
    if let Some(PendingWebSocket { client, server, scrubber }) = websocket {
        let (client, server) = tokio::try_join!(client, server).map_err(io::Error::other)?;
        websocket::relay(TokioIo::new(client), TokioIo::new(server), &scrubber).await;
    }
    Ok(())
}

impl Interception<'_> {
    /// Reports a refusal to the user, and returns the message for the command.
    fn refuse(&self, rule: &str, origin: &Origin, remedy: &str) -> String {
        let ruling = Ruling {
            rule: rule.to_owned(),
            origin: origin.clone(),
            answer: Answer::Refused { remedy: Remedy::words(remedy) },
        };
        (self.egress.on_refusal)(self.target, &ruling);
        format!("refused a request to {}: {rule}; to allow it: {remedy}", self.target)
    }

    fn log_secret_use(&self, route: &Sourced<SecretRoute>, request: &Parts, delivery: Delivery) {
        let request = format!("{:.32} https://{}{:.256}", request.method.as_str(), self.target, request.uri.path());
        (self.egress.on_secret_use)(SecretUse {
            name: route.value.name.clone(),
            origin: route.origin.clone(),
            request,
            is_sent: delivery == Delivery::Sent,
        });
    }

    async fn respond(&self, request: Request<Incoming>) -> Reply {
        let (mut head, body) = request.into_parts();
        let is_websocket =
            head.headers.get(header::UPGRADE).is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"));
        for name in HOP_BY_HOP {
            head.headers.remove(name);
        }
        if is_websocket {
            head.headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        } else {
            head.headers.remove(header::UPGRADE);
        }
        let swapped = match swap(&mut head, self.target, &self.keyring.for_target(self.target)) {
            Ok(swapped) => swapped,
            Err(refusal) => return self.refusal_reply(refusal, &head),
        };
        if let Some(name) = &swapped.foreign {
            let rule = format!("a header {name} was dropped, since it does not hold a secret's placeholder");
            self.refuse(&rule, &Origin::Default, "give that credential with --secret too");
        }
        let upgrade = head.extensions.remove::<OnUpgrade>();
        let upgrade = if is_websocket { upgrade } else { None };
        head.version = Version::HTTP_11;
        self.forward(Request::from_parts(head, body), swapped, upgrade).await.unwrap_or_else(|failure| {
            let why = match failure {
                Failure::Refused(ruling) => ruling.rule,
                Failure::Unreachable(error) => error.to_string(),
            };
            let message = format!("cannot get an answer from {}: {why}", self.target);
            text_response(
                StatusCode::BAD_GATEWAY,
                String::from_utf8_lossy(&self.keyring.scrubber.scrub_all(message.as_bytes())),
            )
        })
    }

    fn refusal_reply(&self, refusal: Refusal<'_>, head: &Parts) -> Reply {
        match refusal {
            Refusal::OtherHost => {
                let rule = "its Host is not the host that it connected to";
                let message = self.refuse(rule, &Origin::Default, "connect to that host itself");
                text_response(StatusCode::MISDIRECTED_REQUEST, message)
            }
            Refusal::Method => {
                let message = self.refuse("its method could give a secret away", &Origin::Default, "use another");
                text_response(StatusCode::METHOD_NOT_ALLOWED, message)
            }
            Refusal::Limits(route) => {
                self.log_secret_use(route, head, Delivery::Refused);
                let limits = route.value.limits().replacen(',', "", 1);
                let rule = format!("the secret {} goes there{limits}", route.value.name);
                let message = self.refuse(&rule, &route.origin, "give the secret this method and path");
                text_response(StatusCode::FORBIDDEN, message)
            }
        }
    }

    async fn forward(
        &self,
        request: Request<Incoming>,
        swapped: Swapped<'_>,
        upgrade: Option<OnUpgrade>,
    ) -> Result<Reply, Failure> {
        let scrubber = self.scrubber_for(swapped.basic_forms)?;
        let mut server = self.reuse_or_connect().await?;
        let (head, body) = request.into_parts();
        for route in &swapped.used {
            self.log_secret_use(route, &head, Delivery::Sent);
        }
        let mut reply = match server.try_send_request(Request::from_parts(head, body)).await {
            Ok(reply) => reply,
            // A retry is safe: hyper returns the request only if the server closed an idle connection before any of
            // it was sent.
            Err(mut error) => {
                let request = error.take_message().ok_or_else(|| io::Error::other(error.into_error()))?;
                server = with_connect_timeout(self.connect()).await?;
                server.send_request(request).await.map_err(io::Error::other)?
            }
        };
        *locked(&self.server) = Some(server);
        let is_switching = reply.status() == StatusCode::SWITCHING_PROTOCOLS;
        if is_switching {
            let client = upgrade
                .ok_or_else(|| io::Error::other("it switched to a protocol that cannot be checked for the secret"))?;
            *locked(&self.websocket) =
                Some(PendingWebSocket { client, server: hyper::upgrade::on(&mut reply), scrubber: scrubber.clone() });
        }
        let mut reply = reply::scrubbed(reply, scrubber)?;
        if is_switching {
            reply.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
            reply.headers_mut().insert(header::UPGRADE, HeaderValue::from_static("websocket"));
        }
        Ok(reply.map(Either::Left))
    }

    async fn reuse_or_connect(&self) -> Result<SendRequest<Incoming>, Failure> {
        let previous = locked(&self.server).take();
        if let Some(mut server) = previous
            && server.ready().await.is_ok()
        {
            return Ok(server);
        }
        with_connect_timeout(self.connect()).await
    }

    fn scrubber_for(&self, basic_forms: Vec<Replacement>) -> io::Result<Arc<Scrubber>> {
        let mut last = locked(&self.scrubber);
        if !basic_forms.is_empty() && last.basic_forms != basic_forms {
            let all = [basic_forms.clone(), vault::forms(&self.keyring.credentials)].concat();
            *last = CachedScrubber { basic_forms, scrubber: Scrubber::new(all)?.into() };
        }
        Ok(last.scrubber.clone())
    }

    async fn connect(&self) -> Result<SendRequest<Incoming>, Failure> {
        let dialled = locked(&self.dialled).take();
        let stream = match dialled {
            Some(stream) => stream,
            None => self.egress.dial(self.target).await?,
        };
        let name = match &self.target.host {
            HostName::Name(name) => ServerName::try_from(name.clone()).map_err(io::Error::other)?,
            HostName::Address(address) => (*address).into(),
        };
        let stream = TlsConnector::from(self.keyring.client.clone())
            .connect(name, buffered(stream))
            .await
            .inspect_err(|error| {
                if let Some(rustls::Error::InvalidCertificate(_)) =
                    error.get_ref().and_then(|cause| cause.downcast_ref())
                {
                    self.refuse(
                        "its certificate fails verification, so it was sent nothing",
                        &Origin::Default,
                        "name its authority's certificate in SSL_CERT_FILE as a session starts",
                    );
                }
            })?;
        let mut client = hyper::client::conn::http1::Builder::new();
        let (sender, connection) = client
            .preserve_header_case(true)
            .max_buf_size(MAX_BUFFER)
            .handshake(TokioIo::new(stream))
            .await
            .map_err(io::Error::other)?;
        tokio::spawn(connection.with_upgrades());
        Ok(sender)
    }
}
