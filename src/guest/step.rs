//! Errors that name the step which failed.

use std::fmt::Display;
use std::io::{self, Write};

use cofferdam_protocol::failure::{Facility, FailedStep};
use cofferdam_protocol::{SANDBOX_CHANNEL, ToHost, frame};

/// Names the step that failed. `what` completes "cannot …".
pub(crate) trait Step<T>: Sized {
    fn step(self, what: impl Display) -> io::Result<T> {
        self.step_using(None, what)
    }

    /// For a step whose failure the host has a remedy for.
    fn step_using(self, facility: impl Into<Option<Facility>>, what: impl Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Step<T> for Result<T, E> {
    fn step_using(self, facility: impl Into<Option<Facility>>, what: impl Display) -> io::Result<T> {
        self.map_err(|error| {
            let error = error.into();
            let failed = within(what, &error);
            io::Error::new(error.kind(), FailedStep { facility: failed.facility.or(facility.into()), ..failed })
        })
    }
}

/// Describes `error` as a failure of `step`, and keeps what it says of an inner step.
fn within(step: impl Display, error: &io::Error) -> FailedStep {
    match step_of(error) {
        Some(inner) => FailedStep { step: format!("{step}: cannot {}", inner.step), ..inner.clone() },
        None => {
            FailedStep { step: step.to_string(), facility: None, errno: error.raw_os_error(), cause: error.to_string() }
        }
    }
}

fn step_of(error: &io::Error) -> Option<&FailedStep> {
    error.get_ref()?.downcast_ref()
}

/// The message that tells the host that the sandbox could not be made.
pub fn failure(error: &io::Error) -> ToHost {
    ToHost::Failed(step_of(error).cloned().unwrap_or_else(|| within("start", error)))
}

/// Passes on a failure to make the sandbox, while standard output is still the host's stream.
pub(crate) fn tell_host<T>(result: io::Result<T>) -> io::Result<T> {
    if let Err(error) = &result
        && let Ok(frame) = frame::encode_message(SANDBOX_CHANNEL, &failure(error))
    {
        // If this is lost, the host still has standard error.
        let _ = rustix::io::write(io::stdout(), &frame);
    }
    result
}

/// Prints the error, if any, and returns the exit status for `result`.
pub(crate) fn report(result: io::Result<()>) -> u8 {
    let Err(error) = result else { return 0 };
    let _ = writeln!(io::stderr(), "{error}");
    1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outer_step_keeps_the_inner_ones_errno_and_facility() {
        let inner = Err::<(), _>(rustix::io::Errno::NOSYS).step_using(Facility::MountCalls, "restrict it");
        let ToHost::Failed(failed) = failure(&inner.step("mount /a").unwrap_err()) else { panic!() };
        assert_eq!((failed.facility, failed.errno), (Some(Facility::MountCalls), Some(libc::ENOSYS)));
        assert_eq!(failed.step, "mount /a: cannot restrict it");
    }
}
