//! Reading one rule file.

use std::path::Path;

use cofferdam_base::error::{Error, Result};
use cofferdam_base::notice::Notice;

use super::call::SHELL;
use super::js_regex::{Anchor, Regex};
use super::pattern::Pattern;
use super::rule::{Rule, wildcard_server};
use super::{Audience, Decision};
use crate::settings::tree::{Node, Value, nearest};
use crate::settings::{AllowRule, RuleFile, Sourced};

const PATTERN_KEYS: [&str; 3] = ["commandPrefix", "commandRegex", "argsPattern"];
const KEYS: &[&str] = &[
    "toolName",
    "decision",
    "priority",
    "commandPrefix",
    "commandRegex",
    "argsPattern",
    "modes",
    "onBranch",
    "interactive",
    "mcpName",
    "subagent",
    "toolAnnotations",
    "allowRedirection",
    "allow_redirection",
    "denyMessage",
    "deny_message",
    // Labels, which change nothing.
    "name",
    "description",
];

pub fn parse(path: &Path, text: &str, notices: &mut Vec<Notice>) -> Result<Vec<Rule>> {
    let root = Node::parse_toml(path, text)?;
    let mut rules = Vec::new();
    let mut warn = |node: &Node, what: &str| notices.push(Notice::warning(format_args!("{}: {what}", node.origin())));
    for (key, node) in root.fields()? {
        match key {
            "rule" => {
                for table in node.list()? {
                    let table = RuleTable { table, fields: table.fields()? };
                    if let Some(rule) = table.rule(&mut warn)? {
                        rules.push(rule);
                    }
                }
            }
            "safety_checker" => warn(node, "safety checkers are not run"),
            _ => warn(node, &format!("{key:?} was skipped: rules stand under [[rule]]")),
        }
    }
    Ok(rules)
}

/// One `[[rule]]` table.
struct RuleTable<'a> {
    table: &'a Node,
    fields: Vec<(&'a str, &'a Node)>,
}

impl<'a> RuleTable<'a> {
    fn get(&self, key: &str) -> Option<&'a Node> {
        self.fields.iter().find(|(name, _)| *name == key).map(|(_, node)| *node)
    }

    fn missing(&self, key: &str) -> Error {
        self.table.locate(Error::invalid(format_args!("it has no {key}"), "give it toolName, decision and priority"))
    }

    fn text(&self, key: &str) -> Result<Option<String>> {
        self.get(key).map(|node| node.text().map(str::to_owned)).transpose()
    }

    fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.get(key).map(Node::flag).transpose()
    }

    /// Returns `None` for an allow rule that is skipped.
    fn rule(&self, warn: &mut impl FnMut(&Node, &str)) -> Result<Option<Rule>> {
        let decision: Decision = self.get("decision").ok_or_else(|| self.missing("decision"))?.parse()?;
        for (key, node) in self.fields.iter().filter(|(key, _)| !KEYS.contains(key)) {
            let suggestion = nearest(key, KEYS).map(|known| format!("; did you mean {known}?")).unwrap_or_default();
            // The key may have been meant as a condition, without which the rule would allow more.
            if decision == Decision::Allow {
                warn(node, &format!("this allow rule was skipped, because the key {key:?} is unknown{suggestion}"));
                return Ok(None);
            }
            warn(node, &format!("the key {key:?} is unknown, and the rule holds without it{suggestion}"));
        }
        let server = self.text("mcpName")?;
        let tools = match self.get("toolName") {
            Some(node) => text_or_list(node)?,
            None if server.is_some() => vec!["*".to_owned()],
            None => return Err(self.missing("toolName")),
        };
        let modes = self.get("modes").map(Node::list).transpose()?.unwrap_or_default();
        let annotations = self.get("toolAnnotations").map(Node::fields).transpose()?.unwrap_or_default();
        let rule = Rule {
            origin: self.table.origin(),
            tools,
            decision,
            priority: priority(self.get("priority").ok_or_else(|| self.missing("priority"))?)?,
            pattern: self.pattern()?.filter(|pattern| decision == Decision::Allow || !pattern.is_empty_prefix()),
            modes: modes.iter().map(Node::parse).collect::<Result<_>>()?,
            branches: self.get("onBranch").map(text_or_list).transpose()?.unwrap_or_default(),
            audience: self.flag("interactive")?.map(|on| if on { Audience::Interactive } else { Audience::Headless }),
            server,
            subagent: self.text("subagent")?,
            annotations: annotations.into_iter().map(|(name, node)| (name.to_owned(), json(node))).collect(),
            allows_redirection: self.flag("allowRedirection")?.or(self.flag("allow_redirection")?).unwrap_or(false),
            message: self.text("denyMessage")?.or(self.text("deny_message")?),
        };
        for warning in unmatchable_parts(&rule) {
            warn(self.table, &warning);
        }
        Ok(Some(rule))
    }

    fn pattern(&self) -> Result<Option<Pattern>> {
        let mut given = self.fields.iter().filter(|(key, _)| PATTERN_KEYS.contains(key));
        let Some(&(key, node)) = given.next() else { return Ok(None) };
        if let Some((_, second)) = given.next() {
            return Err(second.locate(Error::invalid(format_args!("the rule has {key} already"), "keep one of them")));
        }
        let regex = |anchor| Regex::new(node.text()?, anchor).map_err(|error| node.locate(error));
        Ok(Some(match key {
            "commandPrefix" => {
                Pattern::Prefixes(text_or_list(node)?.iter().map(|text| text.trim().to_owned()).collect())
            }
            "commandRegex" => {
                Pattern::Command { anchored: regex(Anchor::Start)?, unanchored: regex(Anchor::Anywhere)?.into() }
            }
            _ => Pattern::Arguments(regex(Anchor::Anywhere)?),
        }))
    }
}

