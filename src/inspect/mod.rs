//! Answers that need no sandbox.

mod configuration;
mod why;

pub use configuration::{Configuration, Grant, Setting};
pub(crate) use why::preview;
pub use why::{explain_host, explain_path, explain_variable};

pub(crate) use why::explain_in;
