//! The one owner of the project's files.

mod guard;
mod quarantine;
mod watch;

pub(crate) use guard::Guard;
