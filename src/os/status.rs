//! What is known of an entry of a folder.

use super::identity::Ids;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Folder,
    Link,
    Other,
}

/// A file's metadata. Times are in nanoseconds since 1970.
#[derive(Clone, Copy, Debug)]
pub struct Status {
    pub kind: Kind,
    pub mode: u16,
    pub owner: Ids,
    pub device: u64,
    pub inode: u64,
    pub has_other_names: bool,
    pub size: u64,
    pub modified: i64,
    pub changed: i64,
}

pub(super) fn nanos(seconds: i64, rest: i64) -> i64 {
    seconds.saturating_mul(1_000_000_000).saturating_add(rest)
}
