//! What commands read in place of an `.env` file that they may not read as it is.

use std::path::{Path, PathBuf};

use cofferdam_base::files::{decode_text, read_limited};

use super::git::Indexes;
use super::masking::masked;
use super::secret_files::SecretKind;
use crate::settings::{EnvFiles, ExecutionPolicy};

/// A larger `.env` file is forbidden instead.
const MAX_BYTES: u64 = 1 << 20;

/// How one sandbox treats `.env` files.
#[derive(Clone, Debug)]
pub(super) struct StandIns {
    treatment: EnvFiles,
    kept_names: Vec<String>,
    /// The outermost checkout. None where no file can be mounted over another.
    top: Option<PathBuf>,
}

pub(super) struct StandIn {
    pub(super) content: Vec<u8>,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Masked,
    /// The version in git's index. With any other content, git inside would commit or stash the stand-in.
    Committed,
}

impl Kind {
    pub(super) fn reason(self) -> &'static str {
        match self {
            Self::Masked => "it is an .env file, in which the values that could be secrets are replaced",
            Self::Committed => "your changes to it could be secrets, so commands read the version that git has",
        }
    }
}

impl StandIns {
    pub(super) fn new(policy: &ExecutionPolicy, top: Option<&Path>) -> Self {
        Self {
            treatment: policy.env_file_treatment(),
            kept_names: policy.env_keep.iter().map(|name| name.value.clone()).collect(),
            top: top.map(Path::to_owned),
        }
    }

    pub(super) fn none() -> Self {
        Self::new(&ExecutionPolicy::new(), None)
    }

    /// None if `file` is to be forbidden.
    pub(super) fn of(&self, file: &Path, kind: SecretKind, indexes: &mut Indexes) -> Option<StandIn> {
        if kind != SecretKind::Env {
            return None;
        }
        let top = self.top.as_ref()?;
        // What a filter such as git-crypt's has stored is no text.
        if let Some(content) = indexes.content_of(file, top, MAX_BYTES).filter(|content| !content.contains(&0)) {
            return Some(StandIn { content, kind: Kind::Committed });
        }
        if self.treatment != EnvFiles::Masked {
            return None;
        }
        let bytes = read_limited(file, MAX_BYTES).ok()?;
        let text = decode_text(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).replace("\r\n", "\n"));
        Some(StandIn { content: masked(&text, &self.kept_names).into_bytes(), kind: Kind::Masked })
    }
}
