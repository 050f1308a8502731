//! `cofferdam setup`.

use anyhow::{Result, bail};
use cofferdam_providers::SetupPart;

use crate::front::stdio::{print, terminal};

const PARTS: [(SetupPart, &str); 2] = [
    (SetupPart::AppArmor, "an AppArmor profile that lets every user start the provider linux"),
    (SetupPart::Delegation, "cgroup controllers for every user, which --memory, --cpus and --pids need"),
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Install the AppArmor profile without asking
    #[arg(short, long)]
    yes: bool,
    /// Have systemd give users the cgroup controllers for limits, without asking
    #[arg(long)]
    delegate: bool,
    /// Remove both again
    #[arg(long, conflicts_with_all = ["yes", "delegate"])]
    remove: bool,
}

pub(crate) fn setup(args: &Args) -> Result<u8> {
    if args.remove {
        for (part, what) in PARTS {
            print::line(format_args!("{} {what}", if part.remove()? { "removed" } else { "did not find" }));
        }
        return Ok(0);
    }
    if args.delegate && !SetupPart::Delegation.applies() {
        bail!(
            "there is nothing to delegate with: this machine lacks systemd or cgroup v2\nremedy: use an engine for limits"
        );
    }
    let has_chosen = args.yes || args.delegate;
    let is_wanted = |part| !has_chosen || if part == SetupPart::AppArmor { args.yes } else { args.delegate };
    let parts: Vec<_> = PARTS.into_iter().filter(|(part, _)| part.applies() && is_wanted(*part)).collect();
    if parts.is_empty() {
        print::line("There is nothing to install on this machine.");
    }
    for (part, what) in parts {
        show(part, what);
        match if has_chosen { Some(true) } else { terminal::confirm("Install this?") } {
            Some(true) => part.install()?,
            Some(false) => continue,
            None => bail!("nothing was installed: there is no terminal to ask on\nremedy: add --yes or --delegate"),
        }
        print::line(match part {
            SetupPart::Delegation => "Installed. It holds for a user once all their logins have ended.",
            _ => "Installed. Run this again after an upgrade of Cofferdam.",
        });
    }
    Ok(0)
}

fn show(part: SetupPart, what: &str) {
    print::line(format_args!("For {what}:"));
    for (file, text) in part.files() {
        print::line(format_args!("  {}", file.display()));
        for line in text.unwrap_or("(the program that makes a sandbox)").lines() {
            print::line(format_args!("    {line}"));
        }
    }
}
