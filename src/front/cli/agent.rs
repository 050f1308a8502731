//! `cofferdam agent`.

use std::ffi::OsString;

use anyhow::Result;
use cofferdam::{Agent, SignIn};

use crate::front::api::options::{Sandbox, Workspace};
use crate::front::stdio::attach::How;
use crate::front::stdio::one_run;
use crate::front::stdio::print;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// claude, codex, gemini or qwen
    #[arg(value_parser = str::parse::<Agent>)]
    agent: Agent,
    /// Use no key, and let the agent log in. The login then lives inside, where commands can read it
    #[arg(long)]
    login: bool,
    /// The agent's own arguments
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,
    #[command(flatten)]
    sandbox: Sandbox,
}

pub(crate) async fn agent(workspace: &Workspace, Args { agent, login, arguments, sandbox }: Args) -> Result<u8> {
    let sign_in = if login { SignIn::Login } else { SignIn::Key };
    let confined = agent.confine(sandbox.options(workspace)?, arguments, sign_in).await?;
    confined.notices.iter().cloned().for_each(print::notice);
    let how = How::for_whole_screen();
    let command = how.shape(confined.command.clone(), confined.options.workspace(), sandbox.timeout);
    one_run::once(confined.options.clone(), command, &how).await
}
