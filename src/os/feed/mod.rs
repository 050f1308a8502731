//! The change feed: hearing from the kernel which entries of some folders have changed.
//!
//! A feed may be *deaf*: on macOS and Windows, on a shared disk, and once there are no watches to spare. It then says
//! that anything may have changed, and its user scans.
//!
//! All who [subscribe](ChangeFeed::shared) to one project use one inotify queue, so a folder takes one watch however
//! many sessions there are. Together, a user's feeds leave half of the kernel's watches to other programs.

#[cfg(all(target_os = "linux", feature = "runtime"))]
mod bell;
#[cfg(target_os = "linux")]
mod budget;
#[cfg(target_os = "linux")]
mod event_log;
#[cfg(target_os = "linux")]
mod linux;
mod notification;
#[cfg(not(target_os = "linux"))]
mod other;
#[cfg(target_os = "linux")]
mod sharing;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod topic;

#[cfg(all(target_os = "linux", feature = "runtime"))]
pub use bell::{Bell, BellSource};
#[cfg(target_os = "linux")]
pub use linux::ChangeFeed;
pub use notification::{Notification, NotificationKind};
#[cfg(not(target_os = "linux"))]
pub use other::{Bell, BellSource, ChangeFeed};
pub use topic::Topic;
