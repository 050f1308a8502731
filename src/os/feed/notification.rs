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
    /// Its content or its attributes have changed.
    Written,
}
