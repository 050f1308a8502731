//! A command that `host_commands` lets run outside the sandbox, after the user's yes.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_os::names::RealPath;
use cofferdam_policy::rules::{Decision, Verdict};
use cofferdam_policy::settings::{ExecutionPolicy, GlobalSandboxOptions, Host, ProviderKind, Settings};
use cofferdam_protocol::Program;

use crate::command::{Asking, Command};
use crate::inspect::host_command::{self, Review};

/// A command that may be one of `host_commands`.
pub(super) struct Candidate<'a> {
    pub(super) command: &'a Command,
    /// Where it would start, as the sandbox names that.
    pub(super) folder: Option<&'a Path>,
    /// None for the program that owns the session.
    pub(super) caller: Option<&'a Host>,
    pub(super) is_job: bool,
    pub(super) is_tracked: bool,
}

pub(super) struct HostCall {
    /// For a session without a sandbox.
    pub(super) options: GlobalSandboxOptions,
    pub(super) command: Command,
    /// What to show the user, if there is one to ask.
    pub(super) question: Option<String>,
    rule: String,
    line: String,
}

impl HostCall {
    /// None if the command is to run inside. `options` are the session's. This blocks.
    pub(super) fn of(
        candidate: &Candidate<'_>,
        settings: &Settings,
        options: &GlobalSandboxOptions,
    ) -> Result<Option<Self>> {
        let Candidate { command, .. } = candidate;
        if settings.values.host_commands.is_empty() || command.tool.is_some() {
            return Ok(None);
        }
        let Some(mut words) = command.simple_words() else { return Ok(None) };
        let Some(entry) = host_command::entry_for(&words, settings) else { return Ok(None) };
        if candidate.is_job {
            let message = format_args!("`{}` runs outside the sandbox, so it cannot be a job", entry.value);
            return Err(Error::invalid(message, "leave out --detach"));
        }
        let host = candidate.caller.unwrap_or(&settings.host);
        let folder = start_folder(candidate.folder, settings)?;
        let review = || Review::of(&words, &folder, settings, options);
        let question = match command.asking {
            Asking::Possible => Some(review()?.ask()?),
            Asking::Approved => review()?.confirm().map(|()| None)?,
            Asking::Impossible | Asking::Declined => None,
        };
        let line = command.line();
        words[0] = trusted_program(&words[0], host, settings)?.into();
        let command = Command {
            program: Program::Direct(words),
            cwd: Some(folder),
            timeout: command.timeout.or(settings.values.timeout.as_ref().map(|given| given.value)),
            policy: ExecutionPolicy { env: command.policy.env.clone(), ..ExecutionPolicy::new() },
            shell: None,
            user: None,
            ..(*command).clone()
        };
        let options = options_without_sandbox(host, settings).track(candidate.is_tracked);
        Ok(Some(Self { options, command, question, rule: entry.origin.to_string(), line }))
    }

    /// No rule and no mode spares the question.
    pub(super) fn verdict(&self, asking: Asking) -> Verdict {
        let message = match asking {
            Asking::Declined => "it was not run",
            _ => "it runs outside the sandbox, so run it from a terminal, or with --approved",
        };
        Verdict {
            decision: Decision::AskUser,
            rule: Some(self.rule.clone()),
            message: Some(message.to_owned()),
            part: Some(self.line.clone()),
        }
    }
}

fn trusted_program(name: &OsString, host: &Host, settings: &Settings) -> Result<PathBuf> {
    let named = Path::new(name);
    let refuse = |why: &str| {
        let message = format_args!("{} was not run outside the sandbox: {why}", named.display());
        Error::invalid(message, "install it outside the project, or take it out of host_commands")
    };
    if named.components().count() == 1 {
        let found = host.program(&name.to_string_lossy(), Some(&settings.top))?;
        return found.ok_or_else(|| refuse("no such program is on PATH, outside the project"));
    }
    let is_in_project = named.is_relative() || named.real().on("find", named)?.starts_with(&settings.top);
    if is_in_project || host.writable_places().could_have_changed(named).on("look at", named)?.is_some() {
        return Err(refuse("a sandbox could have written it"));
    }
    Ok(named.to_owned())
}

/// A sandbox has folders that the host lacks, or has with other content.
fn start_folder(asked: Option<&Path>, settings: &Settings) -> Result<PathBuf> {
    let Some(asked) = asked else { return Ok(settings.workspace.clone()) };
    let on_host = asked.strip_prefix("/workspace").map(|below| settings.workspace.join(below));
    let in_project = |folder: &Path| folder.real().ok().filter(|real| real.starts_with(&settings.top));
    in_project(asked).or_else(|| in_project(&on_host.ok()?)).ok_or_else(|| {
        let message = format_args!("a host command starts in the project, and {} is not there", asked.display());
        Error::invalid(message, "change to the project's folder first")
    })
}

/// They record as `settings` do, and give the caller's variables, with a `PATH` that no sandbox could have added to.
fn options_without_sandbox(host: &Host, settings: &Settings) -> GlobalSandboxOptions {
    let mut options = GlobalSandboxOptions::new(&settings.workspace).provider(ProviderKind::None);
    if settings.top != settings.workspace {
        options = options.within_repository();
    }
    options.host = host.clone();
    options.host.variables.insert("PATH".into(), host.safe_search_path(Some(&settings.top)));
    options.given.track_limit.clone_from(&settings.values.track_limit);
    options.given.generated.clone_from(&settings.values.generated);
    options.given.track_also.clone_from(&settings.values.track_also);
    options
}
