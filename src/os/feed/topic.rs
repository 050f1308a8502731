//! What a feed reports.

/// Each topic has a queue of its own, so that a flood of one cannot make the other lose events.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topic {
    AllChanges,
    /// Only entries that are made in a folder, or moved into it.
    NewNames,
}
