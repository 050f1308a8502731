//! Working with agents: their hooks, and their settings.

mod edits;
mod hook;
mod install;
mod kind;
mod mcp;
mod program;
mod tools;

pub use hook::HookCall;
pub use kind::Agent;
