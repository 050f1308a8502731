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
        let (input, mut arguments) = (self.input, Value::Object(self.input.tool_input.clone()));
        for key in tools::PATH_KEYS {
            if let Some(path) = arguments[key].as_str().and_then(in_main_checkout) {
                arguments[key] = path.into();
            }
        }
        let role = input.role();
        if matches!(role, Role::Shell | Role::Patch) {
            input.line()?;
        }
        let (usual, own) = (input.usual_name(), &input.tool_name);
        let mut verdicts = vec![self.check(&usual, &arguments)];
        // Under another name only a rule that names it may speak, not one for all tools.
        let for_all = self.check(if input.server().is_some() { "mcp__*__" } else { "" }, &arguments).rule;
        if *own != usual {
            verdicts.extend(Some(self.check(own, &arguments)).filter(|other| other.rule != for_all));
        }
        if role == Role::Patch {
            let paths = input.paths();
            if paths.is_empty() {
                return Err(Error::invalid("the patch names no file", "give it an Add, Update or Delete File line"));
            }
            let edits = paths.iter().flat_map(|path| ["write_file", "replace"].map(|tool| (tool, path)));
            let each = edits.map(|(tool, path)| self.check(tool, &json!({ "file_path": path })));
            verdicts.extend(each.filter(|it| it.decision != Decision::Allow && it.rule != for_all));
        }
        if let (Role::Runner, Some(line)) = (role, tools::command(&input.tool_input)) {
            let as_line = self.rules.check_shell_in(input.folder().as_deref(), &line, self.mode, Audience::Interactive);
            // It may be no shell line at all, so only a rule that matches counts.
            verdicts.extend(
                Some(as_line).filter(|it| it.decision == Decision::Deny && it.part.is_some() && it.rule.is_some()),
            );
        }
        Ok(verdicts.into_iter().reduce(stricter).unwrap_or(Verdict::UNMATCHED))
    }

    /// As [`Self::by_rules`], for an agent whose tools run on the host. `skills_risk` is why a skill could run code there.
    pub(super) fn on_host(&self, skills_risk: Option<&str>) -> Result<Verdict> {
        let (verdict, tool) = (self.by_rules()?, &self.input.tool_name);
        let is_named = || verdict.rule.is_some() && verdict.rule != self.check("", &json!({})).rule;
        let ask = |why: &str| {
            let message = format!("{why}. An allow rule of Cofferdam's for {tool} ends this question.");
            Verdict { decision: Decision::AskUser, message: Some(message), ..Verdict::UNMATCHED }
        };
        Ok(match (self.input.role(), skills_risk) {
            _ if verdict.decision == Decision::Deny => verdict,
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
        let call = ToolCall::new(name, arguments.clone()).in_folder(self.input.folder().as_deref());
        // That would put Gemini CLI's prefix before any other name.
        let server = self.input.server().filter(|_| !name.is_empty() && !name.starts_with("mcp__"));
        let call = server.into_iter().fold(call, ToolCall::mcp_server);
        let call = self.input.agent_type.iter().fold(call, ToolCall::subagent);
        self.rules.check_tool(&call, self.mode, Audience::Interactive)
    }
}

/// To rules, a file in an agent's worktree is the project's file of that name, and no setting of the agent's.
fn in_main_checkout(path: &str) -> Option<String> {
    let (project, below) =
        path.split_once(".claude/worktrees/").filter(|_| !path.split('/').any(|step| step == ".."))?;
    Some(format!("{project}{}", below.split_once('/')?.1))
}

/// Of two that are equally strict, the one that a rule gave, else the first.
pub(super) fn stricter(first: Verdict, second: Verdict) -> Verdict {
    let weight = |verdict: &Verdict| (verdict.decision, verdict.rule.is_some());
    if weight(&second) > weight(&first) { second } else { first }
}
