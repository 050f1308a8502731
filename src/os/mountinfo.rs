//! Linux's mount table, `/proc/self/mountinfo`, which both sides read.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::portable::OsStringExt;

pub const TABLE: &str = "/proc/self/mountinfo";

#[derive(Debug, PartialEq)]
pub struct Entry<'a> {
    /// The kernel reuses an id once its mount is gone.
    pub id: u64,
    pub parent: u64,
    pub device: &'a [u8],
    /// What is mounted, as a path within its file system.
    pub root: PathBuf,
    pub point: PathBuf,
    pub is_read_only: bool,
    /// Whether what is mounted below it in another namespace shows up here too.
    pub receives: bool,
    pub filesystem: &'a [u8],
    pub source: &'a [u8],
    /// The file system's own options, which for cgroup v1 name the controllers.
    pub options: &'a [u8],
}

pub fn parse(table: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    table.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut fields = line.split(|&byte| byte == b' ');
        let mut number = || str::from_utf8(fields.next()?).ok()?.parse().ok();
        let id = number()?;
        let parent = number()?;
        let device = fields.next()?;
        let root = unescape(fields.next()?);
        let point = unescape(fields.next()?);
        let is_read_only = fields.next()?.starts_with(b"ro");
        let mut receives = false;
        for tag in fields.by_ref().take_while(|&field| field != b"-") {
            receives |= tag.starts_with(b"shared:") || tag.starts_with(b"master:");
        }
        let filesystem = fields.next()?;
        let source = fields.next()?;
        let options = fields.next()?;
        Some(Entry { id, parent, device, root, point, is_read_only, receives, filesystem, source, options })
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
        let first = Entry {
            id: 1,
            parent: 0,
            device: b"8:1",
            is_read_only: false,
            receives: true,
            source: b"x",
            root: "/p".into(),
            point: "/my app\\".into(),
            filesystem: b"ext4",
            options: b"rw,a",
        };
        assert_eq!(entries[0], first);
        assert_eq!(entries[1].root.as_os_str(), "/f//deleted");
        assert!(entries[1].is_read_only && !entries[1].receives);
    }
}
