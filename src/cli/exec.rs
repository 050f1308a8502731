//! `cofferdam exec` and `cofferdam shell`.

use anyhow::Result;
use cofferdam::Command;

use super::attach::{How, What};
use super::options::{Sandbox, SessionName, Workspace};
use super::signals::Signals;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    what: What,
    #[command(flatten)]
    rest: ShellArgs,
}

#[derive(clap::Args)]
pub(super) struct ShellArgs {
    #[command(flatten)]
    session: SessionName,
    #[command(flatten)]
    how: How,
    #[command(flatten)]
    sandbox: Sandbox,
}

pub(super) async fn exec(workspace: &Workspace, args: Args) -> Result<u8> {
    in_session(args.what.command(), workspace, args.rest).await
}

pub(super) async fn shell(workspace: &Workspace, args: ShellArgs) -> Result<u8> {
    in_session(Command::interactive_shell(), workspace, args).await
}

async fn in_session(
    command: Command,
    workspace: &Workspace,
    ShellArgs { session, how, sandbox }: ShellArgs,
) -> Result<u8> {
    let options = sandbox.options(workspace)?;
    let command = how.shape(command, options.workspace(), sandbox.timeout);
    let session = session.open(options)?;
    let mut signals = Signals::listen()?;
    match signals.unless_interrupted(how.spawn(command, async |command| session.spawn(command).await)).await {
        Ok(execution) => how.attach(execution?, signals).await,
        Err(status) => Ok(status),
    }
}
