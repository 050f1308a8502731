//! A session's named shells: whose turn it is, and what to restore when one has to start again.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use cofferdam_base::error::{Error, Result};
use cofferdam_base::notice::Notice;
use cofferdam_base::tasks::locked;
use cofferdam_os::names::SYSTEM;
use cofferdam_os::portable::{OsStrExt, OsStringExt};
use cofferdam_policy::boundary::Variables;
use cofferdam_policy::settings::EnvRule;
use cofferdam_protocol::{InShell, Input, Program, ShellState, quote};

use crate::command::Command;
use crate::sandbox::End;

const MAX_SHELLS: usize = 64;

#[derive(Default)]
pub(super) struct Shells(Mutex<HashMap<String, Arc<NamedShell>>>);

#[derive(Default)]
pub(super) struct NamedShell {
    /// Fair, so commands run in the order in which they came.
    pub(super) queue: Arc<tokio::sync::Mutex<()>>,
    state: Mutex<ShellRecord>,
}

#[derive(Default)]
struct ShellRecord {
    saved: Option<ShellState>,
    /// The number of the sandbox that the shell lives in.
    sandbox: Option<usize>,
    has_exited: bool,
}

impl Shells {
    /// The last known folder of the shell that `command` is for.
    pub(super) fn folder_of(&self, command: &Command) -> Option<PathBuf> {
        let shell = locked(&self.0).get(command.shell.as_ref()?)?.clone();
        let folder = locked(&shell.state).saved.as_ref()?.folder.clone();
        Some(OsString::from_vec(folder).into())
    }

    /// The shell that `command` is for. Only a command that runs in it creates one; a job borrows its state.
    pub(super) fn of(&self, command: &Command, is_job: bool) -> Result<Option<Arc<NamedShell>>> {
        let Some(name) = &command.shell else { return Ok(None) };
        if let Input::Terminal(_) = command.input {
            return Err(Error::invalid(
                "a named shell has no terminal to give",
                "use `cofferdam shell`, or leave out --shell",
            ));
        }
        let mut shells = locked(&self.0);
        if !shells.contains_key(name) && (is_job || shells.len() >= MAX_SHELLS) {
            let mut known: Vec<_> = shells.keys().map(String::as_str).collect();
            known.sort_unstable();
            let why = if is_job { String::new() } else { format!(", and {MAX_SHELLS} is the limit") };
            let remedy = if known.is_empty() {
                "run a command in it first".to_owned()
            } else {
                format!("use one of: {}", known.join(", "))
            };
            return Err(Error::invalid(format_args!("there is no shell {name:?}{why}"), remedy));
        }
        Ok(Some(shells.entry(name.clone()).or_default().clone()))
    }
}

impl NamedShell {
    /// What the user has to be told before a command runs in this shell, in the sandbox with that number.
    pub(super) fn before_command(&self, name: &str, sandbox: usize) -> Option<Notice> {
        let mut state = locked(&self.state);
        let has_moved = state.sandbox.replace(sandbox) != Some(sandbox);
        if std::mem::take(&mut state.has_exited) {
            Some(Notice::info(format_args!("the shell {name:?} had exited, so this is a fresh one")))
        } else if has_moved && state.saved.is_some() {
            Some(Notice::info(format_args!(
                "the shell {name:?} was restarted with its folder and exported variables; its functions and other variables are gone"
            )))
        } else {
            None
        }
    }

    /// `reported` is what the shell reported after the command, which it does only if it still lives.
    pub(super) fn after_command(&self, reported: Option<ShellState>, end: &End) {
        let mut state = locked(&self.state);
        match (reported, end) {
            (Some(reported), _) => state.saved = Some(reported),
            (None, End::Finished(_)) => *state = ShellRecord { has_exited: true, ..ShellRecord::default() },
            (None, _) => state.sandbox = None,
        }
    }

    fn restore_script(&self) -> Vec<u8> {
        let script = |state: &ShellState| [b"cd -- ", &quote(&state.folder)[..], b"\n", &state.exports].concat();
        locked(&self.state).saved.as_ref().map(script).unwrap_or_default()
    }

    pub(super) fn order(&self, name: &str, command: &Command, caller: &Variables) -> Result<InShell> {
        Ok(InShell {
            name: name.to_owned(),
            restore: self.restore_script(),
            prefix: prefix(command, caller)?,
            line: line(&command.program),
        })
    }

    /// A job is a process of its own, which starts out as this shell now is.
    pub(super) fn job_program(&self, command: &Command, caller: &Variables) -> Result<Program> {
        let script = [br#"eval "$1" 2>/dev/null; "#, &prefix(command, caller)?[..], br#"eval "set --; $2""#].concat();
        let words = [b"-c".to_vec(), script, b"sh".to_vec(), self.restore_script(), line(&command.program)];
        Ok(Program::Shell(words.map(OsString::from_vec).into()))
    }
}

fn line(program: &Program) -> Vec<u8> {
    let join = |words: &[OsString]| words.iter().map(|word| quote(word.as_bytes())).collect::<Vec<_>>().join(&b' ');
    match program {
        Program::Direct(_) | Program::File(..) => join(program.words()),
        Program::Shell(words) => match words.as_slice() {
            [_, _, line] | [_, _, line, _] => line.as_bytes().to_vec(),
            [_, _, line, _, arguments @ ..] => [b"set -- ", &join(arguments)[..], b"\n", line.as_bytes()].concat(),
            _ => b". /dev/stdin".to_vec(),
        },
    }
}

/// A command's own folder, which then lasts as after a `cd`, and its own variables, which do not.
fn prefix(command: &Command, caller: &Variables) -> Result<Vec<u8>> {
    let mut prefix = match &command.cwd {
        Some(cwd) => [b"cd -- ", &quote(cwd.as_os_str().as_bytes())[..], b" && "].concat(),
        None => Vec::new(),
    };
    for rule in &command.policy.env {
        let (name, value) = match &rule.value {
            EnvRule::Set(name, value) => (name, Some(value.clone())),
            EnvRule::Pass(name) => (name, caller.get(&*SYSTEM.variable(name)).cloned()),
            EnvRule::Remove(name) => (name, Some(OsString::new())),
        };
        let bytes = name.as_bytes();
        if bytes.first().is_none_or(u8::is_ascii_digit)
            || !bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
        {
            return Err(Error::invalid(
                format_args!("a shell cannot set the variable {name:?}"),
                "use letters, digits and _",
            ));
        }
        if let Some(value) = value {
            prefix.extend([bytes, b"=", &quote(value.as_bytes()), b" "].concat());
        }
    }
    Ok(prefix)
}
