//! What is known of an entry of a folder.

use super::identity::Ids;
use super::stamp::FileStamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Folder,
    Link,
    Other,
}

/// A file's metadata.
#[derive(Clone, Copy, Debug)]
pub struct Status {
    pub kind: Kind,
    pub mode: u16,
    pub owner: Ids,
    pub device: u64,
    /// How many hard links lead to it.
    pub link_count: u64,
    pub stamp: FileStamp,
}
