//! `cofferdam exec` and `cofferdam shell`.

use std::path::PathBuf;

use anyhow::Result;
use cofferdam::{Command, GlobalSandboxOptions, NamedSession};
use cofferdam_os::console;

use crate::front::api::options::{Sandbox, Workspace, each};
use crate::front::cli::session_name::SessionName;
use crate::front::stdio::attach::{How, RunsAs, What};
use crate::front::stdio::print;
use crate::front::stdio::signals::Signals;

#[derive(Debug, Default, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    pub(crate) what: What,
    /// Run in the session's shell of this name, which keeps its folder, variables and functions
    #[arg(long, value_name = "NAME", conflicts_with = "tty")]
    pub(crate) shell: Option<String>,
    /// Start it as a job, and print the job's number
    #[arg(short, long, conflicts_with = "tty")]
    detach: bool,
    #[command(flatten)]
    pub(crate) rest: ShellArgs,
}

#[derive(Debug, Default, clap::Args)]
pub(crate) struct ShellArgs {
    #[command(flatten)]
    pub(crate) session: SessionName,
    /// Fail if the session is not live, in place of starting it
    #[arg(long)]
    existing: bool,
    #[command(flatten)]
    pub(crate) how: How,
    #[command(flatten)]
    pub(crate) sandbox: Sandbox,
    #[command(flatten)]
    pub(crate) agent: ForAgent,
}

// What a hook, or Claude Code's shell prefix, says of a command that it routes here.
#[derive(Debug, Default, clap::Args)]
pub(crate) struct ForAgent {
    #[arg(long, hide = true)]
    pub(crate) for_agent: bool,
    #[arg(long, hide = true, requires = "for_agent")]
    pub(crate) prelude: Option<String>,
    #[arg(long, hide = true, requires = "for_agent")]
    pub(crate) folder_file: Option<PathBuf>,
}

pub(crate) async fn exec(workspace: &Workspace, Args { what, shell, detach, mut rest }: Args) -> Result<u8> {
    rest.how.runs_as =
        if detach { RunsAs::Job } else { shell.as_ref().map_or(RunsAs::Foreground, |_| RunsAs::NamedShell) };
    let command = each(what.command(), shell.as_deref(), Command::in_shell);
    if detach { as_job(command, workspace, rest).await } else { in_session(command, workspace, rest).await }
}

fn open(name: &SessionName, existing: bool, options: GlobalSandboxOptions) -> Result<NamedSession> {
    name.open(options).map(|session| if existing { session.existing() } else { session })
}

async fn as_job(
    command: Command,
    workspace: &Workspace,
    ShellArgs { session, existing, how, sandbox, .. }: ShellArgs,
) -> Result<u8> {
    let options = sandbox.options(workspace)?;
    let command = how.shape(command, options.workspace(), sandbox.timeout);
    let session = open(&session, existing, options)?;
    let job = how.spawn(command, async |command| session.jobs().start(command).await).await?;
    print::line(if how.json { serde_json::to_string(&job)? } else { job.id.to_string() });
    // A job that has already failed, or was refused, has said why.
    let Some(status) = job.exit_code.filter(|&status| status != 0) else { return Ok(0) };
    let _ = console::write_all(cofferdam::Stream::Stderr, &session.jobs().read(job.id, 0).await?.bytes);
    Ok(status)
}

pub(crate) async fn shell(workspace: &Workspace, args: ShellArgs) -> Result<u8> {
    in_session(Command::interactive_shell(), workspace, args).await
}

async fn in_session(
    command: Command,
    workspace: &Workspace,
    ShellArgs { session, existing, mut how, sandbox, agent }: ShellArgs,
) -> Result<u8> {
    let mut options = sandbox.options(workspace)?;
    if agent.for_agent {
        options = options.for_agent(agent.prelude.unwrap_or_default(), agent.folder_file);
        how.never_asks = true;
    }
    let command = how.shape(command, options.workspace(), sandbox.timeout);
    let session = open(&session, existing, options)?;
    let mut signals = Signals::listen()?;
    match signals.unless_interrupted(how.spawn(command, async |command| session.spawn(command).await)).await {
        Ok(execution) => how.attach(execution?, signals).await,
        Err(status) => Ok(status),
    }
}
