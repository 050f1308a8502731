//! Logs of 20-byte hashes, and the plain files in which b118762 kept such lists.

use std::path::{Path, PathBuf};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::{read_limited, unless_absent};
use cofferdam_base::state::{Log, LogKind, Overflow};

pub(crate) const ENTRY_BYTES: usize = 20;
/// Damage costs whole records, so a long list is split into several.
const MAX_ENTRIES_PER_RECORD: usize = 256;
/// Twice the size at which the release set a file aside.
const MAX_RELEASED_BYTES: u64 = 32 << 20;

pub(crate) type Entry = [u8; ENTRY_BYTES];
pub(crate) type HashList = Log<Vec<Entry>>;

pub(crate) static FORMER_TIPS: LogKind = LogKind {
    file_name: "former-tips",
    max_bytes: 16 << 20,
    overflow: Overflow::ForgetOldest,
    consequence: "a commit of yours that a command took off its branch may be taken for a command's",
};

pub(crate) fn add(list: &HashList, entries: &[Entry]) -> Result<()> {
    let records: Vec<Vec<Entry>> = entries.chunks(MAX_ENTRIES_PER_RECORD).map(<[Entry]>::to_vec).collect();
    list.append(&records)
}

/// The entries of a released list, oldest first: those that it had set aside as `.old`, and those of `file`.
pub(crate) fn read_released(file: &Path) -> Result<Vec<Entry>> {
    let parts: [PathBuf; 2] = [file.with_extension("old"), file.to_owned()];
    let mut entries = Vec::new();
    for part in parts {
        if let Some(bytes) = unless_absent(read_limited(&part, MAX_RELEASED_BYTES)).on("read", &part)? {
            entries.extend_from_slice(bytes.as_chunks::<ENTRY_BYTES>().0);
        }
    }
    Ok(entries)
}
