//! An image's configuration, and the digests that name its parts.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Write};
use std::io::{self, Read};
use std::path::PathBuf;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::failure::damaged;

/// Of a configuration, and of an archive's manifest.
pub(super) const MAX_DOCUMENT: u64 = 8 << 20;
/// Docker makes no more, and a mount's options have no room for many more.
const MAX_LAYERS: usize = 128;
const PREFIX: &str = "sha256:";

/// This machine's processor, as images name it.
pub(super) fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

/// A SHA-256 hash, which is safe to use as a file's name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Digest(String);

impl TryFrom<String> for Digest {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_hash = |hex: &str| hex.len() == 64 && hex.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
        if text.strip_prefix(PREFIX).is_some_and(is_hash) {
            Ok(Self(text))
        } else {
            Err(format!("{text:.80?} is no SHA-256 digest"))
        }
    }
}

impl Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Digest {
    pub(super) fn hex(&self) -> &str {
        &self.0[PREFIX.len()..]
    }

    /// As engines show it.
    pub(super) fn short(&self) -> &str {
        &self.hex()[..12]
    }
}

/// Hashes what is read through it.
pub(super) struct Hashing<R> {
    inner: R,
    hash: Sha256,
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        self.hash.update(&buffer[..length]);
        Ok(length)
    }
}

impl<R: Read> Hashing<R> {
    pub(super) fn new(inner: R) -> Self {
        Self { inner, hash: Sha256::new() }
    }

    /// Reads the rest. An error unless all of it has the digest `expected`.
    pub(super) fn verify(mut self, expected: &Digest) -> io::Result<()> {
        io::copy(&mut self, &mut io::sink())?;
        let mut found = PREFIX.to_owned();
        for byte in self.hash.finalize() {
            let _ = write!(found, "{byte:02x}");
        }
        if found != expected.0 {
            return Err(damaged(format_args!("the content has the wrong digest: {found}, and not {expected}")));
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Config {
    /// As `NAME=VALUE`.
    pub(super) variables: Vec<String>,
    pub(super) volumes: Vec<PathBuf>,
    pub(super) working_folder: String,
    pub(super) user: String,
    /// Of each layer's uncompressed content, the lowest first.
    pub(super) layers: Vec<Digest>,
}

#[derive(Deserialize)]
struct Document {
    os: String,
    architecture: String,
    config: Option<Process>,
    rootfs: Files,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Process {
    env: Option<Vec<String>>,
    volumes: Option<BTreeMap<PathBuf, IgnoredAny>>,
    working_dir: Option<String>,
    user: Option<String>,
}

#[derive(Deserialize)]
struct Files {
    diff_ids: Vec<Digest>,
}

impl Config {
    /// For an image whose manifest lists `layer_count` layers.
    pub(super) fn parse(bytes: &[u8], layer_count: usize) -> io::Result<Self> {
        if bytes.len() as u64 > MAX_DOCUMENT {
            return Err(damaged(format_args!("its configuration is over {} MiB", MAX_DOCUMENT >> 20)));
        }
        let document: Document = serde_json::from_slice(bytes)
            .map_err(|error| damaged(format_args!("its configuration is damaged: {error}")))?;
        if document.os != "linux" || document.architecture != architecture() {
            let platform = format!("{}/{}", document.os, document.architecture);
            return Err(damaged(format_args!(
                "it is for the platform {platform:.80?}, and not linux/{}",
                architecture()
            )));
        }
        let layers = document.rootfs.diff_ids;
        if layers.len() != layer_count {
            return Err(damaged("its manifest and its configuration list different layers"));
        }
        if !(1..=MAX_LAYERS).contains(&layer_count) {
            return Err(damaged(format_args!("it has {layer_count} layers, and may have 1 to {MAX_LAYERS}")));
        }
        let process = document.config.unwrap_or_default();
        Ok(Self {
            variables: process.env.unwrap_or_default(),
            volumes: process.volumes.unwrap_or_default().into_keys().filter(|folder| folder.has_root()).collect(),
            working_folder: process.working_dir.unwrap_or_default(),
            user: process.user.unwrap_or_default(),
            layers,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_digest_is_never_a_path(before in "[0-9a-f]{60,62}", after in "[0-9a-f/.é]{2,4}") {
            let parsed = Digest::try_from(format!("sha256:{before}{after}"));
            prop_assert!(parsed.iter().all(|digest| digest.hex().len() == 64 && !digest.hex().contains(['/', '.'])));
        }
    }
}
