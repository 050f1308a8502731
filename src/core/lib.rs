//! Sessions: running a command in a sandbox, and guarding and recording the project's files around it.

pub mod audit;
pub mod change;
pub mod command;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod inspect;
pub mod outcome;
pub mod project;
pub mod sandbox;
pub mod session;
pub mod state;
