//! Notices that arose while nobody was listening, kept for the project's next caller.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{State, private_folder, random_id};
use crate::files::{digest, read_limited};
use crate::notice::Notice;

const VERSION: u32 = 1;
/// Past this, later notices are dropped: the first ones tell what went wrong.
const MAX_FILE: u64 = 256 << 10;

#[derive(Serialize, Deserialize)]
struct Line {
    version: u32,
    notice: Notice,
}

#[derive(Clone, Debug)]
pub(crate) struct KeptNotices(PathBuf);

impl KeptNotices {
    pub(crate) fn of(state: &State, workspace: &Path) -> Self {
        Self(state.root().join("notices").join(&digest([workspace.as_os_str().as_bytes()])[..32]))
    }

    /// A failure can only be traced, since there is nobody to tell.
    pub(crate) fn keep(&self, notice: Notice) {
        if let Err(error) = self.append(notice) {
            tracing::warn!(%error, "a notice could not be kept");
        }
    }

    fn append(&self, notice: Notice) -> io::Result<()> {
        self.0.parent().map_or(Ok(()), private_folder).map_err(io::Error::other)?;
        let mut file = File::options().append(true).create(true).open(&self.0)?;
        if file.metadata()?.len() >= MAX_FILE {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        file.write_all(&[&serde_json::to_vec(&Line { version: VERSION, notice })?[..], b"\n"].concat())
    }

    /// Each notice goes to one caller only.
    pub(crate) fn take(&self) -> Vec<Notice> {
        if !self.0.exists() {
            return Vec::new();
        }
        let taken = self.0.with_extension(random_id());
        let read = || {
            fs::rename(&self.0, &taken)?;
            let bytes = read_limited(&taken, 2 * MAX_FILE);
            fs::remove_file(&taken).and(bytes)
        };
        match read() {
            Ok(bytes) => {
                let lines = bytes.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
                lines.map(|line: Line| line.notice).collect()
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            Err(error) => {
                vec![Notice::warning(format_args!("cannot read the notices in {}: {error}", self.0.display()))]
            }
        }
    }
}
