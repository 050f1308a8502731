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

/// They are about the other connection, or would send the command around the relay.
const DROPPED: [&str; 6] = ["connection", "keep-alive", "transfer-encoding", "trailer", "upgrade", "alt-svc"];

pub(super) struct Scrubbed {
    /// None once it has ended.
    body: Option<Incoming>,
    scrubber: Arc<Scrubber>,
    held: Vec<u8>,
    /// Whether only the connection's end says where it ends.
    is_unframed: bool,
}

pub(super) fn scrubbed(reply: Response<Incoming>, scrubber: Arc<Scrubber>) -> io::Result<Response<Scrubbed>> {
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
    // A new one, which has neither the status line's own text nor the letter case of the headers' names.
    let mut answer =
        Response::new(Scrubbed { body: Some(body), scrubber: scrubber.clone(), held: Vec::new(), is_unframed });
    *answer.status_mut() = head.status;
    for (name, value) in &head.headers {
        let is_dropped = DROPPED.contains(&name.as_str()) || (is_chunked && name == header::CONTENT_LENGTH);
        if !is_dropped && !scrubber.is_in_any_case(name.as_str()) {
            answer
                .headers_mut()
                .append(name, HeaderValue::from_bytes(&scrubber.whole(value.as_bytes())).map_err(io::Error::other)?);
        }
    }
    Ok(answer)
}

/// Many servers close without TLS's last word.
fn is_abrupt_end(error: &hyper::Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
}

impl Body for Scrubbed {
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
                    scrubber.whole(held).into()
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
