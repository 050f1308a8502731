//! Deciding when a session has to be stopped so that a disk keeps its last room for the user.

use std::time::Duration;

use cofferdam_os::disks::DiskSpace;

const MAX_RESERVE: u64 = 1 << 30;
const PARTS_OF_A_DISK: u64 = 20;
/// Less than this is any command's due, however full the disk is.
pub(super) const MIN_STEP: u64 = 1 << 20;
/// In bytes a second: about the most that a disk's cache takes.
const FASTEST_WRITER: f64 = 4e9;
pub(super) const MIN_INTERVAL: Duration = Duration::from_millis(20);
const MAX_INTERVAL: Duration = Duration::from_secs(1);

fn reserve_of(space: DiskSpace) -> u64 {
    (space.total / PARTS_OF_A_DISK).min(MAX_RESERVE)
}

/// How much the disk may lose between two measurements of the session.
pub(super) fn step_of(space: DiskSpace) -> u64 {
    (reserve_of(space).min(space.available) / 8).max(MIN_STEP)
}

/// How much can be written before the session has to be measured.
pub(super) fn room_on(space: DiskSpace) -> u64 {
    space.available.saturating_sub(reserve_of(space) + 3 * step_of(space))
}

/// Whether a session that has added `growth` while the disk lost `loss` is to be stopped.
pub(super) fn is_to_stop(space: DiskSpace, loss: u64, growth: u64) -> bool {
    space.available < reserve_of(space) + 2 * step_of(space) && growth >= loss / 2
}

/// How long no writer can take to use up `room`.
pub(super) fn interval_for(room: u64) -> Duration {
    Duration::from_secs_f64(room as f64 / FASTEST_WRITER).clamp(MIN_INTERVAL, MAX_INTERVAL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_session_that_takes_the_last_room_is_stopped() {
        let disk = |mebibytes: u64| DiskSpace { available: mebibytes << 20, total: 500 << 30 };
        assert!(room_on(disk(1500)) > 0 && room_on(disk(1400)) == 0);
        assert!(is_to_stop(disk(1200), 128 << 20, 100 << 20));
        assert!(!is_to_stop(disk(1200), 128 << 20, 1 << 20));
        assert!(!is_to_stop(disk(1400), 128 << 20, 128 << 20));
    }
}
