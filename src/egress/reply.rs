//! A reply from a secret's host, as a command gets it: streamed, and without the secret. What cannot be read is not passed on.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::Response;
use hyper::body::{Body, Frame, Incoming};
use hyper::header::{self, HeaderValue};

use super::scrub::Scrubber;

/// Headers that describe the connection to the server, or would send the command around the relay.
const DROPPED_HEADERS: [&str; 6] = ["connection", "keep-alive", "transfer-encoding", "trailer", "upgrade", "alt-svc"];

pub(super) struct ScrubbedBody {
    /// `None` once the body has ended.
    body: Option<Incoming>,
    scrubber: Arc<Scrubber>,
    /// Bytes held back because a secret could continue in the next chunk.
    held: Vec<u8>,
    /// Whether the body has no length or chunks, and so ends only with the connection.
    is_unframed: bool,
}

pub(super) fn scrubbed(reply: Response<Incoming>, scrubber: Arc<Scrubber>) -> io::Result<Response<ScrubbedBody>> {
    let (head, body) = reply.into_parts();
    let has_only = |name, usual: &str| {
        head.headers.get_all(name).iter().all(|it| it.as_bytes().eq_ignore_ascii_case(usual.as_bytes()))
    };
    let is_plain = has_only(header::CONTENT_ENCODING, "identity") && has_only(header::TRANSFER_ENCODING, "chunked");
    if !is_plain && !body.is_end_stream() {
        return Err(io::Error::other(
            "its reply is compressed, though that was not asked for, and cannot be checked for the secret",
        ));
    }
    let is_chunked = head.headers.contains_key(header::TRANSFER_ENCODING);
    let is_unframed = !is_chunked && !head.headers.contains_key(header::CONTENT_LENGTH);
    // A new response drops the status line's text and the letter case of header names, which could carry a secret.
    let mut response =
        Response::new(ScrubbedBody { body: Some(body), scrubber: scrubber.clone(), held: Vec::new(), is_unframed });
    *response.status_mut() = head.status;
    for (name, value) in &head.headers {
        let is_dropped = DROPPED_HEADERS.contains(&name.as_str()) || (is_chunked && name == header::CONTENT_LENGTH);
        if !is_dropped && !scrubber.is_in_header_name(name.as_str()) {
            let value = HeaderValue::from_bytes(&scrubber.scrub_all(value.as_bytes())).map_err(io::Error::other)?;
            response.headers_mut().append(name, value);
        }
    }
    Ok(response)
}

/// Many servers close the connection without TLS's `close_notify`.
fn is_abrupt_end(error: &hyper::Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
}

impl Body for ScrubbedBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Self { body: rest, scrubber, held, is_unframed } = self.get_mut();
        while let Some(body) = rest {
            let data = match ready!(Pin::new(body).poll_frame(context)) {
                // Trailers are left out.
                Some(Ok(frame)) => scrubber.push(held, frame.into_data().unwrap_or_default()),
                Some(Err(error)) if !(*is_unframed && is_abrupt_end(&error)) => return Poll::Ready(Some(Err(error))),
                Some(Err(_)) | None => {
                    *rest = None;
                    scrubber.scrub_all(held).into()
                }
            };
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
        }
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(|body| body.is_end_stream() && self.held.is_empty())
    }
}
