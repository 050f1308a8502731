//! Notices that arose while nobody was listening, kept for the project's next caller.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use cofferdam_base::files::{digest, read_limited};
use cofferdam_base::lock;
use cofferdam_base::notice::Notice;
use cofferdam_os::portable::OsStrExt;
use serde::{Deserialize, Serialize};

use super::{State, private_folder};

const VERSION: u32 = 1;
/// Past this, later notices are dropped: the first ones tell what went wrong.
const MAX_FILE: u64 = 256 << 10;
/// Whoever has the lock for longer is suspended, and must not hold up the session.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Line {
    version: u32,
    notice: Notice,
}

#[derive(Clone, Debug)]
pub struct KeptNotices(PathBuf);

impl KeptNotices {
    pub fn of(state: &State, workspace: &Path) -> Self {
        Self(state.root().join("notices").join(&digest([workspace.as_os_str().as_bytes()])[..32]))
    }

    /// A failure can only be traced, since there is nobody to tell.
    pub fn keep(&self, notice: Notice) {
        if let Err(error) = self.append(notice) {
            tracing::warn!(%error, "a notice could not be kept");
        }
    }

    fn append(&self, notice: Notice) -> io::Result<()> {
        if let Some(parent) = self.0.parent() {
            private_folder(parent).map_err(io::Error::other)?;
        }
        // Without the lock, a notice could go into a file that has been read and removed.
        let (mut file, _) =
            lock::open_current(&self.0, File::options().read(true).append(true).create(true), LOCK_TIMEOUT)?;
        if file.metadata()?.len() >= MAX_FILE {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        file.write_all(&[&serde_json::to_vec(&Line { version: VERSION, notice })?[..], b"\n"].concat())
    }

    /// Each notice goes to one caller only.
    pub fn take(&self) -> Vec<Notice> {
        let read = || {
            let _locked = lock::open_current(&self.0, File::options().read(true), LOCK_TIMEOUT)?;
            let bytes = read_limited(&self.0, 2 * MAX_FILE);
            fs::remove_file(&self.0).and(bytes)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notice_that_is_kept_while_others_are_taken_is_not_lost() {
        let folder = tempfile::tempdir().unwrap();
        let kept = KeptNotices(folder.path().join("notices/project"));
        let taken = std::thread::scope(|scope| {
            let keeper = scope.spawn(|| (0..2000).for_each(|number| kept.keep(Notice::info(number))));
            let mut taken = 0;
            while !keeper.is_finished() {
                taken += kept.take().len();
            }
            taken
        });
        assert_eq!(taken + kept.take().len(), 2000);
    }
}
