//! `cofferdam why`.

use std::path::PathBuf;

use anyhow::Result;
use cofferdam::Access;

use super::options::{Sandbox, Workspace, resolve};
use super::print;

#[derive(clap::Args)]
pub(super) struct Args {
    /// A file or folder
    target: PathBuf,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sandbox: Sandbox,
}

pub(super) fn why(workspace: &Workspace, args: &Args) -> Result<u8> {
    let options = args.sandbox.options(workspace)?;
    let found = cofferdam::explain_path(&options, &resolve(options.workspace(), &args.target))?;
    if args.json {
        print::line(serde_json::to_string(&found)?);
        return Ok(0);
    }
    let access = match found.access {
        Access::ReadWrite => "read and write",
        Access::ReadOnly => "read-only",
        Access::Private => "private: the session has its own",
        _ => "forbidden",
    };
    print::line(print::harmless(format_args!("{}: {access}", found.target)));
    let rows = [("rule", Some(found.rule)), ("origin", Some(found.origin)), ("to change", found.remedy)];
    print::table(rows.into_iter().filter_map(|(name, text)| Some([format!("  {name}"), text?])));
    Ok(0)
}
