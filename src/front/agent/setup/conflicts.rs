//! What in an agent's settings would defeat the hook, or break it.

use std::path::Path;

use cofferdam_base::error::Result;
use cofferdam_base::notice::Notice;
use cofferdam_policy::settings::{GlobalSandboxOptions, Host};
use serde_json::Value;

use crate::Agent;
use crate::claude::{prefix, subfolder};
use crate::settings_files::{self, SettingsFile, split_our_hook};

/// The keys of Claude Code's `sandbox` that say nothing of what commands may reach.
const SWITCHES: [&str; 4] = ["enabled", "autoAllowBashIfSandboxed", "allowUnsandboxedCommands", "failIfUnavailable"];
const OWN_SANDBOX: &str = "in which Cofferdam cannot start";

impl Agent {
    /// What in the project's or the user's settings would defeat the hook or break it. Nothing if it is not installed.
    pub fn conflicts(self, options: &GlobalSandboxOptions) -> Result<Vec<Notice>> {
        let workspace = options.real_workspace()?;
        let files = settings_files::read_all(self, &workspace, &options.host)?;
        let Some(flags) = files.iter().find_map(|file| file.our_hook_flags(self)) else { return Ok(Vec::new()) };
        let mut found = hooks_disabled(&files);
        found.extend(files.iter().flat_map(|file| self.other_hooks(file)));
        match self {
            Self::Claude => {
                found.extend(claude_conflicts(&files, &prefix::path(&options.host.open_state()?, &workspace)))
            }
            Self::Codex => found.extend(codex_conflicts(&files, &workspace)),
            Self::Gemini => {
                found.extend(self.own_sandbox(&files));
                found.extend(gemini_conflicts(&files, &workspace, &options.host)?);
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
        let others = lines
            .filter_map(|(_, hook)| hook["command"].as_str())
            .filter(|it| split_our_hook(it, self).is_none() && !subfolder::is_hook_line(it));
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
        let mut found = Vec::new();
        for pointer in ["/tools/sandbox", "/security/toolSandboxing"] {
            let Some((file, value)) = effective_value(files, pointer) else { continue };
            let is_off = [value, &value["enabled"]].iter().any(|it| **it == false || **it == "false");
            if !is_off {
                let key = dotted_key(pointer);
                found.push(format!(
                    "{key} in {file} starts its own sandbox, {OWN_SANDBOX}: remove it, or use `cofferdam agent {self}`"
                ));
            }
        }
        found
    }
}

/// The first of `files` that has a value at a JSON pointer, and that value.
fn effective_value<'a>(files: &'a [SettingsFile], pointer: &str) -> Option<(std::path::Display<'a>, &'a Value)> {
    files.iter().find_map(|file| Some((file.path.display(), file.value.pointer(pointer)?)))
}

fn hooks_disabled(files: &[SettingsFile]) -> Vec<String> {
    let switches = [("/disableAllHooks", true), ("/hooksConfig/enabled", false), ("/features/hooks", false)];
    let mut found = Vec::new();
    for (pointer, off) in switches {
        if let Some((file, value)) = effective_value(files, pointer)
            && *value == off
        {
            let key = dotted_key(pointer);
            found.push(format!("{key} in {file} switches every hook off, Cofferdam's too: remove it"));
        }
    }
    found
}

/// A JSON pointer as users write the key: `/a/b` is `a.b`.
fn dotted_key(pointer: &str) -> String {
    pointer[1..].replace('/', ".")
}

fn claude_conflicts(files: &[SettingsFile], script: &Path) -> Vec<String> {
    let mut found = Vec::new();
    if let Some((file, value)) = effective_value(files, "/sandbox/enabled")
        && *value == true
    {
        found.push(format!("sandbox.enabled in {file} starts its own sandbox, {OWN_SANDBOX}: set it to false"));
    }
    for file in files {
        let keys = file.value["sandbox"].as_object().into_iter().flat_map(|block| block.keys());
        let only_denies_reads = |key: &str| {
            let block = file.value["sandbox"][key].as_object();
            key == "filesystem" && block.is_some_and(|block| block.keys().all(|name| name == "denyRead"))
        };
        let keys: Vec<_> = keys
            .filter(|key| !SWITCHES.contains(&key.as_str()) && !only_denies_reads(key))
            .map(|key| format!("sandbox.{key}"))
            .collect();
        if !keys.is_empty() {
            let keys = keys.join(", ");
            let file = file.path.display();
            found.push(format!("Cofferdam does not apply {keys} of {file}: say the same in .cofferdam/config.toml"));
        }
    }
    let mut hooks = files.iter().flat_map(|file| file.hooks(Agent::Claude));
    if !hooks.any(|(_, hook)| hook["command"].as_str().is_some_and(subfolder::is_hook_line)) {
        found.push("its file tools go unjudged if you start it in a subfolder: run `cofferdam init claude`".to_owned());
    }
    let cost = "skills and allowed commands ask, and `cd` does not last";
    match effective_value(files, &format!("/env/{}", prefix::VARIABLE))
        .and_then(|(file, it)| Some((file, it.as_str()?)))
    {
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

fn gemini_conflicts(files: &[SettingsFile], workspace: &Path, host: &Host) -> Result<Vec<String>> {
    let mut found = Vec::new();
    let list = host.gemini_folder().map(|folder| SettingsFile::read(folder.join("trustedFolders.json"))).transpose()?;
    let covers = |(folder, level): (&String, &Value)| match level.as_str() {
        Some("TRUST_FOLDER") => workspace.starts_with(folder),
        Some("TRUST_PARENT") => Path::new(folder).parent().is_some_and(|parent| workspace.starts_with(parent)),
        _ => false,
    };
    let is_trusted = list.flatten().is_some_and(|list| list.value.as_object().into_iter().flatten().any(covers));
    if !is_trusted && effective_value(files, "/security/folderTrust/enabled").is_none_or(|(_, is_on)| *is_on != false) {
        found.push(
            "it runs no hook in a folder that it does not trust: start `gemini` here, and trust this one".to_owned(),
        );
    }
    let mut lists = files.iter().filter(|file| !file.list("/tools/allowed").is_empty());
    if let Some(file) = lists.next() {
        let place = file.path.display();
        let allowed = file.list("/tools/allowed");
        if allowed.iter().any(|tool| tool == "run_shell_command") {
            found.push(format!("tools.allowed in {place} lets sandboxed commands run in plan mode too"));
        } else if allowed.iter().any(|tool| tool.as_str().is_some_and(|it| it.starts_with("run_shell_command("))) {
            found.push(format!(
                "tools.allowed in {place} denies every command that it does not name, and so each that the hook has \
                 rewritten: say those as rules in ~/.gemini/policies"
            ));
        }
        for hidden in lists {
            found.push(format!("tools.allowed in {place} takes the place of that in {}", hidden.path.display()));
        }
    }
    Ok(found)
}

fn codex_conflicts(files: &[SettingsFile], workspace: &Path) -> Vec<String> {
    let mut found = Vec::new();
    if effective_value(files, "/sandbox_mode").is_none_or(|(_, mode)| mode != "danger-full-access") {
        found.push(format!(
            "it starts its own sandbox, {OWN_SANDBOX}: once it trusts the hook, run it with `--sandbox danger-full-access`"
        ));
    }
    let hooks = Agent::Codex.settings_file(workspace).to_string_lossy().into_owned();
    let mut approved = files.iter().filter_map(|file| file.value["hooks"]["state"].as_object()).flatten();
    let is_trusted = approved
        .any(|(key, state)| key.starts_with(&hooks) && state["trusted_hash"].is_string() && state["enabled"] != false);
    if !is_trusted {
        found.push(
            "it skips a hook until you trust it: start `codex` here, and approve the hook under /hooks".to_owned(),
        );
    }
    found
}
