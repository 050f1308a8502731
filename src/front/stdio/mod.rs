//! This process's own standard streams, terminal and signals, and joining a command to them.

pub(super) mod attach;
pub(super) mod clipboard;
pub(super) mod lines;
pub(super) mod print;
pub(crate) mod question;
pub(super) mod runtime;
pub(super) mod signals;
pub(super) mod temporary_session;
pub(super) mod terminal;
