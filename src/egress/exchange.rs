//! One request to a secret's host, and its reply: the secret goes in on the way out, and comes out on the way back.

use std::io;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use cofferdam_base::notice::{Goal, Notice};
use cofferdam_base::remedy::Remedy;
use cofferdam_base::tasks::locked;
use cofferdam_policy::settings::{Origin, SecretRoute, Sourced};
use http_body_util::{BodyExt, Either, Empty, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode, Version};
use hyper_util::rt::TokioIo;

use super::decoding::AnyBody;
use super::dial::{Egress, Failure};
use super::http::text_response;
use super::issued::{self, Search};
use super::keyring::{Credential, Keyring, Keys};
use super::listener::SecretUse;
use super::reply::{self, Inspection, ScrubbedBody};
use super::scrub::{Replacement, Scrubber};
use super::server::Server;
use super::swap::{Refusal, Swapped, swap};
use super::{Answer, Ruling, Target, misuse, websocket};

const HOP_BY_HOP: [&str; 3] = ["connection", "keep-alive", "proxy-connection"];
/// A body of a known length up to this can be sent again after a renewal, and searched for a placeholder.
const MAX_KEPT_BODY: u64 = 256 << 10;

type Reply = Response<Either<ScrubbedBody, Full<Bytes>>>;

/// What the requests of one connection share.
pub(super) struct Interception {
    egress: Arc<Egress>,
    keyring: Arc<Keyring>,
    target: Target,
    server: Server,
    scrubber: Mutex<Option<CachedScrubber>>,
    websocket: Mutex<Option<PendingWebSocket>>,
}

/// A scrubber for `keys` that also knows the Basic credentials that were last sent.
struct CachedScrubber {
    keys: Arc<Keys>,
    basic_forms: Vec<Replacement>,
    scrubber: Arc<Scrubber>,
}

/// A WebSocket that the server has accepted. Relaying starts once the command has that response.
struct PendingWebSocket {
    client: OnUpgrade,
    server: OnUpgrade,
    scrubber: Arc<Scrubber>,
}

/// A server's answer to a request.
struct Answered {
    reply: Response<Incoming>,
    /// The credentials that were sent.
    used: Vec<Credential>,
    basic_forms: Vec<Replacement>,
}

/// What became of a request that wanted a secret.
#[derive(Clone, Copy, PartialEq)]
enum Delivery {
    Sent,
    Refused,
}

fn body_of(bytes: &Bytes) -> AnyBody {
    if bytes.is_empty() {
        return Empty::new().map_err(io::Error::other).boxed_unsync();
    }
    Full::new(bytes.clone()).map_err(io::Error::other).boxed_unsync()
}

/// Removes what concerns only the connection to the relay. Returns the command's side of a WebSocket, if it asks for one.
fn prepare(head: &mut Parts) -> Option<OnUpgrade> {
    let is_websocket =
        head.headers.get(header::UPGRADE).is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"));
    for name in HOP_BY_HOP {
        head.headers.remove(name);
    }
    // Over HTTP/2, gRPC needs its `te`.
    if head.version != Version::HTTP_2 {
        head.version = Version::HTTP_11;
        head.headers.remove(header::TE);
    }
    let upgrade = head.extensions.remove::<OnUpgrade>();
    if !is_websocket {
        head.headers.remove(header::UPGRADE);
        return None;
    }
    head.headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    upgrade
}

impl Interception {
    pub(super) fn new(egress: Arc<Egress>, keyring: Arc<Keyring>, target: Target, server: Server) -> Self {
        Self { egress, keyring, target, server, scrubber: Mutex::default(), websocket: Mutex::default() }
    }

    /// Does nothing unless the last reply has accepted a WebSocket.
    pub(super) async fn relay_websocket(&self) -> io::Result<()> {
        let websocket = locked(&self.websocket).take();
        if let Some(PendingWebSocket { client, server, scrubber }) = websocket {
            let (client, server) = tokio::try_join!(client, server).map_err(io::Error::other)?;
            websocket::relay(TokioIo::new(client), TokioIo::new(server), &scrubber).await;
        }
        Ok(())
    }

