//! A connection to a secret's host. The relay ends the command's TLS, and makes its own to the server.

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
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode, Version};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::pki_types::ServerName;
use tokio::io::BufStream;
use tokio::net::TcpStream;
use tokio_rustls::{LazyConfigAcceptor, TlsConnector};

use super::dial::{Egress, Failure, PATIENCE, SecretUse, patiently};
use super::reply::{self, Scrubbed};
use super::scrub::{Pair, Scrubber};
use super::swap::{Refusal, Swapped, swap};
use super::vault::{self, Keyring};
use super::{Answer, Ruling, Stream, Target, websocket};

/// The most that a head may take, and what is read from either side at a time.
const MAX_BUFFER: usize = 256 << 10;
const HOP_BY_HOP: [&str; 4] = ["connection", "keep-alive", "proxy-connection", "te"];

type Reply = Response<Either<Scrubbed, Full<Bytes>>>;

struct Interception<'a> {
    egress: &'a Egress,
    keyring: &'a Keyring,
    target: &'a Target,
    /// The connection that was made when the command asked for one, until it is first used.
    dialled: Mutex<Option<TcpStream>>,
    server: Mutex<Option<SendRequest<Incoming>>>,
    /// For the Basic credentials that were last sent.
    scrubber: Mutex<(Vec<Pair>, Arc<Scrubber>)>,
    /// The command's side and the server's.
    websocket: Mutex<Option<(OnUpgrade, OnUpgrade, Arc<Scrubber>)>>,
}

fn buffered(stream: impl Stream) -> BufStream<impl Stream> {
    BufStream::with_capacity(CHUNK, CHUNK, stream)
}

