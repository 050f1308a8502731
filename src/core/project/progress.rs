//! Telling the user of long work, and stopping it when the session closes.

use std::fmt::Display;
use std::time::{Duration, Instant};

use cofferdam_base::error::{Result, session_ended};
use cofferdam_base::notice::{Notice, Observer};
use tokio_util::sync::CancellationToken;

const INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct Progress<'a> {
    observer: &'a Observer,
    closing: &'a CancellationToken,
    last_reported: Instant,
}

impl<'a> Progress<'a> {
    pub(super) fn new(observer: &'a Observer, closing: &'a CancellationToken) -> Self {
        Self { observer, closing, last_reported: Instant::now() }
    }

    /// Fails if the session is closing.
    pub(super) fn step(&mut self, message: impl Display) -> Result<()> {
        if self.closing.is_cancelled() {
            return Err(session_ended());
        }
        if self.last_reported.elapsed() > INTERVAL {
            self.last_reported = Instant::now();
            (self.observer)(Notice::progress(message));
        }
        Ok(())
    }
}
