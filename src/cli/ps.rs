//! `cofferdam ps`.

use anyhow::Result;
use cofferdam::{Session, SessionInfo};

use super::{options, print};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

pub(super) fn ps(args: &Args) -> Result<u8> {
    let sessions = Session::list(&options::anywhere())?;
    if args.json {
        print::line(serde_json::to_string(&sessions)?);
    } else {
        let heading = ["NAME", "PROVIDER", "IMAGE", "PID", "STARTED", "WORKSPACE"].map(str::to_owned);
        print::table([heading].into_iter().chain(sessions.into_iter().map(row)));
    }
    Ok(0)
}

fn row(session: SessionInfo) -> [String; 6] {
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".to_owned());
    let SessionInfo { name, provider, image, pid, started, workspace, .. } = session;
    [or_dash(name), provider.to_string(), or_dash(image), pid.to_string(), started, workspace.display().to_string()]
}
