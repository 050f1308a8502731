//! `cofferdam hook`.

use std::io::Read;

use anyhow::{Context, Result};
use cofferdam::{Agent, HookCall};

use super::options::{Sandbox, Workspace, parse};
use super::print;

/// To every agent this status blocks the call. Most others let it through.
pub(super) const BLOCK: u8 = 2;

#[derive(clap::Args)]
pub(super) struct Args {
    /// gemini, qwen or claude
    #[arg(value_parser = parse::<Agent>)]
    agent: Agent,
    #[command(flatten)]
    sandbox: Sandbox,
}

pub(super) fn hook(workspace: &Workspace, args: &Args) -> Result<u8> {
    std::panic::set_hook(Box::new(|panic| {
        print::remark(panic);
        std::process::exit(BLOCK.into());
    }));
    Ok(answer(workspace, args).map_or_else(
        |error| {
            print::error(&error);
            BLOCK
        },
        |()| 0,
    ))
}

fn answer(workspace: &Workspace, Args { agent, sandbox }: &Args) -> Result<()> {
    let mut input = Vec::new();
    std::io::stdin().take(HookCall::MAX_INPUT as u64 + 1).read_to_end(&mut input)?;
    let call = HookCall::parse(*agent, &input)?;
    let told = std::env::var_os(agent.project_variable()).filter(|folder| !folder.is_empty()).map(Into::into);
    let workspace = workspace.or_else(told.or(call.cwd().map(Into::into)))?;
    let options = sandbox.options(&workspace)?;

    // Our own flags go on to `exec`, less the words that made this a hook.
    let mut flags: Vec<_> = std::env::args().skip(1).collect();
    for word in ["hook".to_owned(), agent.to_string()] {
        flags.iter().position(|flag| flag.eq_ignore_ascii_case(&word)).map(|at| flags.remove(at));
    }
    if workspace.within_repository && !flags.iter().any(|flag| flag == "--within-repository") {
        flags.push("--within-repository".to_owned());
    }
    let text = |path: &std::path::Path| {
        path.to_str().map(str::to_owned).context("a path that is not UTF-8 cannot be given to the agent")
    };
    let start = [text(&std::env::current_exe()?)?, "exec".to_owned()];
    let end = ["-C".to_owned(), text(options.workspace())?];
    print::line(call.answer(&options, &[&start[..], &flags, &end].concat())?);
    print::check()
}
