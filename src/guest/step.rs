//! Errors that name the step which failed.

use std::fmt::Display;
use std::io;

/// Names the step that failed.
pub(crate) trait Step<T> {
    fn step(self, what: impl Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Step<T> for Result<T, E> {
    fn step(self, what: impl Display) -> io::Result<T> {
        self.map_err(|error| {
            let error = error.into();
            io::Error::new(error.kind(), format!("cannot {what}: {error}"))
        })
    }
}

/// The exit status for `result`. The host shows standard error as the cause of a failed start.
pub(crate) fn report(result: io::Result<()>) -> u8 {
    use io::Write;
    result.map_or_else(
        |error| {
            let _ = writeln!(io::stderr(), "{error}");
            1
        },
        |()| 0,
    )
}
