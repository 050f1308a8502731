//! A process here has no umask, niceness or resource limits to pass on.

use crate::protocol::Traits;

pub(crate) fn of_this_process() -> Traits {
    Traits::default()
}