    pub(super) async fn respond(&self, request: Request<Incoming>) -> Reply {
        let why = match self.forward(request).await {
            Ok(reply) => return reply,
            Err(Failure::Refused(ruling)) => ruling.rule,
            Err(Failure::Unreachable(error)) => error.to_string(),
        };
        let message = format!("cannot get an answer from {}: {why}", self.target);
        let scrubbed = self.keyring.keys().scrubber.scrub_all(message.as_bytes());
        text_response(StatusCode::BAD_GATEWAY, String::from_utf8_lossy(&scrubbed))
    }

    async fn forward(&self, request: Request<Incoming>) -> Result<Reply, Failure> {
        let (mut given, body) = request.into_parts();
        let upgrade = prepare(&mut given);
        let keys = self.keyring.keys();
        let credentials = keys.for_target(&self.target);
        let mut head = given.clone();
        let swapped = match swap(&mut head, &self.target, &credentials) {
            Ok(swapped) => swapped,
            Err(refusal) => return Ok(self.refusal_reply(refusal, &given)),
        };
        let is_small = body.size_hint().upper().is_some_and(|size| size <= MAX_KEPT_BODY);
        let is_worth_keeping = swapped.used.is_empty() || swapped.used.iter().any(|used| used.is_renewable());
        let (body, kept) = if is_small && is_worth_keeping {
            let bytes = body.collect().await.map_err(io::Error::other)?.to_bytes();
            (body_of(&bytes), Some(bytes))
        } else {
            (body.map_err(io::Error::other).boxed_unsync(), None)
        };
        self.report_misuse(&given, kept.as_deref().unwrap_or_default(), &credentials, &swapped);

        let mut answered = self.send(head, body, swapped).await?;
        if answered.reply.status() == StatusCode::UNAUTHORIZED
            && self.renew(&answered.used).await
            && let Some(bytes) = &kept
        {
            let keys = self.keyring.keys();
            let mut head = given.clone();
            if let Ok(swapped) = swap(&mut head, &self.target, &keys.for_target(&self.target)) {
                drop(answered);
                answered = self.send(head, body_of(bytes), swapped).await?;
            }
        }
        Ok(self.pass_on(answered, given.uri.path(), upgrade).await?)
    }

    async fn send(&self, head: Parts, body: AnyBody, swapped: Swapped<'_>) -> Result<Answered, Failure> {
        let logged = self.in_log(&head);
        let reply = self.server.send(Request::from_parts(head, body));
        for credential in &swapped.used {
            self.log_secret_use(&credential.route, &logged, Delivery::Sent);
        }
        let used = swapped.used.into_iter().cloned().collect();
        Ok(Answered { reply: reply.await?, used, basic_forms: swapped.basic_forms })
    }

    /// Returns whether one of the credentials has a new value.
    async fn renew(&self, rejected: &[Credential]) -> bool {
        let mut has_new = false;
        for credential in rejected.iter().filter(|credential| credential.is_renewable()) {
            match self.keyring.renew(credential).await {
                Ok(is_new) => has_new |= is_new,
                Err(error) => {
                    let name = &credential.route.value.name;
                    let hint = Notice::hint(format_args!(
                        "{} turned {name} down, and it was not renewed: {error}",
                        self.target
                    ));
                    let remedy = Remedy::words(error.remedy().unwrap_or("log in again, outside the sandbox"));
                    self.egress.listener.hint(hint.with_remedy(Goal::Unstated, remedy));
                }
            }
        }
        has_new
    }

    async fn pass_on(&self, answered: Answered, request_path: &str, upgrade: Option<OnUpgrade>) -> io::Result<Reply> {
        let Answered { mut reply, used, basic_forms } = answered;
        let mut inspection = None;
        if let Some(parent) = used.into_iter().next()
            && (reply.status().is_success() || reply.status().is_redirection())
        {
            let in_headers = issued::in_headers(reply.headers());
            if !in_headers.is_empty() {
                self.keyring.learn(&in_headers, &parent)?;
            }
            if let Some(search) = Search::of(request_path, reply.headers()) {
                let keyring = self.keyring.clone();
                let basic_forms = basic_forms.clone();
                let egress = self.egress.clone();
                let target = self.target.clone();
                let learn = move |tokens: &[String]| {
                    if !keyring.keys().has_issued() {
                        egress.listener.hint(issued::notice(&target, &parent.route.value.name));
                    }
                    keyring.learn(tokens, &parent)?.scrubber_with(&basic_forms)
                };
                inspection = Some(Inspection { search, learn: Box::new(learn) });
            }
        }
        let scrubber = self.scrubber_for(basic_forms)?;
        let is_switching = reply.status() == StatusCode::SWITCHING_PROTOCOLS;
        if is_switching {
            let client = upgrade
                .ok_or_else(|| io::Error::other("it switched to a protocol that cannot be checked for the secret"))?;
            *locked(&self.websocket) =
                Some(PendingWebSocket { client, server: hyper::upgrade::on(&mut reply), scrubber: scrubber.clone() });
        }
        let Some(mut reply) = reply::scrubbed(reply, scrubber, inspection).await? else {
            let rule = "its reply is packed in a way that cannot be checked for the secret";
            return Ok(self.refuse(StatusCode::BAD_GATEWAY, rule, &Origin::Default, "run this outside the sandbox"));
        };
        if is_switching {
            reply.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
            reply.headers_mut().insert(header::UPGRADE, HeaderValue::from_static("websocket"));
        }
        Ok(reply.map(Either::Left))
    }

