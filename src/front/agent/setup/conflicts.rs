//! What in an agent's settings would defeat the hook, or break it.

use std::path::Path;

use cofferdam_base::error::Result;
use cofferdam_base::notice::Notice;
use cofferdam_policy::settings::{GlobalSandboxOptions, Host};
use serde_json::Value;

use crate::Agent;
use crate::claude::prefix;
use crate::settings_files::{self, SettingsFile, split_our_line};

/// The keys of Claude Code's `sandbox` that say nothing of what commands may reach.
const SWITCHES: [&str; 4] = ["enabled", "autoAllowBashIfSandboxed", "allowUnsandboxedCommands", "failIfUnavailable"];
const OWN_SANDBOX: &str = "in which Cofferdam cannot start";

impl Agent {
    /// What in the project's or the user's settings would defeat the hook or break it. Nothing if it is not installed.
    pub fn conflicts(self, options: &GlobalSandboxOptions) -> Result<Vec<Notice>> {
        let workspace = options.real_workspace()?;
        let files = settings_files::read_all(self, &workspace, &options.host)?;
        let Some(flags) = files.iter().find_map(|file| file.our_line(self)) else { return Ok(Vec::new()) };
        let mut found = switched_off(&files);
        found.extend(files.iter().flat_map(|file| self.other_hooks(file)));
        match self {
            Self::Claude => found.extend(of_claude(&files, &prefix::path(&options.host.open_state()?, &workspace))),
            Self::Codex => found.extend(of_codex(&files, &workspace)),
            Self::Gemini => {
                found.extend([self.own_sandbox(&files), of_gemini(&files, &workspace, &options.host)?].concat())
            }
            Self::Qwen => found.extend(self.own_sandbox(&files)),
        }
        if self == Self::Qwen && !flags.contains("--sandboxed-only") {
            found.push("its own shell runs outside the sandbox; `cofferdam init qwen` switches that off".to_owned());
        }
        Ok(found.into_iter().map(|text| Notice::warning(format_args!("{self}: {text}"))).collect())
    }

    fn other_hooks(self, file: &SettingsFile) -> Vec<String> {
        let shell = if matches!(self, Self::Claude | Self::Codex) { "Bash" } else { "run_shell_command" };
        let applies = |matcher: &str| {
            let pattern = fancy_regex::Regex::new(matcher);
            matcher == "*" || pattern.is_ok_and(|pattern| pattern.is_match(shell).unwrap_or(true))
        };
        let lines = file.hooks(self).filter(|(matcher, _)| applies(matcher));
        let others =
            lines.filter_map(|(_, hook)| hook["command"].as_str()).filter(|it| split_our_line(it, self).is_none());
        let warning = |line| {
            format!(
                "{} has another hook for the shell, `{line}`. If that rewrites a call, the agent may drop Cofferdam's \
                 rewrite for it: remove it, or use `cofferdam agent {self}`",
                file.path.display()
            )
        };
        others.map(warning).collect()
    }

    fn own_sandbox(self, files: &[SettingsFile]) -> Vec<String> {
        let found = ["/tools/sandbox", "/security/toolSandboxing"].into_iter().filter_map(|key| {
            let (file, value) = strongest(files, key)?;
            let is_off = [value, &value["enabled"]].iter().any(|it| **it == false || **it == "false");
            let key = key[1..].replace('/', ".");
            (!is_off).then(|| {
                format!(
                    "{key} in {file} starts its own sandbox, {OWN_SANDBOX}: remove it, or use `cofferdam agent {self}`"
                )
            })
        });
        found.collect()
    }
}

/// The value that holds at a JSON pointer, and its file.
fn strongest<'a>(files: &'a [SettingsFile], pointer: &str) -> Option<(std::path::Display<'a>, &'a Value)> {
    files.iter().find_map(|file| Some((file.path.display(), file.value.pointer(pointer)?)))
}

fn switched_off(files: &[SettingsFile]) -> Vec<String> {
    let switches = [("/disableAllHooks", true), ("/hooksConfig/enabled", false), ("/features/hooks", false)];
    let found = switches.into_iter().filter_map(|(key, off)| {
        let (file, _) = strongest(files, key).filter(|(_, value)| **value == off)?;
        Some(format!("{} in {file} switches every hook off, Cofferdam's too: remove it", key[1..].replace('/', ".")))
    });
    found.collect()
}