pub(super) async fn serve(
    egress: &Egress,
    keyring: &Keyring,
    client: impl Stream,
    (target, server): (&Target, TcpStream),
) -> io::Result<()> {
    let (dialled, scrubber) = (Some(server).into(), (Vec::new(), keyring.scrubber.clone()).into());
    let own = Interception {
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
        let agrees = match (start.client_hello().server_name(), &target.host) {
            (Some(named), host) => HostName::parse(named).as_ref() == Some(host),
            (None, host) => matches!(host, HostName::Address(_)),
        };
        if !agrees {
            own.refuse("its TLS names another host, or none", &Origin::Default, "connect by the host's own name");
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        start.into_stream(keyring.authority.server(&target.host)?).await
    };
    let client = tokio::time::timeout(PATIENCE, handshake).await??;
    let service = hyper::service::service_fn(|request| async { Ok::<_, Infallible>(own.answer(request).await) });
    let mut server = hyper::server::conn::http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(MAX_BUFFER);
    server.preserve_header_case(true).title_case_headers(true).auto_date_header(false).half_close(false);
    server.serve_connection(TokioIo::new(client), service).with_upgrades().await.map_err(io::Error::other)?;
    let websocket = locked(&own.websocket).take();
    if let Some((client, server, scrubber)) = websocket {
        let (client, server) = tokio::try_join!(client, server).map_err(io::Error::other)?;
        websocket::relay(TokioIo::new(client), TokioIo::new(server), &scrubber).await;
    }
    Ok(())
}

fn text(status: StatusCode, message: impl std::fmt::Display) -> Reply {
    let mut reply = Response::new(Either::Right(Full::from(format!("cofferdam: {message}\n"))));
    *reply.status_mut() = status;
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    reply
}

impl Interception<'_> {
    /// Tells the user, and returns the words for the command.
    fn refuse(&self, rule: &str, origin: &Origin, remedy: &str) -> String {
        let ruling = Ruling {
            rule: rule.to_owned(),
            origin: origin.clone(),
            answer: Answer::Refused { remedy: Remedy::words(remedy) },
        };
        (self.egress.on_refusal)(self.target, &ruling);
        format!("refused a request to {}: {rule}; to allow it: {remedy}", self.target)
    }

    fn log(&self, route: &Sourced<SecretRoute>, request: &hyper::http::request::Parts, is_sent: bool) {
        let request = format!("{:.32} https://{}{:.256}", request.method.as_str(), self.target, request.uri.path());
        (self.egress.on_use)(SecretUse {
            name: route.value.name.clone(),
            origin: route.origin.clone(),
            request,
            is_sent,
        });
    }

    async fn answer(&self, request: Request<Incoming>) -> Reply {
        let (mut head, body) = request.into_parts();
        let is_websocket =
            head.headers.get(header::UPGRADE).is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"));
        HOP_BY_HOP
            .into_iter()
            .chain((!is_websocket).then_some("upgrade"))
            .for_each(|name| drop(head.headers.remove(name)));
        head.headers.extend(is_websocket.then_some((header::CONNECTION, HeaderValue::from_static("Upgrade"))));
        let swapped = match swap(&mut head, self.target, &self.keyring.for_target(self.target)) {
            Ok(swapped) => swapped,
            Err(Refusal::OtherHost) => {
                return text(
                    StatusCode::MISDIRECTED_REQUEST,
                    self.refuse(
                        "its Host is not the host that it connected to",
                        &Origin::Default,
                        "connect to that host itself",
                    ),
                );
            }
            Err(Refusal::Method) => {
                return text(
                    StatusCode::METHOD_NOT_ALLOWED,
                    self.refuse("its method could give a secret away", &Origin::Default, "use another"),
                );
            }
            Err(Refusal::Limits(route)) => {
                self.log(route, &head, false);
                let rule =
                    format!("the secret {} goes there{}", route.value.name, route.value.limits().replacen(',', "", 1));
                return text(
                    StatusCode::FORBIDDEN,
                    self.refuse(&rule, &route.origin, "give the secret this method and path"),
                );
            }
        };
        if let Some(name) = &swapped.foreign {
            let rule = format!("a header {name} was dropped, since it does not hold a secret's placeholder");
            self.refuse(&rule, &Origin::Default, "give that credential with --secret too");
        }
        let upgrade = head.extensions.remove::<OnUpgrade>().filter(|_| is_websocket);
        head.version = Version::HTTP_11;
        self.forward(Request::from_parts(head, body), swapped, upgrade).await.unwrap_or_else(|failure| {
            let why = match failure {
                Failure::Refused(ruling) => ruling.rule,
                Failure::Unreachable(error) => error.to_string(),
            };
            let message = format!("cannot get an answer from {}: {why}", self.target);
            text(StatusCode::BAD_GATEWAY, String::from_utf8_lossy(&self.keyring.scrubber.whole(message.as_bytes())))
        })
    }

    async fn forward(
        &self,
        request: Request<Incoming>,
        swapped: Swapped<'_>,
        upgrade: Option<OnUpgrade>,
    ) -> Result<Reply, Failure> {
        let scrubber = self.scrubber_for(swapped.basic_forms)?;
        let (mut kept, mut server) = (locked(&self.server).take(), None);
        if let Some(open) = &mut kept
            && open.ready().await.is_ok()
        {
            server = kept;
        }
        let mut server = match server {
            Some(server) => server,
            None => patiently(self.connect()).await?,
        };
        let (head, body) = request.into_parts();
        swapped.used.iter().for_each(|route| self.log(route, &head, true));
        let mut reply = match server.try_send_request(Request::from_parts(head, body)).await {
            Ok(reply) => reply,
            // The request comes back only if the server closed an idle connection just then, and has had nothing of it.
            Err(mut error) => {
                let request = error.take_message().ok_or_else(|| io::Error::other(error.into_error()))?;
                server = patiently(self.connect()).await?;
                server.send_request(request).await.map_err(io::Error::other)?
            }
        };
        *locked(&self.server) = Some(server);
        let is_switching = reply.status() == StatusCode::SWITCHING_PROTOCOLS;
        if is_switching {
            let client = upgrade
                .ok_or_else(|| io::Error::other("it switched to a protocol that cannot be checked for the secret"))?;
            *locked(&self.websocket) = Some((client, hyper::upgrade::on(&mut reply), scrubber.clone()));
        }
        let mut reply = reply::scrubbed(reply, scrubber)?;
        let switch =
            [(header::CONNECTION, "Upgrade"), (header::UPGRADE, "websocket")].into_iter().filter(|_| is_switching);
        reply.headers_mut().extend(switch.map(|(name, value)| (name, HeaderValue::from_static(value))));
        Ok(reply.map(Either::Left))
    }

    fn scrubber_for(&self, basic_forms: Vec<Pair>) -> io::Result<Arc<Scrubber>> {
        let mut last = locked(&self.scrubber);
        if !basic_forms.is_empty() && last.0 != basic_forms {
            let all = [basic_forms.clone(), vault::forms(&self.keyring.credentials)].concat();
            *last = (basic_forms, Scrubber::new(all)?.into());
        }
        Ok(last.1.clone())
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
