//! One event of a feed.

use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq)]
pub struct Notification {
    pub path: PathBuf,
    pub kind: NotificationKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NotificationKind {
    Created,
    /// It was renamed to this path from a folder that the feed watches.
    Moved,
    /// It was renamed to this path from any other folder.
    MovedIn,
    /// It was removed, or renamed away.
    Removed,
    Written,
    /// A program that had it open for writing has closed it.
    Closed,
    /// Its mode, its owner or its times have changed.
    Adjusted,
}

impl NotificationKind {
    /// Whether the same file is at the path as before.
    pub fn is_in_place(self) -> bool {
        matches!(self, Self::Written | Self::Closed | Self::Adjusted)
    }
}
