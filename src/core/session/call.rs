//! A command as one caller asks for it. Only here is a later call's policy merged with its session's.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use cofferdam_base::error::{Error, Result};
use cofferdam_os::portable::OsStrExt;
use cofferdam_policy::boundary::Variables;
use cofferdam_policy::rules::{Audience, Rules, ToolCall, Verdict};
use cofferdam_policy::settings::{
    AgentCall, Domain, ExecutionPolicy, GlobalSandboxOptions, Layer, Mode, Network, Settings, Sourced,
};
use cofferdam_protocol::file::{FileCall, MAX_WRITE};
use cofferdam_protocol::{Input, Program, Spawn};

use super::conflict;
use super::shells::Named;
use crate::audit::LogEntry;
use crate::command::{Asking, Command};
use crate::sandbox::{JobHandle, Sandbox, SessionResources, Sharing};
use crate::state::folder::SessionInfo;

/// A command as it arrives.
pub(super) struct Request {
    pub(super) command: Command,
    /// Those of a holder's client. None for the program that owns the session.
    pub(super) options: Option<GlobalSandboxOptions>,
    pub(super) job: Option<Arc<JobHandle>>,
}

/// A request that has been found to suit its session.
pub(super) struct Call {
    pub(super) request: Arc<Request>,
    /// With what its caller's options add.
    pub(super) command: Command,
    mode: Option<Mode>,
    pub(super) is_tracked: bool,
    /// Whether its line goes to the shell of Windows.
    is_for_cmd: bool,
    /// The caller's own, which hold beside the session's.
    more_rules: Option<Rules>,
}

/// A sandbox for one command.
pub(super) struct OwnSandbox {
    pub(super) policy: ExecutionPolicy,
    pub(super) sharing: Sharing,
}

/// What a later caller's options, its variables and the file that it names say, unless the session cannot be that.
pub(super) fn admit(options: &GlobalSandboxOptions, settings: &Settings, shared: &SessionResources) -> Result<Layer> {
    let says = Settings::of_later_call(options)?;
    shared.secrets.note(&says.policy)?;
    conflict::check(&says, settings, &shared.info)?;
    conflict::check_top(options, settings, &shared.info)?;
    conflict::check_switch(options, &shared.info)?;
    shared.abilities.check(&says, &says.policy)?;
    Ok(says)
}

/// As [`admit`], for a caller who takes the session itself to have all of its policy.
pub(super) fn admit_whole(
    options: &GlobalSandboxOptions,
    settings: &Settings,
    shared: &SessionResources,
) -> Result<()> {
    if admit(options, settings, shared)?.policy.is_part_of(&settings.values.policy) {
        Ok(())
    } else {
        Err(conflict::refusal(&shared.info, "with other path, network or environment options"))
    }
}

/// The options of a new session that would treat a command as this one treats `caller`'s.
pub(super) fn options_for(
    caller: &GlobalSandboxOptions,
    mut session: GlobalSandboxOptions,
    settings: &Settings,
    shared: &SessionResources,
) -> Result<GlobalSandboxOptions> {
    let (says, given, live) = (admit(caller, settings, shared)?, &mut session.given, shared.info.provider);
    let asked = says.policy.chosen_network().filter(|given| given.value == Network::None);
    if !says.policy.is_part_of(&settings.values.policy) {
        given.policy = says.policy.over(&given.policy);
    }
    if matches!(settings.values.policy.effective_network(), Network::None | Network::Allowlist) && asked.is_none() {
        given.policy = std::mem::take(&mut given.policy).allowing(&shared.allowed.read()?);
    }
    given.timeout = says.timeout.or(given.timeout.take());
    given.track = says.track.or(given.track.take());
    given.mode = says.mode.or(given.mode.take());
    given
        .policy_paths
        .extend(says.policy_paths.into_iter().filter(|path| !settings.values.policy_paths.contains(path)));
    if cofferdam_providers::candidates(settings.provider(), settings).first() != Some(&live) {
        given.provider = Some(Sourced::option("the live session", live.into()));
    }
    Ok(session)
}

