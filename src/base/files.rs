//! Reading files that a stranger, or a command, may have prepared.

use std::fs::{File, FileType};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub use cofferdam_os::absence::{is_absence, unless_absent};
use cofferdam_os::portable::{Details, open_without_waiting, symlink_details};
use sha2::{Digest, Sha256};

use crate::error::{IoContext, Result};

/// Opens a regular file for reading. A FIFO or a device in its place is an error, and cannot hang us.
pub fn open_regular(path: &Path) -> io::Result<File> {
    open_with_size(path).map(|(file, _)| file)
}

fn open_with_size(path: &Path) -> io::Result<(File, u64)> {
    let file = open_without_waiting(File::options().read(true), path)?;
    let found = file.metadata()?;
    if !found.is_file() {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file"));
    }
    Ok((file, found.len()))
}

/// Reads a regular file of at most `limit` bytes.
pub fn read_limited(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let (file, size) = open_with_size(path)?;
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size.min(limit) as usize + 1)?;
    file.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("it is over the limit of {} KiB", limit >> 10),
        ));
    }
    Ok(bytes)
}

/// The text of a file as editors save it: UTF-8 or UTF-16, with or without a byte-order mark, and
/// with any kind of line ending.
pub fn decode_text(bytes: &[u8]) -> io::Result<String> {
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => decode_utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => decode_utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    let text = text.filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "it is not UTF-8 text"))?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

fn decode_utf16(bytes: &[u8], to_unit: fn([u8; 2]) -> u16) -> Option<String> {
    let (pairs, odd_byte) = bytes.as_chunks();
    if !odd_byte.is_empty() {
        return None;
    }
    let units: Vec<_> = pairs.iter().map(|&pair| to_unit(pair)).collect();
    String::from_utf16(&units).ok()
}

/// The SHA-256 of `parts`, in hex. Each part's length is hashed too, so the split between parts matters.
pub fn digest<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.as_ref().len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Like [`unless_absent`], but a denial of permission also gives None: what we cannot reach, commands cannot either.
pub fn unless_out_of_reach<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(None),
        other => unless_absent(other),
    }
}

/// The metadata of `path`, without following a link. None if it is absent, or a folder above it is closed to us.
pub fn look_at(path: &Path) -> Result<Option<Details>> {
    unless_out_of_reach(symlink_details(path)).on("look at", path)
}

/// The entries of a folder, each with its kind. Empty if there is no such folder.
pub fn list(folder: &Path) -> Result<Vec<(PathBuf, FileType)>> {
    let mut entries = Vec::new();
    for entry in unless_absent(folder.read_dir()).on("list", folder)?.into_iter().flatten() {
        let entry = entry.on("list", folder)?;
        if let Some(kind) = unless_absent(entry.file_type()).on("list", folder)? {
            entries.push((entry.path(), kind));
        }
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_reads_the_same_however_it_was_saved() {
        let wide: Vec<u8> = "\u{feff}é\r\nb".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in ["é\nb".as_bytes(), "\u{feff}é\r\nb".as_bytes(), "é\rb".as_bytes(), &wide] {
            assert_eq!(decode_text(saved).unwrap(), "é\nb");
        }
        assert!(decode_text(b"\xe9").is_err());
    }
}
