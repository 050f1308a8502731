//! `cofferdam start`.

use anyhow::Result;

use crate::front::api::options::{SandboxFlags, Workspace};
use crate::front::cli::session_name::SessionName;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    session: SessionName,
    #[command(flatten)]
    sandbox: SandboxFlags,
}

pub(crate) async fn start(workspace: &Workspace, Args { session, sandbox }: Args) -> Result<u8> {
    let options = sandbox.options_with_timeout(workspace)?;
    session.open(options)?.start().await?;
    Ok(0)
}
