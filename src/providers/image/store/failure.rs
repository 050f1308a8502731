//! The errors of an image that cannot be used.

use std::io;

use cofferdam_base::error::{Error, ErrorKind};

pub(super) fn damaged(why: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.to_string())
}

pub(super) fn unusable(image: &str, cause: &io::Error) -> Error {
    let remedy = match cause.kind() {
        io::ErrorKind::StorageFull => "free some space, as with `cofferdam prune`, or use a smaller image",
        _ => "fetch or build the image again, or use another",
    };
    Error::new(ErrorKind::Image, format_args!("cannot use the image {image}")).because(cause).with_remedy(remedy)
}
