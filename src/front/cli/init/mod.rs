//! `cofferdam init`.

mod layout;
mod ports;
mod proposal;
mod registries;

use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use cofferdam::{
    Agent, Audience, Configuration, Decision, GlobalSandboxOptions, Mode, Prompts, Rules, ToolCall, Trust,
};
use cofferdam_core::project::settings_file;
use serde_json::json;

use crate::front::api::options::{Workspace, this_program, without_project};
use crate::front::stdio::{print, terminal};

const CONFIG: &str = r#"# Cofferdam's settings for this project. Each key is the flag of the same name.
# `cofferdam config` shows what is in effect. What grants more needs `cofferdam trust` first.
version = 1

# provider = "auto"              # or docker, podman, os, bwrap, linux, seatbelt
# image = "host"                 # for docker and podman; "host" has this machine's own tools

# forbid = ["secrets", "**/*.pem"]
# protect = ["AGENTS.md"]
# allow_read = ["~/datasets"]
# allow_domain = ["github.com", "*.github.com"]

# memory = "4g"
# timeout = "10m"
"#;

const GUARDRAILS: &str = include_str!("guardrails.toml");
const EXAMPLE_PROTECTION: &str = "# protect = [\"AGENTS.md\"]";
/// Rules see only what a line says. These hold against `sed -i` and scripts as well.
const PROTECTION: &str = "protect = [\"AGENTS.md\", \"CLAUDE.md\", \"GEMINI.md\"]";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Install the hook for this agent: claude, codex, gemini or qwen
    #[arg(value_parser = str::parse::<Agent>)]
    agent: Option<Agent>,
    /// Let the agent run sandboxed commands without asking, unless a rule wants that
    #[arg(long, requires = "agent")]
    auto_allow: bool,
    /// Take Cofferdam out of the agent's settings again
    #[arg(long, requires = "agent", conflicts_with_all = ["auto_allow", "guardrails"])]
    remove: bool,
    /// Add rules that keep an agent off main and out of its instruction files
    #[arg(long)]
    guardrails: bool,
    /// Put the hook in your own settings, for all of your projects
    #[arg(long, requires = "agent", conflicts_with_all = ["guardrails", "yes"])]
    user: bool,
    /// Write and trust the proposed settings without asking
    #[arg(short, long, conflicts_with = "remove")]
    yes: bool,
}

impl Args {
    fn prompts(&self) -> Prompts {
        if self.auto_allow { Prompts::OnlyByRule } else { Prompts::Unchanged }
    }
}

pub(crate) fn init(workspace: &Workspace, args: &Args) -> Result<u8> {
    if args.user
        && let Some(agent) = args.agent
    {
        return init_for_user(agent, args);
    }
    let options = workspace.options()?;
    let root = options.workspace();
    ensure!(root.is_dir(), "the workspace {} is not a folder", root.display());
    let config = root.join(".cofferdam/config.toml");
    let rules = root.join(".cofferdam/policies/guardrails.toml");
    if let Some(agent) = args.agent {
        let file = print::harmless(agent.settings_file(root).display());
        if args.remove {
            let did = if agent.uninstall(&options)? { "removed Cofferdam from" } else { "Cofferdam is not in" };
            print::line(format_args!("{did} {file}"));
            return Ok(0);
        }
        let did = if agent.install_portably(&options, &this_program()?, args.prompts())? {
            "installed Cofferdam in"
        } else {
            "kept"
        };
        print::line(format_args!("{did} {file}"));
        for conflict in conflicts(agent, &options) {
            print::remark(conflict);
        }
    }
    if args.guardrails {
        create(&config, &CONFIG.replace(EXAMPLE_PROTECTION, PROTECTION))?;
        create(&rules, GUARDRAILS)?;
        protect_instructions(&config)?;
        warn_of_lifted_guardrails(&options)?;
    }
    if args.yes || (args.agent.is_none() && !args.guardrails) {
        if !args.guardrails {
            create(&config, CONFIG)?;
        }
        propose(&options, &config, args.yes)?;
    }
    if !rules.exists() {
        print::line(
            "For rules that keep an agent off main and out of its instruction files: cofferdam init --guardrails",
        );
    }
    Ok(0)
}

