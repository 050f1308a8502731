//! `cofferdam stop`.

use anyhow::Result;
use cofferdam::NamedSession;

use super::options::{self, SessionName, Workspace};
use super::print;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    session: SessionName,
    /// End all of your sessions, in every project
    #[arg(long, conflicts_with = "session")]
    all: bool,
}

pub(super) async fn stop(workspace: &Workspace, Args { session, all }: Args) -> Result<u8> {
    if all {
        NamedSession::stop_all(&options::anywhere(), print::notice).await?;
    } else if !session.open(workspace.or_deleted().options()?)?.stop().await? {
        print::remark(format_args!(
            "this project has no live session {:?}; `cofferdam ps` lists them all",
            session.name
        ));
    }
    Ok(0)
}
