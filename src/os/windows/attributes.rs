//! A process here has no umask, niceness or resource limits to pass on.

use crate::process::ProcessAttributes;

pub fn of_this_process() -> ProcessAttributes {
    ProcessAttributes::default()
}
