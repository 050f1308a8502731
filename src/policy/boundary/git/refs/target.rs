//! What a ref points at.

use std::fmt;

use gix::ObjectId;
use gix::bstr::BString;

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Object(ObjectId),
    /// The full name of another ref.
    Symbolic(BString),
}

impl Target {
    /// The reverse of `to_string`.
    pub fn from_text(text: &str) -> Self {
        match ObjectId::from_hex(text.as_bytes()) {
            Ok(id) => Self::Object(id),
            Err(_) => Self::Symbolic(text.into()),
        }
    }

    /// As the file of a loose ref holds it.
    pub fn to_loose(&self) -> Vec<u8> {
        match self {
            Self::Object(id) => format!("{id}\n").into_bytes(),
            Self::Symbolic(name) => [b"ref: ", &name[..], b"\n"].concat(),
        }
    }

    pub fn object(&self) -> Option<ObjectId> {
        match self {
            Self::Object(id) => Some(*id),
            Self::Symbolic(_) => None,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object(id) => id.fmt(formatter),
            Self::Symbolic(name) => name.fmt(formatter),
        }
    }
}
