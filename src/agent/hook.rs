//! Answering an agent's hook, which it calls before each use of a tool.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};

use super::tools::{self, FileUse, SHELL};
use super::{Agent, edits};
use crate::audit::{LogEntry, redacted};
use crate::boundary::Boundary;
use crate::error::{Error, Result};
use crate::files::digest;
use crate::notice::Notice;
use crate::outcome::Denial;
use crate::project::Access;
use crate::rules::{Audience, Decision, Rules, ToolCall, Verdict, allow_rules, wording};
use crate::settings::{GlobalSandboxOptions, Mode, Settings};
use crate::state::State;
use crate::state::notices::KeptNotices;

/// What an agent has sent its hook.
#[derive(Clone, Debug)]
pub struct HookCall {
    agent: Agent,
    input: Input,
}

#[derive(Clone, Debug, Deserialize)]
struct Input {
    #[serde(default)]
    session_id: String,
    cwd: Option<PathBuf>,
    tool_name: String,
    tool_input: serde_json::Map<String, Value>,
    permission_mode: Option<String>,
    mcp_context: Option<Value>,
    agent_type: Option<String>,
}

impl HookCall {
    /// The most that a hook's input may take.
    pub const MAX_INPUT: usize = 64 << 20;

    /// Reads the JSON object from the hook's standard input.
    pub fn parse(agent: Agent, input: &[u8]) -> Result<Self> {
        let remedy = format!("this command is for the agent to call; `cofferdam init {agent}` installs it");
        if input.len() > Self::MAX_INPUT {
            return Err(Error::invalid("the hook's input is over the limit of 64 MiB", remedy));
        }
        let input = serde_json::from_slice(input.strip_prefix(b"\xef\xbb\xbf").unwrap_or(input));
        Ok(Self {
            agent,
            input: input
                .map_err(|error| Error::invalid(format_args!("cannot read the hook's input: {error}"), remedy))?,
        })
    }

    /// The folder that the agent is in.
    pub fn cwd(&self) -> Option<&Path> {
        self.input.cwd.as_deref()
    }

    /// The JSON to print. On an error the hook must exit with 2, which blocks the call.
    ///
    /// `exec` is the words of a `cofferdam exec` with these same options, into which a permitted
    /// shell command is routed where the agent allows that.
    pub fn answer(&self, options: &GlobalSandboxOptions, exec: &[String]) -> Result<String> {
        let settings = Settings::resolve(options, allow_rules)?;
        let rules = Rules::of(&settings)?;
        let agents_mode = self.agents_mode().filter(|_| settings.values.mode.is_none());
        let (name, file_use) = tools::identify(&self.input.tool_name);
        let mut verdict = self.judge(name, &rules, agents_mode.unwrap_or(rules.mode()))?;
        let mut denials: Vec<_> = (verdict.decision == Decision::Deny)
            .then(|| wording::refusal(&verdict, &self.summary()))
            .into_iter()
            .collect();
        let files = match file_use {
            Some(file_use) if denials.is_empty() => Some((file_use, crate::inspect::preview(&settings)?)),
            Some(_) | None => None,
        };
        if let Some((file_use, boundary)) = &files
            && let Some(denial) = self.path_denial(*file_use, boundary, &settings)?
        {
            let Denial { target, rule, remedy, .. } = &denial;
            verdict.message =
                Some(format!("The sandbox denies {target}: {rule}. Leave it alone, or ask the user for: {remedy}"));
            (verdict.decision, verdict.rule) = (Decision::Deny, None);
            denials.push(denial);
        }

        let is_routed = name == SHELL && self.agent != Agent::Qwen && verdict.decision != Decision::Deny;
        if !is_routed {
            let state = State::open(&settings.host)?;
            let mut entry =
                LogEntry { denials, ..LogEntry::new(&self.session(), &settings.workspace, self.summary(), &verdict) };
            if let Some((FileUse::Write, boundary)) = files
                && verdict.decision != Decision::Deny
                && settings.values.tracks(true)
            {
                // The edit goes ahead all the same, and the next command's caller is told.
                entry.id = self.note_edit(boundary, &settings, &state).unwrap_or_else(|error| {
                    let warning = format!("`{}` is not recorded, and cannot be undone: {error}", self.summary());
                    KeptNotices::of(&state, &settings.workspace).keep(Notice::warning(warning));
                    None
                });
            }
            entry.append(&state, &settings.host.variables)?;
        }
        let rewritten =
            is_routed.then(|| self.routed(exec, &verdict, agents_mode, &settings.workspace_name)).transpose()?;
        Ok(reply(self.agent, &verdict, rewritten).to_string())
    }

    fn agents_mode(&self) -> Option<Mode> {
        match self.input.permission_mode.as_deref()? {
            "yolo" | "bypassPermissions" => Some(Mode::Yolo),
            "acceptEdits" | "autoEdit" | "auto-edit" | "auto_edit" => Some(Mode::AutoEdit),
            "plan" => Some(Mode::Plan),
            "default" => Some(Mode::Default),
            _ => None,
        }
    }

    fn line(&self) -> Result<&str> {
        let line = self.input.tool_input.get("command").and_then(Value::as_str).filter(|line| !line.contains('\0'));
        line.ok_or_else(|| {
            Error::invalid(
                "the shell tool was called without a command, or with a NUL in it",
                "give it one line of text",
            )
        })
    }

