//! The files of secrets that a project's commands made, so that later sessions can read them too.

use std::path::Path;

use cofferdam_base::error::Result;
use cofferdam_base::files::digest;
use cofferdam_base::state::{Log, LogKind, Overflow, Subfolder};
use cofferdam_os::stamp::FileStamp;

/// Holds at least the last 3,000 files.
static KIND: LogKind = LogKind {
    file_name: "made-secrets",
    max_bytes: 512 << 10,
    overflow: Overflow::ForgetOldest,
    consequence: "an .env file that a command made may be taken for yours, and forbidden",
};

/// Each entry stands for one version of one file, so a save of the user's ends it.
pub struct MadeFiles(Log<String>);

impl MadeFiles {
    pub fn of(checkout: Subfolder) -> Self {
        Self(Log::new(checkout, &KIND))
    }

    pub fn add<'a>(&self, files: impl Iterator<Item = (&'a Path, FileStamp)>) -> Result<()> {
        let entries: Vec<_> = files.map(|(file, stamp)| entry(file, stamp)).collect();
        if entries.is_empty() { Ok(()) } else { self.0.append(&entries) }
    }

    /// Nothing if the list cannot be read, so that all files are then covered.
    pub(super) fn read(&self) -> Vec<String> {
        self.0.read().map(|contents| contents.records).unwrap_or_default()
    }
}

pub(super) fn entry(file: &Path, stamp: FileStamp) -> String {
    let version = format!("{} {} {}", stamp.inode, stamp.size, stamp.changed);
    digest([file.as_os_str().as_encoded_bytes(), version.as_bytes()])
}
