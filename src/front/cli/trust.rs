//! `cofferdam trust`.

use anyhow::{Result, bail};
use cofferdam::{Configuration, Trust};

use crate::front::api::options::Workspace;
use crate::front::stdio::{print, terminal};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Approve without asking
    #[arg(short, long)]
    yes: bool,
    /// Withdraw the approval
    #[arg(long, conflicts_with = "yes")]
    revoke: bool,
}

pub(crate) fn trust(workspace: &Workspace, args: &Args) -> Result<u8> {
    let options = workspace.options()?;
    if args.revoke {
        print::line(if Configuration::revoke(&options)? {
            "The approval is withdrawn."
        } else {
            "This project had no approval."
        });
        return Ok(0);
    }
    let configuration = Configuration::load(&options)?;
    if configuration.trust() == Trust::NotNeeded {
        print::line("This project's files grant nothing, so there is nothing to approve.");
        return Ok(0);
    }
    print::line("This project's files would:");
    for grant in configuration.grants() {
        print::line(print::harmless(format_args!("  {} ({})", grant.description, grant.origin)));
    }
    if configuration.trust() == Trust::Trusted {
        print::line("You have approved this already.");
        return Ok(0);
    }
    match if args.yes { Some(true) } else { terminal::confirm("Approve this?") } {
        Some(true) => configuration.approve()?,
        Some(false) => bail!("nothing was approved"),
        None => bail!("nothing was approved: there is no terminal to ask on\nremedy: run `cofferdam trust --yes`"),
    }
    print::line("Approved, until they grant more.");
    Ok(0)
}
