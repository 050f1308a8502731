//! `cofferdam mcp wrap`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use cofferdam::records::McpServer;
use cofferdam::{Command, Execution, McpProfile};
use cofferdam_os::names::RealPath;

use crate::front::api::options::{SandboxFlags, Workspace, without_project};
use crate::front::stdio::signals::Signals;
use crate::front::stdio::{attach, print, temporary_session};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// mcp-restricted, which has no network, or mcp-network [default: mcp-restricted]
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Take the command, variables and permissions from ~/.reeboot/config.json
    #[arg(long, value_name = "NAME", conflicts_with = "words")]
    server: Option<String>,
    /// The server's program and its arguments
    #[arg(trailing_var_arg = true, value_name = "SERVER", required_unless_present = "server")]
    words: Vec<OsString>,
    #[command(flatten)]
    sandbox: SandboxFlags,
}

pub(super) async fn wrap(workspace: &Workspace, Args { profile, server, words, sandbox }: Args) -> Result<u8> {
    let profile = profile.map(|name| name.parse::<McpProfile>()).transpose()?;
    let server = server.map(|name| McpServer::named(&name, &without_project())).transpose()?;
    let command = match (&server, words.split_first()) {
        (Some(server), _) => Command::new(&server.program).args(&server.arguments),
        (None, Some((program, arguments))) => Command::new(program).args(arguments),
        (None, None) => return Err(anyhow!("name a server")),
    };
    let profile = profile.or(server.as_ref().map(|server| server.profile)).unwrap_or_default();

    let folder = match workspace.options() {
        Ok(options) => options.workspace().to_owned(),
        // Clients start servers in `/` or the home, which is harmless where nothing can be written.
        Err(_) => std::env::current_dir().context("cannot find the current folder")?,
    };
    let options = sandbox.options(&Workspace { workspace: Some(project_for(&folder)), within_repository: false })?;
    let options = match &server {
        Some(server) => server.with_variables(options),
        None => options,
    };
    let (options, notices) = profile.confine(options)?;
    print::notices(notices);
    let mut command = command.cwd(folder).piped_stdin();
    if let Some(timeout) = sandbox.timeout {
        command = command.timeout(timeout);
    }

    let mut signals = Signals::listen()?;
    let session = match temporary_session::start(options, Some(&command), &mut signals).await? {
        Ok(session) => session,
        Err(status) => return Ok(status),
    };
    let status = async { relay(session.spawn(command).await?, signals).await }.await;
    print::notices(session.close().await);
    status
}

/// Joins the server to our streams, never through a terminal, and returns the status to exit with.
async fn relay(mut server: Execution, signals: Signals) -> Result<u8> {
    let end_status = signals.forward(server.controller());
    if let Some(stdin) = server.stdin() {
        attach::forward_stdin(stdin)?;
    }
    let outcome = attach::stream(server).await?;
    Ok(end_status.get().copied().unwrap_or(outcome.map_or(attach::TIMED_OUT, |outcome| outcome.exit_code)))
}

/// `/` holds the kernel's folders and `/tmp` is to be the server's own, so neither can be the project.
fn project_for(folder: &Path) -> PathBuf {
    let is_unfit = |path: &Path| ["/", "/tmp"].iter().any(|it| Path::new(it).real().ok() == path.real().ok());
    let home = || std::env::home_dir().filter(|home| home.is_dir() && !is_unfit(home));
    if is_unfit(folder) { home().unwrap_or_else(|| "/usr".into()) } else { folder.to_owned() }
}