    fn scrubber_for(&self, basic_forms: Vec<Replacement>) -> io::Result<Arc<Scrubber>> {
        let keys = self.keyring.keys();
        let mut last = locked(&self.scrubber);
        let basic_forms = match &*last {
            Some(last) if basic_forms.is_empty() => last.basic_forms.clone(),
            _ => basic_forms,
        };
        if let Some(last) = &*last
            && Arc::ptr_eq(&last.keys, &keys)
            && last.basic_forms == basic_forms
        {
            return Ok(last.scrubber.clone());
        }
        let scrubber = keys.scrubber_with(&basic_forms)?;
        *last = Some(CachedScrubber { keys, basic_forms, scrubber: scrubber.clone() });
        Ok(scrubber)
    }

    fn report_misuse(&self, given: &Parts, body: &[u8], credentials: &[&Credential], swapped: &Swapped<'_>) {
        let misuse = if swapped.used.is_empty() { misuse::find(given, body, credentials) } else { None };
        if let Some((misuse, credential)) = misuse {
            self.egress.listener.hint(misuse.hint(&credential.route.value.name, &self.target));
        } else if let Some(name) = &swapped.foreign {
            let hint = Notice::hint(format_args!(
                "{} did not get the header {name}, which held none of its secrets",
                self.target
            ));
            self.egress
                .listener
                .hint(hint.with_remedy(Goal::Allow, Remedy::words("give that login with --secret too")));
        }
    }

    /// Reports a refusal to the user, and returns the reply for the command.
    fn refuse(&self, status: StatusCode, rule: &str, origin: &Origin, remedy: &str) -> Reply {
        let answer = Answer::Refused { remedy: Remedy::words(remedy) };
        self.egress.report_refusal(&self.target, &Ruling { rule: rule.to_owned(), origin: origin.clone(), answer });
        text_response(status, format_args!("refused a request to {}: {rule}; to allow it: {remedy}", self.target))
    }

    fn refusal_reply(&self, refusal: Refusal<'_>, head: &Parts) -> Reply {
        match refusal {
            Refusal::OtherHost => {
                let rule = "its Host is not the host that it connected to";
                self.refuse(StatusCode::MISDIRECTED_REQUEST, rule, &Origin::Default, "connect to that host itself")
            }
            Refusal::Method => {
                let rule = "its method could give a secret away";
                self.refuse(StatusCode::METHOD_NOT_ALLOWED, rule, &Origin::Default, "use another")
            }
            Refusal::Limits(route) => {
                self.log_secret_use(route, &self.in_log(head), Delivery::Refused);
                let limits = route.value.limits().replacen(',', "", 1);
                let rule = format!("the secret {} goes there{limits}", route.value.name);
                self.refuse(StatusCode::FORBIDDEN, &rule, &route.origin, "give the secret this method and path")
            }
        }
    }

    fn in_log(&self, request: &Parts) -> String {
        format!("{:.32} https://{}{:.256}", request.method.as_str(), self.target, request.uri.path())
    }

    fn log_secret_use(&self, route: &Sourced<SecretRoute>, request: &str, delivery: Delivery) {
        self.egress.listener.secret_used(SecretUse {
            name: route.value.name.clone(),
            origin: route.origin.clone(),
            request: request.to_owned(),
            is_sent: delivery == Delivery::Sent,
        });
    }
}
