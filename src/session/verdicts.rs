//! Asking the rules about a command, and putting their verdict into words.

use crate::command::{Asking, Command};
use crate::outcome::{Denial, DenialKind};
use crate::rules::{Audience, Decision, Rules, ToolCall, Verdict};

const MAX_QUOTE: usize = 200;

/// For the user or the model: the rule's own message first, since it says what to do instead.
pub(crate) fn explain(verdict: &Verdict) -> String {
    let rule = verdict.rule.as_ref().map(|rule| format!("the rule at {rule}"));
    let part = verdict
        .part
        .as_ref()
        .map_or_else(|| "this".to_owned(), |part| format!("`{}`", &part[..part.floor_char_boundary(MAX_QUOTE)]));
    let ruling = rule.map(|rule| match verdict.decision {
        Decision::Deny => format!("{rule} denies {part}"),
        Decision::AskUser => format!("{rule} wants the user's approval for {part}"),
        _ => format!("{rule} allows {part}"),
    });
    match (&verdict.message, ruling) {
        (Some(message), Some(ruling)) => format!("{message} ({ruling})"),
        (message, ruling) => message.clone().or(ruling).unwrap_or_default(),
    }
}

pub(crate) fn refusal(verdict: &Verdict, line: &str) -> Denial {
    let target = verdict.part.as_deref().unwrap_or(line);
    let usual = if verdict.decision == Decision::AskUser {
        "run it from a terminal, or with --approved"
    } else {
        "do without it, or change the rule"
    };
    Denial {
        kind: DenialKind::Command,
        target: target[..target.floor_char_boundary(MAX_QUOTE)].to_owned(),
        rule: verdict.rule.clone().unwrap_or_else(|| "the line cannot be judged".to_owned()),
        remedy: verdict.message.clone().unwrap_or_else(|| usual.to_owned()),
    }
}

/// What to call the command, and what the rules say of it.
pub(crate) fn judge(command: &Command, rules: &Rules) -> (String, Verdict) {
    let audience = if command.asking == Asking::Impossible { Audience::Headless } else { Audience::Interactive };
    let mode = command.mode.unwrap_or(rules.mode());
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
    let check = |set: &Rules| {
        call.as_ref()
            .map_or_else(|| set.check_shell(&line, mode, audience), |call| set.check_tool(call, mode, audience))
    };
    let verdict = check(rules);
    let verdict =
        command.more_rules.as_deref().map(check).filter(|other| other.decision > verdict.decision).unwrap_or(verdict);
    (line, verdict)
}
