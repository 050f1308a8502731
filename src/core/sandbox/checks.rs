//! Checks of the project that no caller is waiting for.

use std::sync::Arc;
use std::time::Duration;

use cofferdam_base::notice::Notice;
use cofferdam_base::tasks::blocking;

use super::copy::ProjectCopy;
use super::link::Link;
use crate::project::{Direction, Processes, ProtectionMonitor};
use crate::state::notices::KeptNotices;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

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
    guard: Arc<ProtectionMonitor>,
    kept: KeptNotices,
) {
    let mut copy_may_have_changes = false;
    loop {
        if !copy_may_have_changes {
            link.wait_until_busy().await;
        }
        tokio::time::sleep(CHECK_INTERVAL).await;
        copy_may_have_changes = copy.is_some() && link.idle_since().is_none();
        if let Some(copy) = &copy {
            // A command's half-done work stays in the sandbox until the command ends.
            let direction = if link.census().has_command { Direction::Out } else { Direction::Both };
            if let Err(error) = copy.synchronise(direction).await {
                tracing::debug!(%error, "the next command finds this too");
            }
        }
        let guard = guard.clone();
        run_unattended(&kept, move || guard.check_while_running()).await;
    }
}
