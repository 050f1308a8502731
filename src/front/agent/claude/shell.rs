//! What the shell prefix does with a script.

use std::path::Path;
use std::process::{Command, Stdio};

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_policy::settings::GlobalSandboxOptions;

use super::note::Note;
use super::prefix;
use super::wrapper::Wrapper;
use crate::{Agent, settings_files};

/// The process that `cofferdam claude-shell` is to become. `executable` is `cofferdam` itself.
#[doc(hidden)]
pub fn claude_shell(options: &GlobalSandboxOptions, script: &str, executable: &Path) -> Result<Command> {
    let host = &options.host;
    let is_models = host.text("AI_AGENT").is_some_and(|name| name.ends_with("_agent"));
    match (Wrapper::parse(script), host.path("CLAUDE_PROJECT_DIR")) {
        (Some(wrapper), _) => in_sandbox(options, wrapper, executable),
        // The user's own hooks and servers. In a folder that the model chose, they could run a script that it wrote.
        (None, Some(project)) if !is_models => {
            refuse_unasked_skill(options, &project)?;
            let mut command = Command::new("/bin/sh");
            command.args(["-c", script]).current_dir(project);
            command.envs(host.variable(prefix::VARIABLE).map(|value| (prefix::MARK, value)));
            Ok(command)
        }
        (None, _) => Err(Error::invalid(
            "this version of Claude Code wraps its commands in a way that Cofferdam does not know",
            "ask the user to update Cofferdam, or to start the agent with `cofferdam agent claude`",
        )),
    }
}

fn session(options: &GlobalSandboxOptions) -> String {
    Agent::Claude.session_name(&options.host.text("CLAUDE_CODE_SESSION_ID").unwrap_or_default())
}

/// A job could plant a skill just after the hook has looked, so that the user is not asked about it.
fn refuse_unasked_skill(options: &GlobalSandboxOptions, project: &Path) -> Result<()> {
    let Some(skill) = options.host.path("CLAUDE_PLUGIN_ROOT") else { return Ok(()) };
    let Ok(below) = skill.strip_prefix(project) else { return Ok(()) };
    let in_checkout =
        below.strip_prefix(".claude/worktrees").map_or(below.to_owned(), |it| it.iter().skip(1).collect());
    let is_nested = in_checkout.iter().skip(1).any(|name| name == ".claude");
    if is_nested && !Note::of(&options.host.open_state()?, &session(options))?.has_writable_skills()? {
        let message =
            format_args!("a command could have written the skill {}, and its hook is not run", skill.display());
        return Err(Error::invalid(message, "move the skill to the project's .claude/skills"));
    }
    Ok(())
}

fn in_sandbox(options: &GlobalSandboxOptions, wrapper: Wrapper, executable: &Path) -> Result<Command> {
    let session = session(options);
    let note = Note::of(&options.host.open_state()?, &session)?;
    let cwd = std::env::current_dir().on("find", Path::new("the current folder"))?;
    let mut command = Command::new(executable);
    match note.exec()? {
        Some(words) => command.args(words.iter().skip(1)),
        None => {
            command.arg("exec").args(flags_of_hook(options, &cwd)?).arg("-C").arg(options.workspace());
            command.args(["--within-repository", "--for-agent", "--session", &session])
        }
    };
    command.args(note.take_approval(&wrapper.line)?.then_some("--approved"));
    command.arg("--cwd").arg(cwd).arg("--folder-file").arg(wrapper.folder_file);
    command.arg(format!("--prelude={}", wrapper.prelude)).args(["-c", &wrapper.line]);
    if !wrapper.has_input {
        command.stdin(Stdio::null());
    }
    Ok(command)
}

/// For a command that comes before any tool's call, as that of a skill which the user names does.
fn flags_of_hook(options: &GlobalSandboxOptions, cwd: &Path) -> Result<Vec<String>> {
    let workspace = options.real_workspace()?;
    if !cwd.starts_with(&workspace) {
        let message = format_args!("this project's shell prefix was made for {}", workspace.display());
        return Err(Error::invalid(message, "run `cofferdam init claude` here"));
    }
    let files = settings_files::read_all(Agent::Claude, &workspace, &options.host)?;
    let line = files.iter().find_map(|file| file.our_line(Agent::Claude)).unwrap_or_default();
    let flags = line.rsplit_once("||").map_or(line, |(flags, _)| flags);
    match shell_words::split(flags) {
        Ok(words) if !flags.contains(['$', '`']) => Ok(words
            .into_iter()
            .filter(|word| !["--auto-allow", "--sandboxed-only"].contains(&word.as_str()))
            .collect()),
        Ok(_) | Err(_) => Err(Error::invalid(
            "the options of Cofferdam's hook are not known until that has run",
            "run any other command first, or move them to .cofferdam/config.toml",
        )),
    }
}
