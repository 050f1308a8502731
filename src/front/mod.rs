//! The command's three interfaces. `holder` and `agent`, beside them, are crates that the library uses too.

pub(crate) mod cli;
mod mcp;
pub(crate) mod serve;
