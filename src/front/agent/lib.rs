//! Working with agents: their hooks, their settings, and running one whole.

mod claude;
mod edits;
mod hook;
mod kind;
mod own_rules;
mod patch;
mod program;
mod settings_files;
mod setup;
mod tools;
mod whole;

pub use claude::claude_shell;
pub use hook::HookCall;
pub use kind::Agent;
pub use setup::Prompts;
pub use whole::{ConfinedAgent, SignIn};
