//! A command as one caller asks for it. Only here is a later call's policy merged with its session's.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

use super::conflict;
use super::shells::Named;
use crate::boundary::Variables;
use crate::command::{Asking, Command};
use crate::error::{Error, Result};
use crate::protocol::{Program, Spawn};
use crate::rules::{Audience, Rules, ToolCall, Verdict};
use crate::sandbox::{JobHandle, Sandbox};
use crate::settings::{ExecutionPolicy, GlobalSandboxOptions, Layer, Settings};
use crate::state::folder::SessionInfo;

/// A holder's client, whose options have been found to suit the session.
pub(crate) struct Caller {
    options: GlobalSandboxOptions,
    /// What its options, its variables and the file that it names say.
    says: Layer,
}

pub(super) struct Call {
    /// With what its caller's options add.
    pub(super) command: Command,
    /// None for the program that owns the session.
    caller: Option<Caller>,
    /// The caller's own, which hold beside the session's.
    more_rules: Option<Rules>,
    pub(super) job: Option<Arc<JobHandle>>,
}

impl Caller {
    pub(super) fn admit(options: GlobalSandboxOptions, settings: &Settings, live: &SessionInfo) -> Result<Self> {
        let says = Settings::of_later_call(&options)?;
        conflict::check(&says, settings, live)?;
        Ok(Self { options, says })
    }

    /// Refuses a caller who takes the session to have a policy that it lacks.
    pub(super) fn check_is_met(&self, settings: &Settings, live: &SessionInfo) -> Result<()> {
        if self.says.policy.is_part_of(&settings.values.policy) {
            Ok(())
        } else {
            Err(conflict::refusal(live, "with other path, network or environment options"))
        }
    }
}

impl Call {
    pub(super) fn new(mut command: Command, caller: Option<Caller>) -> Result<Self> {
        let mut more_rules = None;
        if let Some(Caller { options, says }) = &caller {
            command.policy = command.policy.over(&says.policy);
            command.timeout = command.timeout.or(says.timeout.as_ref().map(|given| given.value));
            if !says.policy_paths.is_empty() {
                more_rules = Some(Rules::load(options)?);
            }
        }
        Ok(Self { command, caller, more_rules, job: None })
    }

    pub(super) fn variables<'a>(&'a self, settings: &'a Settings) -> &'a Variables {
        self.caller.as_ref().map_or(&settings.host.variables, |caller| &caller.options.host.variables)
    }

    pub(super) fn timeout(&self, settings: &Settings) -> Option<Duration> {
        match (self.command.timeout, &settings.values.timeout) {
            (None, Some(usual)) if self.job.is_none() => Some(usual.value),
            (own, _) => own,
        }
    }

    /// What to call the command, and what the rules say of it.
    pub(super) fn judge(&self, rules: &Rules) -> (String, Verdict) {
        let command = &self.command;
        let audience = if command.asking == Asking::Impossible { Audience::Headless } else { Audience::Interactive };
        let mode =
            self.caller.as_ref().and_then(|caller| caller.says.mode.as_ref()).map_or(rules.mode(), |it| it.value);
        let tool = command
            .tool
            .as_ref()
            .map(|(name, json)| (name, serde_json::from_str::<serde_json::Value>(json).unwrap_or_default()));
        let line = match &tool {
            Some((name, arguments)) => {
                shell_words::join([name.as_str()].into_iter().chain(arguments["file_path"].as_str()))
            }
            None => command.line(),
        };
        let call = tool.map(|(name, arguments)| ToolCall::new(name, arguments));
        let check = |set: &Rules| match &call {
            Some(call) => set.check_tool(call, mode, audience),
            None => set.check_shell(&line, mode, audience),
        };
        let verdict = match (check(rules), self.more_rules.as_ref().map(check)) {
            (usual, Some(other)) if other.decision > usual.decision => other,
            (usual, _) => usual,
        };
        (line, verdict)
    }

    /// The policy of the sandbox that it needs for itself, unless the session's will do.
    pub(super) fn own_policy(&self, settings: &Settings) -> Result<Option<ExecutionPolicy>> {
        let (own, session) = (&self.command.policy, &settings.values.policy);
        if own.fits_in(session) {
            Ok(None)
        } else if self.command.shell.is_some() && self.job.is_none() {
            Err(Error::invalid(
                "a named shell lives in its session's sandbox, so it takes no other path or network options",
                "leave out --shell, or give these options to `cofferdam start`",
            ))
        } else {
            Ok(Some(own.beside(session)))
        }
    }

    /// What to tell the guest.
    pub(super) fn order(&self, sandbox: &Sandbox, settings: &Settings, shell: Option<&Named>) -> Result<Spawn> {
        let (command, boundary, caller) = (&self.command, sandbox.boundary(), self.variables(settings));
        let cwd = command.cwd.clone().unwrap_or_else(|| boundary.workspace_name.clone());
        if !cwd.is_absolute() {
            let message = format_args!("the folder {} is relative", cwd.display());
            return Err(Error::invalid(message, "give an absolute path"));
        }
        let mut policy = sandbox.exports.over(&settings.values.policy);
        // In a shell, a command's own variables must not outlast it.
        if shell.is_none() {
            policy = command.policy.over(&policy);
        }
        let env = boundary.environment(caller, sandbox.image_variables(), &policy, &cwd)?;
        let (Program::Direct(words) | Program::Shell(words)) = &command.program;
        if words.iter().chain(env.iter().map(|(_, value)| value)).any(|text| text.as_bytes().contains(&0)) {
            return Err(Error::invalid("an argument or a variable holds a NUL byte", "pass binary data as input"));
        }
        let spawn = Spawn { program: command.program.clone(), cwd, env, input: command.input, shell: None };
        let cwd = boundary.workspace_name.clone();
        Ok(match shell.zip(command.shell.as_ref()) {
            Some((shell, _)) if self.job.is_some() => {
                Spawn { program: shell.job_program(command, caller)?, cwd, ..spawn }
            }
            Some((shell, name)) => Spawn {
                shell: Some(shell.order(name, command, caller)?),
                program: Program::Shell(Vec::new()),
                cwd,
                ..spawn
            },
            None => spawn,
        })
    }
}
