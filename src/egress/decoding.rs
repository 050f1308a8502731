//! Unpacking a compressed reply as it streams, so that it can be searched for secrets.

use std::io;
use std::pin::Pin;

use async_compression::tokio::bufread::{BrotliDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder};
use bytes::Bytes;
use cofferdam_protocol::CHUNK;
use futures::TryStreamExt;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use hyper::header::{self, HeaderMap};
use tokio::io::AsyncRead;
use tokio_util::io::{ReaderStream, StreamReader};

pub(super) type AnyBody = UnsyncBoxBody<Bytes, io::Error>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Coding {
    Identity,
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

impl Coding {
    /// None for a coding that cannot be unpacked, or for several.
    pub(super) fn of(reply: &HeaderMap) -> Option<Self> {
        let has_only = |name: &str, usual: &str| {
            reply.get_all(name).iter().all(|it| it.as_bytes().eq_ignore_ascii_case(usual.as_bytes()))
        };
        if !has_only("transfer-encoding", "chunked") || !has_only("grpc-encoding", "identity") {
            return None;
        }
        let named: Vec<_> = reply.get_all(header::CONTENT_ENCODING).iter().collect();
        let name = match named[..] {
            [] => return Some(Self::Identity),
            [name] => name.as_bytes().to_ascii_lowercase(),
            _ => return None,
        };
        match &name[..] {
            b"identity" | b"" => Some(Self::Identity),
            b"gzip" | b"x-gzip" => Some(Self::Gzip),
            b"deflate" => Some(Self::Deflate),
            b"br" => Some(Self::Brotli),
            b"zstd" => Some(Self::Zstd),
            _ => None,
        }
    }

    /// It is unpacked only as fast as the command reads, so a small body that unpacks to a huge one takes no memory.
    pub(super) fn decode(self, body: AnyBody) -> AnyBody {
        let packed = |body: AnyBody| StreamReader::new(body.into_data_stream());
        let reader: Pin<Box<dyn AsyncRead + Send>> = match self {
            Self::Identity => return body,
            Self::Gzip => {
                let mut decoder = GzipDecoder::new(packed(body));
                decoder.multiple_members(true);
                Box::pin(decoder)
            }
            Self::Deflate => Box::pin(ZlibDecoder::new(packed(body))),
            Self::Brotli => Box::pin(BrotliDecoder::new(packed(body))),
            Self::Zstd => {
                let mut decoder = ZstdDecoder::new(packed(body));
                decoder.multiple_members(true);
                Box::pin(decoder)
            }
        };
        StreamBody::new(ReaderStream::with_capacity(reader, CHUNK).map_ok(Frame::data)).boxed_unsync()
    }
}
