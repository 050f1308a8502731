//! The format of a repository: its hash function, and how it stores refs.

use std::path::Path;

use cofferdam_base::error::Result;
use gix::hash::Kind;

use super::config::{self, Config};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Format {
    pub hash: Kind,
    pub refs: RefStorage,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RefStorage {
    /// One file for each ref, and `packed-refs`.
    Files,
    Reftable,
}

impl Format {
    /// `common` is the git folder that holds the config. As in git, the files that it includes have no say.
    pub fn read(common: &Path) -> Result<Self> {
        let config = Config::of(config::entries(&common.join("config"))?);
        let hash = match config.values("extensions", "objectformat").next_back() {
            Some(b"sha256") => Kind::Sha256,
            _ => Kind::Sha1,
        };
        let refs = match config.values("extensions", "refstorage").next_back() {
            Some(b"reftable") => RefStorage::Reftable,
            _ => RefStorage::Files,
        };
        Ok(Self { hash, refs })
    }
}
