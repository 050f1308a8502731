//! Linux's mount table, `/proc/self/mountinfo`, which both sides read.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

pub(crate) const TABLE: &str = "/proc/self/mountinfo";

#[derive(Debug, PartialEq)]
pub(crate) struct Entry<'a> {
    /// What is mounted, as a path within its file system.
    pub(crate) root: PathBuf,
    pub(crate) point: PathBuf,
    pub(crate) filesystem: &'a [u8],
    /// The file system's own options, which for cgroup v1 name the controllers.
    pub(crate) options: &'a [u8],
}

pub(crate) fn parse(table: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    table.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut fields = line.split(|&byte| byte == b' ').skip(3);
        let (root, point) = (unescape(fields.next()?), unescape(fields.next()?));
        let mut fields = fields.skip_while(|&field| field != b"-").skip(1);
        Some(Entry { root, point, filesystem: fields.next()?, options: fields.nth(1)? })
    })
}

fn unescape(mut field: &[u8]) -> PathBuf {
    let mut plain = Vec::with_capacity(field.len());
    loop {
        field = match field {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                plain.push((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'));
                rest
            }
            [byte, rest @ ..] => {
                plain.push(*byte);
                rest
            }
            [] => return OsString::from_vec(plain).into(),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_unescaped_and_lost_sources_show() {
        let table = b"1 0 8:1 /p /my\\040app\\134 rw shared:1 - ext4 x rw,a\n2 1 8:1 /f//deleted /f ro - ext4 x rw\n";
        let entries: Vec<_> = parse(table).collect();
        let first = Entry { root: "/p".into(), point: "/my app\\".into(), filesystem: b"ext4", options: b"rw,a" };
        assert_eq!(entries[0], first);
        assert_eq!(entries[1].root.as_os_str(), "/f//deleted");
    }
}
