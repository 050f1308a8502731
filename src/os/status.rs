//! What is known of an entry of a folder.

use super::identity::Ids;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    File,
    Folder,
    Link,
    Other,
}

/// A file's metadata. Times are in nanoseconds since 1970.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Status {
    pub(crate) kind: Kind,
    pub(crate) mode: u16,
    pub(crate) owner: Ids,
    pub(crate) device: u64,
    pub(crate) inode: u64,
    pub(crate) has_other_names: bool,
    pub(crate) size: u64,
    pub(crate) modified: i64,
    pub(crate) changed: i64,
}

pub(super) fn nanos(seconds: i64, rest: i64) -> i64 {
    seconds.saturating_mul(1_000_000_000).saturating_add(rest)
}
