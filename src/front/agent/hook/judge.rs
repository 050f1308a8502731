//! What the rules say of a tool's call, and what is said of one that would run outside the sandbox.

use cofferdam_base::error::{Error, Result};
use cofferdam_policy::rules::{Audience, Decision, Rules, ToolCall, Verdict};
use cofferdam_policy::settings::Mode;
use serde_json::{Value, json};

use super::input::Input;
use crate::tools::{self, Role};

pub(super) struct Judge<'a> {
    pub(super) input: &'a Input,
    pub(super) rules: &'a Rules,
    pub(super) mode: Mode,
}

impl Judge<'_> {
    pub(super) fn by_rules(&self) -> Result<Verdict> {
        let input = self.input;
        let mut arguments = Value::Object(input.tool_input.clone());
        for key in tools::PATH_KEYS {
            if let Some(path) = arguments[key].as_str().and_then(in_main_checkout) {
                arguments[key] = path.into();
            }
        }
        let role = input.role();
        if matches!(role, Role::Shell | Role::Patch) {
            input.line()?;
        }
        let canonical_name = input.canonical_name();
        let given_name = &input.tool_name;
        let mut verdicts = vec![self.check(&canonical_name, &arguments)];
        // Under the tool's other names, only a rule that names it counts, not a rule for all tools.
        let catch_all_rule = self.check(if input.server().is_some() { "mcp__*__" } else { "" }, &arguments).rule;
        if *given_name != canonical_name {
            let verdict = self.check(given_name, &arguments);
            if verdict.rule != catch_all_rule {
                verdicts.push(verdict);
            }
        }
        if role == Role::Patch {
            let paths = input.paths();
            if paths.is_empty() {
                return Err(Error::invalid("the patch names no file", "give it an Add, Update or Delete File line"));
            }
            for path in paths {
                for tool in ["write_file", "replace"] {
                    let verdict = self.check(tool, &json!({ "file_path": path }));
                    if verdict.decision != Decision::Allow && verdict.rule != catch_all_rule {
                        verdicts.push(verdict);
                    }
                }
            }
        }
        if role == Role::Runner
            && let Some(line) = tools::command(&input.tool_input)
        {
            let as_line = self.rules.check_shell_in(input.folder().as_deref(), &line, self.mode, Audience::Interactive);
            // The command may be no shell line at all, so only a rule that matches counts.
            if as_line.decision == Decision::Deny && as_line.part.is_some() && as_line.rule.is_some() {
                verdicts.push(as_line);
            }
        }
        Ok(verdicts.into_iter().reduce(stricter).unwrap_or(Verdict::UNMATCHED))
    }

    /// As [`Self::by_rules`], for an agent whose tools run on the host. `skills_risk` is why a skill could run code there.
    pub(super) fn on_host(&self, skills_risk: Option<&str>) -> Result<Verdict> {
        let verdict = self.by_rules()?;
        let tool = &self.input.tool_name;
        if verdict.decision == Decision::Deny {
            return Ok(verdict);
        }
        let is_named = || verdict.rule.is_some() && verdict.rule != self.check("", &json!({})).rule;
        let ask = |why: &str| {
            let message = format!("{why}. An allow rule of Cofferdam's for {tool} ends this question.");
            Verdict { decision: Decision::AskUser, message: Some(message), ..Verdict::UNMATCHED }
        };
        Ok(match (self.input.role(), skills_risk) {
            (Role::ForeignShell, _) => Verdict::refusal(format_args!(
                "Cofferdam cannot put this agent's {tool} tool in the sandbox. Ask the user to add `cofferdam mcp serve` \
                 as an MCP server, and use its run_shell_command."
            )),
            (Role::Runner, _) if !is_named() => {
                ask(&format!("{tool} takes a command, and would run it outside the sandbox"))
            }
            (Role::Skill, Some(risk)) if !is_named() => ask(risk),
            _ => verdict,
        })
    }

    fn check(&self, name: &str, arguments: &Value) -> Verdict {
        let mut call = ToolCall::new(name, arguments.clone()).in_folder(self.input.folder().as_deref());
        // Naming the server puts Gemini CLI's prefix before the name, which is wrong for an empty or prefixed one.
        if let Some(server) = self.input.server()
            && !name.is_empty()
            && !name.starts_with("mcp__")
        {
            call = call.mcp_server(server);
        }
        if let Some(agent_type) = &self.input.agent_type {
            call = call.subagent(agent_type);
        }
        self.rules.check_tool(&call, self.mode, Audience::Interactive)
    }
}

/// To rules, a file in an agent's worktree is the project's file of that name, and no setting of the agent's.
fn in_main_checkout(path: &str) -> Option<String> {
    if path.split('/').any(|segment| segment == "..") {
        return None;
    }
    let (project, below) = path.split_once(".claude/worktrees/")?;
    Some(format!("{project}{}", below.split_once('/')?.1))
}

/// The stricter verdict. Of two that are equally strict, the one that a rule gave, else the first.
pub(super) fn stricter(first: Verdict, second: Verdict) -> Verdict {
    let weight = |verdict: &Verdict| (verdict.decision, verdict.rule.is_some());
    if weight(&second) > weight(&first) { second } else { first }
}
