//! A serde adapter that carries paths and words as bytes, the same from every system, and paths with `/`.
//!
//! Serde's own refuses a path that is not UTF-8, and writes an `OsString` in a form that only its own system reads.

use std::borrow::Cow;
use std::ffi::OsString;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::names::SYSTEM;
use crate::portable::OsStringExt;

/// Named as serde names it on Unix, since stored formats have that.
#[derive(Serialize, Deserialize)]
#[serde(rename = "OsString")]
pub enum Bytes<'a> {
    Unix(Cow<'a, [u8]>),
}

pub trait Paths {
    type Raw: DeserializeOwned;
    fn to_raw(&self) -> impl Serialize;
    fn from_raw(raw: Self::Raw) -> Self;
}

impl Paths for OsString {
    type Raw = Bytes<'static>;
    fn to_raw(&self) -> impl Serialize {
        Bytes::Unix(self.as_encoded_bytes().into())
    }
    fn from_raw(Bytes::Unix(bytes): Self::Raw) -> Self {
        Self::from_vec(bytes.into_owned())
    }
}

impl Paths for PathBuf {
    type Raw = Bytes<'static>;
    fn to_raw(&self) -> impl Serialize {
        Bytes::Unix(SYSTEM.with_slashes(self))
    }
    fn from_raw(Bytes::Unix(bytes): Self::Raw) -> Self {
        OsString::from_vec(SYSTEM.with_own_separators(bytes.into_owned())).into()
    }
}

impl<A: Paths, B: Paths> Paths for (A, B) {
    type Raw = (A::Raw, B::Raw);
    fn to_raw(&self) -> impl Serialize {
        (self.0.to_raw(), self.1.to_raw())
    }
    fn from_raw(raw: Self::Raw) -> Self {
        (A::from_raw(raw.0), B::from_raw(raw.1))
    }
}

impl<T: Paths> Paths for Option<T> {
    type Raw = Option<T::Raw>;
    fn to_raw(&self) -> impl Serialize {
        self.as_ref().map(T::to_raw)
    }
    fn from_raw(raw: Self::Raw) -> Self {
        raw.map(T::from_raw)
    }
}

impl<T: Paths> Paths for Vec<T> {
    type Raw = Vec<T::Raw>;
    fn to_raw(&self) -> impl Serialize {
        self.iter().map(T::to_raw).collect::<Vec<_>>()
    }
    fn from_raw(raw: Self::Raw) -> Self {
        raw.into_iter().map(T::from_raw).collect()
    }
}

pub fn serialize<T: Paths, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    value.to_raw().serialize(serializer)
}

pub fn deserialize<'de, T: Paths, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::Raw::deserialize(deserializer).map(T::from_raw)
}
