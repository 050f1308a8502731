//! `cofferdam allow`.

use anyhow::{Result, bail};
use cofferdam::records::SessionInfo;
use cofferdam::{AllowedHosts, Domain};

use crate::front::api::options::Workspace;
use crate::front::stdio::{print, terminal};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// NAME or *.NAME, with an optional :PORT
    #[arg(value_name = "HOST", required_unless_present = "refused")]
    hosts: Vec<Domain>,
    /// Also take the hosts that commands were just refused, after showing them
    #[arg(long)]
    refused: bool,
    /// Take those without asking
    #[arg(short, long, requires = "refused")]
    yes: bool,
    /// Keep them for this project's later sessions
    #[arg(long)]
    save: bool,
    /// Take saved hosts away from later sessions
    #[arg(long, conflicts_with_all = ["refused", "save"])]
    forget: bool,
}

pub(crate) fn allow(workspace: &Workspace, Args { mut hosts, refused, yes, save, forget }: Args) -> Result<u8> {
    let project = AllowedHosts::open(&workspace.options()?)?;
    if forget {
        project.forget(&hosts)?;
        print::line("Forgotten. Live sessions keep them until they end.");
        return Ok(0);
    }
    if refused {
        hosts.extend(confirmed(project.refused()?, yes)?);
    }
    if hosts.is_empty() {
        print::line("No host has been refused lately.");
        return Ok(0);
    }
    let names = hosts.iter().map(Domain::to_string).collect::<Vec<_>>().join(", ");
    let widened = project.allow(&hosts)?;
    let name = |session: &SessionInfo| session.name.clone().unwrap_or_else(|| session.id.clone());
    for session in &widened.unreached {
        print::remark(format_args!("the session {:?} takes no more hosts until it is started again", name(session)));
    }
    if save {
        project.save(&hosts)?;
        print::line(format_args!("Saved for this project: {names}"));
    } else if widened.sessions.is_empty() {
        bail!(
            "nothing was allowed: this project has no live session to widen\nremedy: add --save, for its later sessions"
        );
    }
    for session in &widened.sessions {
        print::line(format_args!("Allowed in the session {:?}: {names}", name(session)));
    }
    if refused {
        project.clear_refused()?;
    }
    Ok(0)
}

fn confirmed(refused: Vec<Domain>, yes: bool) -> Result<Vec<Domain>> {
    if refused.is_empty() {
        return Ok(refused);
    }
    print::line("Commands were just refused:");
    for host in &refused {
        print::line(format_args!("  {host}"));
    }
    match if yes { Some(true) } else { terminal::confirm("Allow these?") } {
        Some(true) => Ok(refused),
        Some(false) => bail!("nothing was allowed"),
        None => bail!("nothing was allowed: there is no terminal to ask on\nremedy: name the hosts, or add --yes"),
    }
}
