//! `cofferdam mcp`: confining an MCP server, and being one.

mod files;
mod serve;
mod tools;
mod transport;
mod wrap;

use anyhow::Result;
use cofferdam::{GlobalSandboxOptions, Session};

use super::options::Workspace;
use super::print;
use super::signals::Signals;

#[derive(clap::Subcommand)]
pub(super) enum Action {
    /// Run a stdio MCP server in a sandbox
    Wrap(wrap::Args),
    /// Give an MCP client a sandboxed shell, jobs and file tools, on stdio
    Serve(serve::Args),
}

pub(super) async fn mcp(workspace: &Workspace, action: Action) -> Result<u8> {
    match action {
        Action::Wrap(args) => wrap::wrap(workspace, args).await,
        Action::Serve(args) => serve::serve(workspace, args).await,
    }
}

/// Starts a session unless a signal comes first, in which case the inner error is the status to exit with.
async fn start(options: GlobalSandboxOptions, signals: &mut Signals) -> Result<Result<Session, u8>> {
    match signals.unless_interrupted(Session::start_observed(options.clone(), print::notice)).await {
        Ok(session) => Ok(Ok(session?)),
        Err(status) => {
            // The abandoned start may have got as far as a container.
            cofferdam::sweep(&options).await?;
            Ok(Err(status))
        }
    }
}
