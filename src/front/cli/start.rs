//! `cofferdam start`.

use anyhow::Result;
use cofferdam::GlobalSandboxOptions;

use super::options::{Sandbox, SessionName, Workspace, each};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    session: SessionName,
    #[command(flatten)]
    sandbox: Sandbox,
}

pub(crate) async fn start(workspace: &Workspace, Args { session, sandbox }: Args) -> Result<u8> {
    let options = each(sandbox.options(workspace)?, sandbox.timeout, GlobalSandboxOptions::timeout);
    session.open(options)?.start().await?;
    Ok(0)
}