    /// Rules may know a tool by this agent's name for it or by Gemini CLI's. The stricter answer holds.
    fn judge(&self, name: &str, rules: &Rules, mode: Mode) -> Result<Verdict> {
        if name == SHELL {
            self.line()?;
        }
        let own = &self.input.tool_name;
        let prefixed = own.strip_prefix("mcp__").and_then(|rest| rest.split_once("__"));
        let server =
            prefixed.map(|(server, _)| server).or_else(|| self.input.mcp_context.as_ref()?["server_name"].as_str());
        let usual = prefixed.map_or_else(|| name.to_owned(), |(server, tool)| format!("mcp_{server}_{tool}"));
        let check = |name: &str| {
            let call = ToolCall::new(name, Value::Object(self.input.tool_input.clone()));
            let below = self.input.tool_input.get("dir_path").and_then(Value::as_str).unwrap_or_default();
            let call = call.in_folder(self.cwd().map(|cwd| cwd.join(below)).as_deref());
            let call = server.into_iter().fold(call, ToolCall::mcp_server);
            rules.check_tool(&self.input.agent_type.iter().fold(call, ToolCall::subagent), mode, Audience::Interactive)
        };
        let verdict = check(&usual);
        // Under its other name only a rule that names it may speak, not one for all tools.
        let other =
            Some(own).filter(|own| **own != usual).map(|own| check(own)).filter(|other| other.rule != check("").rule);
        let weight = |verdict: &Verdict| (verdict.decision, verdict.rule.is_some());
        Ok(other.filter(|other| weight(other) > weight(&verdict)).unwrap_or(verdict))
    }

    fn paths(&self, boundary: &Boundary, settings: &Settings) -> Vec<PathBuf> {
        let (input, cwd) = (Value::Object(self.input.tool_input.clone()), self.cwd().unwrap_or(&settings.workspace));
        tools::paths(&input).into_iter().map(|path| tools::locate(path, cwd, &boundary.home)).collect()
    }

    fn path_denial(&self, file_use: FileUse, boundary: &Boundary, settings: &Settings) -> Result<Option<Denial>> {
        self.paths(boundary, settings)
            .iter()
            .find_map(|path| tools::denial(path, file_use, boundary).transpose())
            .transpose()
    }

    /// Its id in the journal, if the file is the project's.
    fn note_edit(&self, boundary: Boundary, settings: &Settings, state: &State) -> Result<Option<u64>> {
        let Some(path) = self.paths(&boundary, settings).into_iter().next() else { return Ok(None) };
        let (file, line) = (boundary.real_path(&path)?, redacted(&self.summary(), &settings.host.variables));
        let journal = Access::new(settings, (&settings.top, settings.workspace.clone()), boundary, state)?;
        journal.note_edit((self.session(), line), &file, &|old| edits::foresee(&self.input.tool_input, old))
    }

    /// For the log. A file's content stays out of it.
    fn summary(&self) -> String {
        let input = Value::Object(self.input.tool_input.clone());
        match self.line().ok().filter(|_| tools::identify(&self.input.tool_name).0 == SHELL) {
            Some(line) => line.to_owned(),
            None => shell_words::join([self.input.tool_name.as_str()].into_iter().chain(tools::paths(&input))),
        }
    }

    /// The name of the sandbox session that belongs to this session of the agent.
    fn session(&self) -> String {
        format!("{}-{}", self.agent, &digest([&self.input.session_id])[..12])
    }

    /// Every field of the call, since agents replace them all, with the command wrapped.
    fn routed(&self, exec: &[String], verdict: &Verdict, mode: Option<Mode>, workspace: &Path) -> Result<Value> {
        let folder = self.input.tool_input.get("dir_path").and_then(Value::as_str).unwrap_or_default();
        let cwd: PathBuf = self.cwd().unwrap_or(workspace).join(folder).components().collect();
        let mut words = exec.to_vec();
        words.extend(["--session".to_owned(), self.session(), "--cwd".to_owned(), cwd.to_string_lossy().into_owned()]);
        words.extend(mode.iter().flat_map(|mode| ["--mode".to_owned(), mode.to_string()]));
        // If it runs at all, the agent has asked.
        words.extend((verdict.decision == Decision::AskUser).then(|| "--approved".to_owned()));
        words.extend(["-c".to_owned(), self.line()?.to_owned()]);
        let mut input = self.input.tool_input.clone();
        input.insert("command".into(), words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ").into());
        Ok(Value::Object(input))
    }
}

/// Quotes all but the plainest words, so that bash, zsh and sh read them alike.
fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

fn reply(agent: Agent, verdict: &Verdict, rewritten: Option<Value>) -> Value {
    let decision = match verdict.decision {
        Decision::Deny => Some("deny"),
        Decision::AskUser => Some("ask"),
        // Saying allow would skip the agent's own prompt, which only a rule may do.
        _ => verdict.rule.as_ref().map(|_| "allow"),
    };
    let (mut reply, mut specific) = (json!({}), json!({ "hookEventName": agent.event() }));
    if let Some(decision) = decision {
        let (place, keys) = match agent {
            Agent::Gemini => (&mut reply, ["decision", "reason"]),
            _ => (&mut specific, ["permissionDecision", "permissionDecisionReason"]),
        };
        (place[keys[0]], place[keys[1]]) = (decision.into(), wording::explain(verdict).into());
    }
    if let Some(input) = rewritten {
        specific[if agent == Agent::Gemini { "tool_input" } else { "updatedInput" }] = input;
    }
    if specific.as_object().is_some_and(|fields| fields.len() > 1) {
        reply["hookSpecificOutput"] = specific;
    }
    reply
}
