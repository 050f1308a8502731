//! A reply from a secret's host, as a command gets it: streamed, and without the secret. What cannot be read is not passed on.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Response, Version};

use super::decoding::{AnyBody, Coding};
use super::grpc::MessageEnds;
use super::issued::Search;
use super::scrub::Scrubber;

/// Headers that describe the connection to the server, would send the command around the relay, or hold a login.
const DROPPED_HEADERS: [&str; 7] =
    ["connection", "keep-alive", "transfer-encoding", "trailer", "upgrade", "alt-svc", "set-cookie"];

/// Takes the credentials that a body issues, and returns a scrubber that knows them too.
pub(super) type Learn = Box<dyn FnOnce(&[String]) -> io::Result<Arc<Scrubber>> + Send>;

/// The search for issued credentials. Nothing of the body is passed on until it is over.
pub(super) struct Inspection {
    pub(super) search: Search,
    pub(super) learn: Learn,
}

pub(super) struct ScrubbedBody {
    /// `None` once the data has ended.
    body: Option<AnyBody>,
    scrubber: Arc<Scrubber>,
    inspection: Option<Inspection>,
    /// Scrubbed already, and waiting only for the head to go.
    first: Option<Frame<Bytes>>,
    /// Bytes held back for the inspection, or because a secret could continue in the next chunk.
    held: Vec<u8>,
    /// They follow the last data.
    trailers: Option<HeaderMap>,
    /// Only for gRPC.
    messages: Option<MessageEnds>,
    /// Whether the body has no length or chunks, and so ends only with the connection.
    is_unframed: bool,
}

/// None if the reply is packed in a way that cannot be searched.
pub(super) async fn scrubbed(
    reply: Response<Incoming>,
    scrubber: Arc<Scrubber>,
    inspection: Option<Inspection>,
) -> io::Result<Option<Response<ScrubbedBody>>> {
    let (mut head, body) = reply.into_parts();
    let coding = if body.is_end_stream() { Some(Coding::Identity) } else { Coding::of(&head.headers) };
    let Some(coding) = coding else { return Ok(None) };
    let is_chunked = head.headers.contains_key(header::TRANSFER_ENCODING);
    let is_unframed =
        head.version != Version::HTTP_2 && !is_chunked && !head.headers.contains_key(header::CONTENT_LENGTH);
    if coding != Coding::Identity {
        head.headers.remove(header::CONTENT_ENCODING);
    }
    if is_chunked || coding != Coding::Identity {
        head.headers.remove(header::CONTENT_LENGTH);
    }
    let is_grpc =
        head.headers.get(header::CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"application/grpc"));
    // A header may repeat what the body issues. Other replies do not wait, since a stream may be silent for long.
    let head_waits = inspection.as_ref().is_some_and(|inspection| {
        inspection.search.is_login_path
            || head.headers.contains_key(header::CONTENT_LENGTH)
            || head.headers.contains_key(header::LOCATION)
    });
    let mut body = ScrubbedBody {
        body: Some(coding.decode(body.map_err(io::Error::other).boxed_unsync())),
        scrubber,
        inspection,
        first: None,
        held: Vec::new(),
        trailers: None,
        messages: is_grpc.then(MessageEnds::default),
        is_unframed,
    };
    if head_waits {
        body.first = body.frame().await.transpose()?;
    }
    let headers = scrubbed_headers(&head.headers, &body.scrubber);
    // A new response drops the status line's text and the letter case of header names, which could carry a secret.
    let mut response = Response::new(body);
    *response.status_mut() = head.status;
    *response.headers_mut() = headers;
    Ok(Some(response))
}

fn scrubbed_headers(headers: &HeaderMap, scrubber: &Scrubber) -> HeaderMap {
    let mut kept = HeaderMap::new();
    for (name, value) in headers {
        if !DROPPED_HEADERS.contains(&name.as_str())
            && !scrubber.is_in_header_name(name.as_str())
            && let Ok(value) = HeaderValue::from_bytes(&scrubber.scrub_all(value.as_bytes()))
        {
            kept.append(name, value);
        }
    }
    kept
}

/// Many servers close the connection without TLS's `close_notify`.
fn is_abrupt_end(error: &io::Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
}

impl ScrubbedBody {
    /// What can be passed on now that `chunk` has come.
    fn take(&mut self, mut chunk: Bytes) -> io::Result<Bytes> {
        let has_ended = self.body.is_none();
        let ends_message = self.messages.as_mut().is_some_and(|messages| messages.ends_with(&chunk));
        if let Some(inspection) = self.inspection.take() {
            self.held.extend_from_slice(&chunk);
            let Some(tokens) = inspection.search.tokens(&self.held, has_ended) else {
                self.inspection = Some(inspection);
                return Ok(Bytes::new());
            };
            if !tokens.is_empty() {
                self.scrubber = (inspection.learn)(&tokens)?;
            }
            chunk = std::mem::take(&mut self.held).into();
        }
        if has_ended || ends_message {
            return Ok(self.scrubber.scrub_all(&[&std::mem::take(&mut self.held)[..], &chunk].concat()).into());
        }
        Ok(self.scrubber.push(&mut self.held, chunk))
    }
}

impl Body for ScrubbedBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        if let Some(first) = this.first.take() {
            return Poll::Ready(Some(Ok(first)));
        }
        while let Some(body) = &mut this.body {
            let chunk = match ready!(Pin::new(body).poll_frame(context)).map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) => data,
                Some(Ok(Err(trailers))) => {
                    this.trailers = trailers.into_trailers().ok();
                    this.body = None;
                    Bytes::new()
                }
                Some(Err(error)) if !(this.is_unframed && is_abrupt_end(&error)) => {
                    return Poll::Ready(Some(Err(error)));
                }
                Some(Err(_)) | None => {
                    this.body = None;
                    Bytes::new()
                }
            };
            let data = this.take(chunk)?;
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
        }
        let trailers = this.trailers.take().map(|trailers| scrubbed_headers(&trailers, &this.scrubber));
        Poll::Ready(trailers.map(|trailers| Ok(Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        let has_more = self.first.is_some() || !self.held.is_empty() || self.trailers.is_some();
        self.body.as_ref().is_none_or(AnyBody::is_end_stream) && !has_more
    }
}