fn text_or_list(node: &Node) -> Result<Vec<String>> {
    let items = if let Value::List(items) = &node.value { items } else { std::slice::from_ref(node) };
    items.iter().map(|item| item.text().map(str::to_owned)).collect()
}

fn priority(node: &Node) -> Result<u16> {
    let Value::Number(number) = &node.value else { return Err(node.expected("a number")) };
    number.parse().ok().filter(|priority| *priority <= 999).ok_or_else(|| {
        node.locate(Error::invalid(format_args!("{number} is out of range"), "write a whole number from 0 to 999"))
    })
}

fn json(node: &Node) -> serde_json::Value {
    match &node.value {
        Value::Null => serde_json::Value::Null,
        Value::Flag(flag) => (*flag).into(),
        Value::Number(number) => number.parse().unwrap_or_default(),
        Value::Text(text) => text.as_str().into(),
        Value::List(items) => items.iter().map(json).collect(),
        Value::Table(fields) => fields.iter().map(|(name, node)| (name.clone(), json(node))).collect(),
    }
}

/// What in a rule can never match, and why.
fn unmatchable_parts(rule: &Rule) -> Vec<String> {
    let mut found = Vec::new();
    for tool in &rule.tools {
        let is_wildcard = tool == "*" || wildcard_server(tool).is_some_and(|it| it == "*" || !it.contains('*'));
        if tool.is_empty() || tool.contains(['*', '(', ' ']) && !is_wildcard {
            found.push(format!("the tool {tool:?} can never match: write a name, *, mcp_* or mcp_SERVER_*"));
        } else if rule.server.is_none() && ["Bash", "bash", "shell", "Shell", "ShellTool"].contains(&tool.as_str()) {
            found.push(format!("the tool {tool:?} can never match: the shell is {SHELL}"));
        }
    }
    let has_shell = rule.server.is_none() && rule.tools.iter().any(|tool| tool == SHELL || tool == "*");
    let why = match &rule.pattern {
        _ if rule.tools.is_empty() => "toolName is empty",
        Some(Pattern::Prefixes(_)) if !has_shell => "commandPrefix is only for run_shell_command",
        Some(Pattern::Prefixes(prefixes)) if prefixes.iter().all(String::is_empty) => "commandPrefix is empty",
        Some(Pattern::Command { anchored, .. }) if anchored.literal_prefix.starts_with("\"command\"") => {
            "commandRegex sees the command alone, without \"command\":"
        }
        Some(Pattern::Arguments(regex))
            if regex.source.starts_with('^') && regex.literal_prefix.starts_with(|c| c != '{') =>
        {
            "argsPattern sees JSON, which starts with {; remove the ^"
        }
        Some(Pattern::Arguments(regex))
            if regex.literal_prefix.starts_with('"') && regex.literal_prefix.contains("\": \"") =>
        {
            "argsPattern sees JSON with no space after a colon"
        }
        _ => return found,
    };
    found.push(format!("this rule can never match: {why}"));
    found
}

/// What trust must cover of a project's rule file.
pub fn allow_rules(file: &RuleFile) -> Result<Vec<Sourced<AllowRule>>> {
    let allowing = parse(&file.path, &file.text, &mut Vec::new())?.into_iter().filter(|rule| !rule.restricts());
    Ok(allowing
        .map(|rule| Sourced {
            value: AllowRule { canonical: rule.canonical(), words_of_version_1: rule.words_of_version_1() },
            origin: rule.origin,
        })
        .collect())
}
