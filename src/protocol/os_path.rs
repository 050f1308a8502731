//! A serde adapter that carries paths as bytes. Serde's own refuses those that are not UTF-8.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(crate) trait Paths {
    type Raw: DeserializeOwned;
    fn to_raw(&self) -> impl Serialize;
    fn from_raw(raw: Self::Raw) -> Self;
}

impl Paths for PathBuf {
    type Raw = OsString;
    fn to_raw(&self) -> impl Serialize {
        OsStr::new(self)
    }
    fn from_raw(raw: OsString) -> Self {
        raw.into()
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

pub(crate) fn serialize<T: Paths, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    value.to_raw().serialize(serializer)
}

pub(crate) fn deserialize<'de, T: Paths, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::Raw::deserialize(deserializer).map(T::from_raw)
}