fn check_file_call(command: &Command) -> Result<()> {
    let Program::File(call, path) = &command.program else { return Ok(()) };
    if !Path::new(path).has_root() {
        return Err(Error::invalid(format_args!("the path {} is relative", path.display()), "give an absolute path"));
    }
    if command.shell.is_some() || matches!(command.input, Input::Terminal(_)) {
        return Err(Error::invalid("a call on a file takes no terminal and no named shell", "leave that out"));
    }
    match call {
        FileCall::Write(size) if *size > MAX_WRITE => {
            Err(Error::invalid("the file is over the limit of 256 MiB", "give it to a command such as cat, as input"))
        }
        _ => Ok(()),
    }
}

impl Request {
    /// Some if an agent's hook has routed it here.
    pub(super) fn agent(&self) -> Option<&AgentCall> {
        self.options.as_ref()?.agent.as_ref()
    }

    pub(super) fn variables<'a>(&'a self, shared: &'a SessionResources) -> &'a Variables {
        self.options.as_ref().map_or(&shared.host.variables, |options| &options.host.variables)
    }

    /// Without any secret's value that the caller has written into it.
    pub(super) fn logged_line(&self, shared: &SessionResources) -> String {
        shared.secrets.vault.concealed(self.command.logged_line())
    }

    pub(super) fn log_entry(&self, verdict: &Verdict, shared: &SessionResources) -> LogEntry {
        let SessionInfo { name, id, workspace, provider, .. } = &shared.info;
        let entry = LogEntry::new(name.as_ref().unwrap_or(id), workspace, self.logged_line(shared), verdict);
        LogEntry { provider: Some(*provider), ..entry }
    }
}

impl Call {
    pub(super) fn new(request: Arc<Request>, settings: &Settings, shared: &SessionResources) -> Result<Self> {
        let (mut command, mut mode, mut more_rules) = (request.command.clone(), None, None);
        let mut is_tracked = settings.values.tracks(shared.info.name.is_some());
        check_file_call(&command)?;
        let is_for_cmd = shared.abilities.runs_windows_programs() && matches!(command.program, Program::Shell(_));
        if shared.abilities.runs_windows_programs() && command.shell.is_some() {
            let message =
                format_args!("a named shell is a POSIX shell, and the provider {} has cmd", shared.abilities.name);
            return Err(Error::unenforceable(message, "leave out --shell, or use --provider docker"));
        }
        shared.abilities.check(&Layer::default(), &command.policy)?;
        command.policy.pin_credentials(request.options.as_ref().map_or(&settings.host, |options| &options.host));
        shared.secrets.note(&command.policy)?;
        if let Some(options) = &request.options {
            let says = admit(options, settings, shared)?;
            command.policy = command.policy.over(&says.policy);
            command.timeout = command.timeout.or(says.timeout.map(|given| given.value));
            mode = says.mode.map(|given| given.value);
            is_tracked = says.track.map_or(is_tracked, |given| given.value);
            if !says.policy_paths.is_empty() {
                more_rules = Some(Rules::load(options)?);
            }
        }
        command.conceal(|text| shared.secrets.vault.conceal(text));
        Ok(Self { request, command, mode, is_tracked, is_for_cmd, more_rules })
    }

    pub(super) fn is_job(&self) -> bool {
        self.request.job.is_some()
    }

    pub(super) fn timeout(&self, settings: &Settings) -> Option<Duration> {
        match (self.command.timeout, &settings.values.timeout) {
            (None, Some(usual)) if !self.is_job() && self.command.agent_line.is_none() => Some(usual.value),
            (own, _) => own,
        }
    }

