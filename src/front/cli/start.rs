//! `cofferdam start`.

use anyhow::Result;
use cofferdam::GlobalSandboxOptions;

use crate::front::api::options::{Sandbox, Workspace, each};
use crate::front::cli::session_name::SessionName;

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
