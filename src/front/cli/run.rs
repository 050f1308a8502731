//! `cofferdam run`.

use anyhow::Result;

use crate::front::api::options::{Sandbox, Workspace};
use crate::front::stdio::attach::{How, What};
use crate::front::stdio::one_run::once;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    what: What,
    #[command(flatten)]
    how: How,
    #[command(flatten)]
    sandbox: Sandbox,
}

pub(crate) async fn run(workspace: &Workspace, Args { what, how, sandbox }: Args) -> Result<u8> {
    let options = sandbox.options(workspace)?;
    let command = how.shape(what.command(), options.workspace(), sandbox.timeout);
    once(options, command, &how).await
}
