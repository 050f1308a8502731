//! Finding the parts of a sparse file that hold data.

use std::fs::File;
use std::io;
use std::ops::Range;

/// The next range with data, at or after `from`. None if only a hole is left. This moves the file's position.
#[cfg(unix)]
pub fn next_data(file: &File, from: u64) -> io::Result<Option<Range<u64>>> {
    use rustix::fs::{SeekFrom, seek};
    use rustix::io::Errno;

    let start = match seek(file, SeekFrom::Data(from)) {
        Ok(start) => start,
        Err(Errno::NXIO) => return Ok(None),
        Err(error) => return Err(error.into()),
    };
    Ok(Some(start..seek(file, SeekFrom::Hole(start))?))
}

/// On Windows, all of a file counts as data.
#[cfg(windows)]
pub fn next_data(file: &File, from: u64) -> io::Result<Option<Range<u64>>> {
    let size = file.metadata()?.len();
    Ok((from < size).then_some(from..size))
}

/// False on a disk that cannot say.
pub fn has_holes(file: &File, size: u64) -> bool {
    match next_data(file, 0) {
        Ok(Some(data)) => data.start > 0 || data.end < size,
        Ok(None) => size > 0,
        Err(_) => false,
    }
}
