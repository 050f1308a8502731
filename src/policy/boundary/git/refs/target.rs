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
