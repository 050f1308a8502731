//! The command's three interfaces, and what they share.
//!
//! `holder` and `agent`, beside them, are crates, since the library exports them too.

mod api;
pub(crate) mod cli;
mod mcp;
pub(crate) mod serve;
mod stdio;