fn init_for_user(agent: Agent, args: &Args) -> Result<u8> {
    let options = without_project();
    let file = print::harmless(agent.user_settings_file(&options)?.display());
    let did = if args.remove {
        if agent.uninstall_for_user(&options)? { "removed Cofferdam from" } else { "Cofferdam is not in" }
    } else if agent.install_for_user(&options, &this_program()?, args.prompts())? {
        "installed Cofferdam in"
    } else {
        "kept"
    };
    print::line(format_args!("{did} {file}"));
    Ok(0)
}

/// Shows the settings that the project seems to need, and on a yes adds them to `config` and trusts them.
fn propose(options: &GlobalSandboxOptions, config: &Path, yes: bool) -> Result<()> {
    let old = std::fs::read_to_string(config).with_context(|| format!("cannot read {}", config.display()))?;
    let mut proposals = proposal::for_project(options)?;
    proposal::drop_present(&mut proposals, &old)?;
    if proposals.is_empty() {
        return Ok(());
    }
    print::line("This project seems to need:");
    print::table(proposals.iter().map(|proposal| [format!("  {}", proposal.line()), format!("# {}", proposal.why)]));
    if !yes && terminal::confirm("Write and trust these?") != Some(true) {
        print::line("Nothing of that was written. To write and trust it: cofferdam init --yes");
        return Ok(());
    }
    // Only now, since the files may have changed during the question.
    let had_unapproved = matches!(Configuration::load(options)?.trust(), Trust::Untrusted | Trust::Changed);
    settings_file::write(config, Some(&old), &proposal::added_to(&old, &proposals))?;
    if had_unapproved {
        bail!(
            "they are written, but not trusted, since the project's files grant other things too\n\
             remedy: `cofferdam trust` shows and approves all of it"
        );
    }
    Configuration::load(options)?.approve()?;
    print::line("Written and trusted. Next: cofferdam shell");
    Ok(())
}

/// Warnings about conflicts in the agent's settings. Unreadable settings get one too, since they could hide a conflict.
pub(crate) fn conflicts(agent: Agent, options: &GlobalSandboxOptions) -> Vec<String> {
    match agent.conflicts(options) {
        Ok(found) => found.iter().map(ToString::to_string).collect(),
        Err(error) => vec![format!("warning: {agent}: its settings could not be checked: {error}")],
    }
}

/// Fills in the line that an earlier `init` left as an example. Anything else is the user's to edit.
fn protect_instructions(config: &Path) -> Result<()> {
    let text = std::fs::read_to_string(config).with_context(|| format!("cannot read {}", config.display()))?;
    let has_own = text.lines().any(|line| line.trim_start().starts_with("protect"));
    if !has_own && text.contains(EXAMPLE_PROTECTION) {
        settings_file::write(config, Some(&text), &text.replacen(EXAMPLE_PROTECTION, PROTECTION, 1))?;
    } else if !text.contains(PROTECTION) {
        print::remark(format_args!(
            "warning: scripts can still change the instruction files until {} has: {PROTECTION}",
            config.display()
        ));
    }
    Ok(())
}

/// A user's allow rules outrank a project's rules, and an agent's "always allow" writes such rules.
fn warn_of_lifted_guardrails(options: &GlobalSandboxOptions) -> Result<()> {
    let rules = Rules::load(options)?;
    let mode = Mode::Yolo;
    let audience = Audience::Interactive;
    let lines = ["git push origin main", "gh pr merge"].map(|line| (line, rules.check_shell(line, mode, audience)));
    let edit = |tool| rules.check_tool(&ToolCall::new(tool, json!({ "file_path": "AGENTS.md" })), mode, audience);
    for (what, verdict) in lines.into_iter().chain(["write_file", "replace"].map(|tool| (tool, edit(tool)))) {
        if let Some(rule) = verdict.rule
            && verdict.decision == Decision::Allow
        {
            print::remark(format_args!(
                "warning: your rule at {rule} outranks the guardrail on `{what}`. Narrow it, or copy guardrails.toml \
                 into ~/.config/cofferdam/policies"
            ));
        }
    }
    Ok(())
}

/// Never replaces a file.
fn create(file: &Path, text: &str) -> Result<()> {
    let write = || {
        if let Some(folder) = file.parent() {
            std::fs::create_dir_all(folder)?;
        }
        std::fs::File::create_new(file)?.write_all(text.as_bytes())
    };
    let shown = print::harmless(file.display());
    match write() {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && file.exists() => {
            print::line(format_args!("kept {shown}"))
        }
        written => {
            written.with_context(|| format!("cannot write {shown}"))?;
            print::line(format_args!("wrote {shown}"));
        }
    }
    Ok(())
}