fn of_claude(files: &[SettingsFile], script: &Path) -> Vec<String> {
    let mut found = Vec::new();
    if let Some((file, _)) = strongest(files, "/sandbox/enabled").filter(|(_, value)| **value == true) {
        found.push(format!("sandbox.enabled in {file} starts its own sandbox, {OWN_SANDBOX}: set it to false"));
    }
    for file in files {
        let keys = file.value["sandbox"].as_object().into_iter().flat_map(|block| block.keys());
        let keys: Vec<_> =
            keys.filter(|key| !SWITCHES.contains(&key.as_str())).map(|key| format!("sandbox.{key}")).collect();
        if !keys.is_empty() {
            let (keys, file) = (keys.join(", "), file.path.display());
            found.push(format!("Cofferdam does not apply {keys} of {file}: say the same in .cofferdam/config.toml"));
        }
    }
    let cost = "skills and allowed commands ask, and `cd` does not last";
    match strongest(files, &format!("/env/{}", prefix::VARIABLE)).and_then(|(file, it)| Some((file, it.as_str()?))) {
        Some((_, value)) if Path::new(value) == script && script.exists() => {}
        Some((file, value)) if prefix::is_ours(value) => {
            found.push(format!(
                "the shell prefix in {file} is missing, or another project's: run `cofferdam init claude`"
            ));
        }
        Some((file, _)) => {
            found.push(format!(
                "{file} sets {}, so {cost}: remove it, and run `cofferdam init claude`",
                prefix::VARIABLE
            ));
        }
        None => found.push(format!(
            "it lacks Cofferdam's shell prefix, so {cost}: run `cofferdam init claude`, with {} unset and \
             .claude/settings.local.json out of git",
            prefix::VARIABLE
        )),
    }
    found
}

fn of_gemini(files: &[SettingsFile], workspace: &Path, host: &Host) -> Result<Vec<String>> {
    let mut found = Vec::new();
    let list = host.gemini_folder().map(|folder| SettingsFile::read(folder.join("trustedFolders.json"))).transpose()?;
    let covers = |(folder, level): (&String, &Value)| match level.as_str() {
        Some("TRUST_FOLDER") => workspace.starts_with(folder),
        Some("TRUST_PARENT") => Path::new(folder).parent().is_some_and(|parent| workspace.starts_with(parent)),
        _ => false,
    };
    let is_trusted = list.flatten().is_some_and(|list| list.value.as_object().into_iter().flatten().any(covers));
    if !is_trusted && strongest(files, "/security/folderTrust/enabled").is_none_or(|(_, is_on)| *is_on != false) {
        found.push(
            "it runs no hook in a folder that it does not trust: start `gemini` here, and trust this one".to_owned(),
        );
    }
    let mut lists = files.iter().filter(|file| !file.list("/tools/allowed").is_empty());
    if let Some(file) = lists.next() {
        let (place, allowed) = (file.path.display(), file.list("/tools/allowed"));
        if allowed.iter().any(|tool| tool == "run_shell_command") {
            found.push(format!("tools.allowed in {place} lets sandboxed commands run in plan mode too"));
        } else if allowed.iter().any(|tool| tool.as_str().is_some_and(|it| it.starts_with("run_shell_command("))) {
            found.push(format!(
                "tools.allowed in {place} denies every command that it does not name, and so each that the hook has \
                 rewritten: say those as rules in ~/.gemini/policies"
            ));
        }
        found
            .extend(lists.map(|hidden| {
                format!("tools.allowed in {place} takes the place of that in {}", hidden.path.display())
            }));
    }
    Ok(found)
}

fn of_codex(files: &[SettingsFile], workspace: &Path) -> Vec<String> {
    let mut found = Vec::new();
    if strongest(files, "/sandbox_mode").is_none_or(|(_, mode)| mode != "danger-full-access") {
        found.push(format!(
            "it starts its own sandbox, {OWN_SANDBOX}: once it trusts the hook, run it with `--sandbox danger-full-access`"
        ));
    }
    let hooks = Agent::Codex.settings_file(workspace).to_string_lossy().into_owned();
    let mut approved = files.iter().filter_map(|file| file.value["hooks"]["state"].as_object()).flatten();
    if !approved
        .any(|(key, state)| key.starts_with(&hooks) && state["trusted_hash"].is_string() && state["enabled"] != false)
    {
        found.push(
            "it skips a hook until you trust it: start `codex` here, and approve the hook under /hooks".to_owned(),
        );
    }
    found
}
