//! Checks of the project that no caller is waiting for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cofferdam_base::notice::Notice;
use cofferdam_base::tasks::blocking;

use super::copy::ProjectCopy;
use super::link::Link;
use crate::project::{Direction, Processes, ProtectionMonitor};
use crate::state::notices::KeptNotices;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The user's work can be told from a command's only after a check has come while that runs.
const FIRST_INTERVAL: Duration = Duration::from_millis(200);
const MAX_INTERVAL: Duration = Duration::from_secs(60);

/// Runs `check` off the runtime's thread, and keeps its notices for the project's next caller.
pub(super) async fn run_unattended(kept: &KeptNotices, check: impl FnOnce() -> Vec<Notice> + Send + 'static) {
    let notices = kept.clone();
    let check_and_keep = move || {
        for notice in check() {
            notices.keep(notice);
        }
        Ok(())
    };
    if let Err(error) = blocking("check the project", check_and_keep).await {
        kept.keep(Notice::warning(error));
    }
}

/// Checks the project every second while the sandbox has a process, and never wakes while it has none.
pub(super) async fn run_periodically(
    link: Arc<Link>,
    copy: Option<Arc<ProjectCopy>>,
    monitor: Arc<ProtectionMonitor>,
    kept: KeptNotices,
) {
    let mut copy_may_have_changes = false;
    let mut interval = CHECK_INTERVAL;
    let mut commands_seen = 0;
    loop {
        if !copy_may_have_changes && !monitor.awaits_remote() {
            link.wait_until_busy().await;
        }
        let is_new_command = copy.is_none() && link.census().started != commands_seen;
        tokio::time::sleep(if is_new_command { FIRST_INTERVAL } else { interval }).await;
        commands_seen = link.census().started;
        copy_may_have_changes = copy.is_some() && link.idle_since().is_none();
        if let Some(copy) = &copy {
            // A command's half-done work stays in the sandbox until the command ends.
            let direction = if link.census().has_command { Direction::Out } else { Direction::Both };
            let began = Instant::now();
            if let Err(error) = copy.synchronise(direction).await {
                tracing::debug!(%error, "the next command finds this too");
            }
            // The sandbox may have been paused for all of that time, and must get to run for most of it.
            interval = (began.elapsed() * 2).clamp(CHECK_INTERVAL, MAX_INTERVAL);
        }
        let monitor = monitor.clone();
        run_unattended(&kept, move || monitor.check_while_running()).await;
    }
}
