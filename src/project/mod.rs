//! The one owner of the project's files.

pub(crate) mod quarantine;
