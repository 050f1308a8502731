//! Recognising SQLite's files by their first bytes.

use std::io::{self, Read};
use std::path::Path;

use cofferdam_base::files::{open_regular, unless_out_of_reach};

/// Those of a write-ahead log, in either byte order, and of a rollback journal.
const LOG_STARTS: [&[u8]; 3] = [b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83", b"\xd9\xd5\x05\xf9"];

/// Whether `content` is a database, or the start of one.
pub(super) fn is_database(content: &[u8]) -> bool {
    content.starts_with(b"SQLite format 3\0")
}

/// Whether `path` is a write-ahead log or a rollback journal, which SQLite would apply to the database beside it.
pub(super) fn is_live_log(path: &Path) -> io::Result<bool> {
    if !unless_out_of_reach(path.symlink_metadata())?.is_some_and(|found| found.is_file()) {
        return Ok(false);
    }
    let mut start = Vec::new();
    unless_out_of_reach(open_regular(path).and_then(|file| file.take(4).read_to_end(&mut start)))?;
    Ok(LOG_STARTS.contains(&start.as_slice()))
}

/// Whether the database at `path` holds part of a transaction, which only its rollback journal can take out again.
pub(super) fn is_in_transaction(path: &Path) -> bool {
    let mut journal = path.as_os_str().to_owned();
    journal.push("-journal");
    // A journal whose name is too long, or that cannot be read, is none for SQLite either.
    is_live_log(journal.as_ref()).unwrap_or(false)
}
