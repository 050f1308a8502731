//! `cofferdam why`.

use std::path::PathBuf;

use anyhow::Result;
use cofferdam::{Access, NamedSession};

use super::live;
use crate::front::api::options::{SandboxFlags, Workspace, resolve};
use crate::front::cli::session_name::SessionName;
use crate::front::stdio::print;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A file or folder; or, if there is no such file, HOST[:PORT] or a variable's name
    target: PathBuf,
    /// Take the target for a host
    #[arg(long)]
    host: bool,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    session: SessionName,
    #[command(flatten)]
    sandbox: SandboxFlags,
}

pub(crate) async fn why(workspace: &Workspace, args: &Args) -> Result<u8> {
    let options = args.sandbox.options(workspace)?;
    let path = resolve(options.workspace(), &args.target);
    let text = args.target.to_string_lossy();
    let found = if args.host || text.contains("://") || (looks_like_a_host(&text) && path.symlink_metadata().is_err()) {
        let live = live::ask(&args.session, &options, NamedSession::live_options).await?;
        cofferdam::explain_host(&live.unwrap_or(options), &text)?
    } else if let Some(name) = variable_name(&text)
        && path.symlink_metadata().is_err()
    {
        let live = live::ask(&args.session, &options, NamedSession::live_options).await?;
        cofferdam::explain_variable(&live.unwrap_or(options), name)?
    } else if let Some(found) = live::ask(&args.session, &options, async |live| live.explain_path(&path).await).await? {
        found
    } else {
        cofferdam::explain_path(&options, &path)?
    };
    if args.json {
        print::line(serde_json::to_string(&found)?);
        return Ok(0);
    }
    let access = match found.access {
        Access::ReadWrite => "read and write",
        Access::ReadOnly => "read-only",
        Access::Private => "private: the session has its own",
        Access::Allowed => "allowed",
        _ => "forbidden",
    };
    print::line(print::harmless(format_args!("{}: {access}", found.target)));
    let rows = [
        ("rule", Some(found.rule)),
        ("origin", Some(found.origin)),
        ("to change", found.remedy.map(|remedy| remedy.to_string())),
    ];
    print::table(rows.into_iter().filter_map(|(name, text)| Some([format!("  {name}"), text?])));
    Ok(0)
}

/// `./NAME` always means a file.
fn looks_like_a_host(text: &str) -> bool {
    const FILE_ENDINGS: [&str; 12] =
        ["json", "toml", "yaml", "yml", "txt", "md", "log", "lock", "pem", "key", "js", "ts"];
    let is_file = text.rsplit_once('.').is_some_and(|(_, ending)| FILE_ENDINGS.contains(&ending));
    !is_file && !text.contains('*') && text.parse::<cofferdam::Domain>().is_ok()
}

/// `$NAME`, or the bare name of one that is set.
fn variable_name(text: &str) -> Option<&str> {
    let is_name = |name: &&str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    text.strip_prefix('$')
        .filter(is_name)
        .or(Some(text).filter(|name| is_name(name) && std::env::var_os(name).is_some()))
}