    /// `shells_folder` is where its named shell stands.
    pub(super) fn judge(&self, rules: &Rules, shells_folder: Option<&Path>) -> Result<Verdict> {
        let (command, mode) = (&self.command, self.mode.unwrap_or(rules.mode()));
        // The user has started it, and it is its commands that rules are about.
        if command.agent_line.is_some() {
            return Ok(Verdict::UNMATCHED);
        }
        let audience = if command.asking == Asking::Impossible { Audience::Headless } else { Audience::Interactive };
        let call = match &command.tool {
            Some((name, json)) => {
                let unreadable =
                    |error| Error::invalid("cannot judge the tool's arguments", "nest them less").because(&error);
                Some(ToolCall::new(name, serde_json::from_str(json).map_err(unreadable)?))
            }
            None => match &command.program {
                Program::File(call, path) => {
                    let key = if *call == FileCall::List { "dir_path" } else { "file_path" };
                    Some(ToolCall::new(call.tool(), serde_json::json!({ key: path.to_string_lossy() })))
                }
                Program::Direct(_) | Program::Shell(_) => None,
            },
        };
        let line = if self.is_for_cmd { shell_words::join(["cmd", "/c", &command.line()]) } else { command.line() };
        let check = |set: &Rules| match &call {
            Some(call) => set.check_tool(call, mode, audience),
            None => set.check_shell_in(command.cwd.as_deref().or(shells_folder), &line, mode, audience),
        };
        Ok(match (check(rules), self.more_rules.as_ref().map(check)) {
            (usual, Some(other)) if other.decision > usual.decision => other,
            (usual, _) => usual,
        })
    }

    /// The sandbox that it needs for itself, unless the session's will do.
    pub(super) fn own_sandbox(&self, settings: &Settings, shared: &SessionResources) -> Result<Option<OwnSandbox>> {
        let (own, session) = (&self.command.policy, &settings.values.policy.clone().allowing(&shared.allowed.known()));
        if own.fits_in(session) {
            Ok(None)
        } else if self.command.shell.is_some() && !self.is_job() {
            Err(Error::invalid(
                "a named shell lives in its session's sandbox, so it takes no other path or network options",
                "leave out --shell, or give these options to `cofferdam start`",
            ))
        } else {
            let policy = own.beside(session);
            let takes_away = policy.denies_more_than(session);
            // Through a server, it could do whatever that may.
            let loopback = own.has_network_of(session) && !takes_away;
            let allowed_hosts = own.chosen_network().is_none_or(|given| given.value != Network::None);
            Ok(Some(OwnSandbox { policy, sharing: Sharing { loopback, allowed_hosts } }))
        }
    }

    /// What to tell the guest.
    pub(super) fn order(
        &self,
        sandbox: &Sandbox,
        settings: &Settings,
        shell: Option<&Named>,
        allowed: &[Sourced<Domain>],
    ) -> Result<Spawn> {
        let (command, boundary, caller) = (
            &self.command,
            sandbox.boundary(),
            self.request.options.as_ref().map_or(&settings.host, |options| &options.host),
        );
        let (caller, attributes) = (&caller.variables, caller.attributes.clone());
        let cwd = command.cwd.clone().unwrap_or_else(|| boundary.workspace_name.clone());
        if !cwd.has_root() {
            let message = format_args!("the folder {} is relative", cwd.display());
            return Err(Error::invalid(message, "give an absolute path"));
        }
        // A copy has the project under its real name alone.
        let cwd = if boundary.copied.is_some() { boundary.names.inside(&boundary.name_on_host(&cwd)) } else { cwd };
        let mut policy = sandbox.exports.over(&settings.values.policy.clone().allowing(allowed));
        // In a shell, a command's own variables must not outlast it.
        if shell.is_none() {
            policy = command.policy.over(&policy);
        }
        let env = boundary.environment(caller, sandbox.image_variables(), &policy, &cwd)?;
        if command
            .program
            .words()
            .iter()
            .chain(env.iter().map(|(_, value)| value))
            .any(|text| text.as_bytes().contains(&0))
        {
            return Err(Error::invalid("an argument or a variable holds a NUL byte", "pass binary data as input"));
        }
        let Command { input, merges_output, .. } = *command;
        let program = match &command.program {
            Program::File(call, path) if boundary.names.are_used() => {
                Program::File(*call, boundary.names.inside(&boundary.name_on_host(path.as_ref())).into())
            }
            other => other.clone(),
        };
        let own_folder =
            command.cwd.as_ref().map(|given| if boundary.names.are_used() { &cwd } else { given }).cloned();
        let command = &Command { cwd: own_folder, ..command.clone() };
        let spawn = Spawn { program, cwd, env, input, merges_output, attributes, shell: None };
        let cwd = boundary.names.inside(&boundary.workspace_name);
        Ok(match shell.zip(command.shell.as_ref()) {
            Some((shell, _)) if self.is_job() => Spawn { program: shell.job_program(command, caller)?, cwd, ..spawn },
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
