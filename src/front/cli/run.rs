//! `cofferdam run`.

use anyhow::Result;

use crate::front::api::options::{SandboxFlags, Workspace};
use crate::front::stdio::attach::{CommandArgs, RunFlags};
use crate::front::stdio::temporary_session;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    command_args: CommandArgs,
    #[command(flatten)]
    run_flags: RunFlags,
    #[command(flatten)]
    sandbox: SandboxFlags,
}

pub(crate) async fn run(workspace: &Workspace, Args { command_args, mut run_flags, sandbox }: Args) -> Result<u8> {
    let options = sandbox.options(workspace)?.track_by_default();
    run_flags.ask_if_wanted(&options);
    let command = run_flags.apply(command_args.command(), options.workspace(), sandbox.timeout);
    temporary_session::run(options, command, &run_flags).await
}
