//! Putting Cofferdam into an agent's settings, taking it out, and finding what would get in its way.

mod conflicts;
mod document;
mod install;
mod remove;
mod trial;

pub use install::Prompts;
