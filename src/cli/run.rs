//! `cofferdam run`.

use anyhow::Result;
use cofferdam::{GlobalSandboxOptions, Session};

use super::attach::{How, What};
use super::options::{Sandbox, Workspace};
use super::print;
use super::signals::Signals;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    what: What,
    #[command(flatten)]
    how: How,
    #[command(flatten)]
    sandbox: Sandbox,
}

pub(super) async fn run(workspace: &Workspace, Args { what, how, sandbox }: Args) -> Result<u8> {
    let options = sandbox.options(workspace)?;
    let command = how.shape(what.command(), options.workspace(), sandbox.timeout);
    let mut signals = Signals::listen()?;
    let session = match start(options, &mut signals).await? {
        Ok(session) => session,
        Err(status) => return Ok(status),
    };
    let status =
        match signals.unless_interrupted(how.spawn(command, async |command| session.spawn(command).await)).await {
            Ok(Ok(execution)) => how.attach(execution, signals).await,
            Ok(Err(error)) => Err(error.into()),
            Err(status) => Ok(status),
        };
    session.close().await.into_iter().for_each(print::notice);
    status
}

/// Starts a session unless a signal comes first, in which case the inner error is the status to exit with.
pub(super) async fn start(options: GlobalSandboxOptions, signals: &mut Signals) -> Result<Result<Session, u8>> {
    match signals.unless_interrupted(Session::start_observed(options.clone(), print::notice)).await {
        Ok(session) => Ok(Ok(session?)),
        Err(status) => {
            // The abandoned start may have got as far as a container.
            cofferdam::sweep(&options).await?;
            Ok(Err(status))
        }
    }
}
