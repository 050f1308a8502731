//! Subscribing to a project's change feed, which all of its sessions share.

use std::path::Path;

use cofferdam_os::feed::{ChangeFeed, Topic};

use crate::state::State;

/// It is one for all projects, since they share a budget of watches.
const FOLDER: &str = "feeds-2";

pub(super) fn subscribe(state: &State, top: &Path, topic: Topic) -> ChangeFeed {
    match state.folder(FOLDER) {
        Ok(feeds) => ChangeFeed::shared(&feeds, top, topic),
        Err(error) => {
            tracing::debug!(%error, "there is no change feed, so the project is scanned for each command");
            ChangeFeed::default()
        }
    }
}
