//! The public request to run something, and the handles on it once it runs.

pub mod execution;
pub mod jobs;
mod request;
pub mod tool_events;

pub(crate) use request::Asking;
pub use request::Command;
