//! Telling a server from a command, by how it ran and ended.

use std::time::Duration;

/// A job that ends by itself within this time can be a command.
const SHORT_JOB: Duration = Duration::from_secs(60);

pub(super) struct Conduct {
    /// Whether nobody waited for it.
    pub(super) is_job: bool,
    pub(super) took: Duration,
    /// Whether it was told to end, or made to.
    pub(super) was_stopped: bool,
    /// Whether a later command began and ended while it ran.
    pub(super) was_overtaken: bool,
    pub(super) has_listened: bool,
}

impl Conduct {
    /// One sign is not enough for a command: a test suite listens, and a build is interrupted.
    pub(super) fn is_a_servers(&self) -> bool {
        let signs = [self.was_stopped, self.was_overtaken, self.has_listened].into_iter().filter(|sign| *sign).count();
        if self.is_job { signs >= 1 || self.took > SHORT_JOB } else { signs >= 2 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_needs_one_sign_and_a_command_two() {
        for (is_job, seconds, was_stopped, was_overtaken, has_listened, expected) in [
            (true, 1, false, false, false, false),
            (true, 61, false, false, false, true),
            (true, 1, false, true, false, true),
            (false, 600, false, false, true, false),
            (false, 1, true, false, false, false),
            (false, 1, true, false, true, true),
            (false, 1, true, true, false, true),
        ] {
            let conduct =
                Conduct { is_job, took: Duration::from_secs(seconds), was_stopped, was_overtaken, has_listened };
            assert_eq!(conduct.is_a_servers(), expected, "{is_job} {seconds} {was_stopped} {was_overtaken}");
        }
    }
}
