//! What must hold for anything that a command sends to a secret's host, and for anything that host answers.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use cofferdam_policy::settings::{HostName, Secret, Sourced};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;

use super::keyring::{Credential, Keys, Kind};
use super::scrub::Scrubber;
use super::swap::swap;
use super::{Target, reply, websocket};

const VALUE: &str = "the-secret";

pub(crate) const SEEDS: &[&[u8]] = &[
    b"GET /ok/a%20b?c HTTP/1.1\r\nHost: a.test:443\r\nAuthorization: Basic bWU6WFhYWFhYWFhYWA==\r\n\r\n",
    b"POST /ok/git-upload-pack HTTP/1.1\r\nHost: a.test\r\nX-Api-Key: XXXXXXXXXX\r\n\
      Content-Type: application/x-git-upload-pack-request\r\nContent-Length: 1\r\n\r\nx",
    b"HTTP/1.1 200 the-secret\r\nA: the-secret\r\nThe-Secret: a\r\nTransfer-Encoding: chunked\r\n\r\n\
      6\r\nthe-se\r\n4\r\ncret\r\n0\r\nB: the-secret\r\n\r\n",
    b"\x01\x08a the-se\x89\x0athe-secret\x80\x04cret",
];

fn has_secret(bytes: &[u8]) -> bool {
    bytes.windows(VALUE.len()).any(|piece| piece == VALUE.as_bytes())
}

pub(crate) fn check(bytes: &[u8]) {
    let route = Sourced::option("--secret", "T@a.test/ok,read-only".parse().expect("a route"));
    let credential =
        Credential { route, value: Secret::new(VALUE), placeholder: "X".repeat(VALUE.len()), kind: Kind::Given };
    let scrubber = Keys::new(vec![credential.clone()]).expect("a scrubber").scrubber;
    tokio::runtime::Builder::new_current_thread().build().expect("a runtime").block_on(async {
        as_request(bytes, &credential).await;
        as_reply(bytes, scrubber.clone()).await;
        as_websocket(bytes, &scrubber).await;
    });
}

async fn as_request(bytes: &[u8], credential: &Credential) {
    let target = Target { host: HostName::parse("a.test").expect("a name"), port: Some(443) };
    let judge = |request: Request<Incoming>| {
        let (mut head, _) = request.into_parts();
        if let Ok(swapped) = swap(&mut head, &target, &[credential]) {
            let method = head.method.as_str();
            let path = percent_encoding::percent_decode_str(head.uri.path());
            let path = format!("{}/", path.decode_utf8_lossy());
            let is_within = path.starts_with("/ok/") && !path.contains("/../");
            let only_reads = ["GET", "HEAD", "OPTIONS"].contains(&method) || path.contains("/git-upload-pack/");
            assert!(swapped.used.is_empty() || (is_within && only_reads), "{method} {path}");
            assert!(!swapped.used.is_empty() || !head.headers.values().any(|value| value.is_sensitive()));
        }
        async { Ok::<_, Infallible>(Response::new(Empty::<Bytes>::new())) }
    };
    let stream = TokioIo::new(tokio::io::join(bytes, tokio::io::sink()));
    let mut server = hyper::server::conn::http1::Builder::new();
    let _ = server.half_close(true).serve_connection(stream, hyper::service::service_fn(judge)).await;
}

async fn as_reply(bytes: &[u8], scrubber: Arc<Scrubber>) {
    let (ours, mut theirs) = tokio::io::duplex(1 << 20);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(ours)).await.expect("a client");
    let asked = sender.send_request(Request::new(Empty::<Bytes>::new()));
    let answer = async {
        // An answer that comes before the request is refused unread.
        tokio::task::yield_now().await;
        let _ = theirs.write_all(bytes).await;
        let _ = theirs.shutdown().await;
    };
    let read = async move {
        let (head, mut body) = reply::scrubbed(asked.await.ok()?, scrubber, None).await.ok()??.into_parts();
        assert!(!head.headers.iter().any(|(name, value)| has_secret(name.as_ref()) || has_secret(value.as_bytes())));
        let mut got = Vec::new();
        while let Some(Ok(frame)) = body.frame().await {
            got.extend(frame.data_ref().into_iter().flatten());
            assert!(!frame.trailers_ref().into_iter().flatten().any(|(_, value)| has_secret(value.as_bytes())));
        }
        assert!(!has_secret(&got));
        Some(())
    };
    let _ = tokio::join!(biased; connection, answer, read);
}

async fn as_websocket(bytes: &[u8], scrubber: &Scrubber) {
    let mut got = Vec::new();
    let mut message = Vec::new();
    let _ = websocket::copy_to_client(bytes, &mut got, scrubber).await;
    let mut rest = &got[..];
    while let [start, short, after @ ..] = rest {
        let width = match short {
            126 => 2,
            127 => 8,
            _ => 0,
        };
        let long = after[..width].iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
        let (data, next) = after[width..].split_at(if width == 0 { usize::from(*short) } else { long });
        if start & websocket::CONTROL == 0 {
            message.extend(data);
            assert!(!has_secret(&message));
            if start & websocket::FINAL != 0 {
                message.clear();
            }
        }
        assert!(!has_secret(data));
        rest = next;
    }
}
