//! What commands may do: settings as users wrote them, the boundary that follows from them, and rules on commands.

pub mod boundary;
pub mod denial;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod mcp_profile;
pub mod rules;
pub mod settings;
