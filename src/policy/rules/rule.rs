//! One rule, and which calls it applies to.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde_json::{Map, Value, json};

use super::pattern::Pattern;
use super::{Audience, Decision, ToolCall, Verdict};
use crate::settings::{Mode, Origin};

#[derive(Debug)]
pub struct Rule {
    pub origin: Origin,
    pub(super) tools: Vec<String>,
    pub(super) decision: Decision,
    pub(super) priority: u16,
    pub(super) pattern: Option<Pattern>,
    /// Empty for all.
    pub(super) modes: Vec<Mode>,
    /// Empty for all.
    pub(super) branches: Vec<String>,
    pub(super) audience: Option<Audience>,
    pub(super) server: Option<String>,
    pub(super) subagent: Option<String>,
    pub(super) annotations: Map<String, Value>,
    pub(super) allows_redirection: bool,
    pub(super) message: Option<String>,
}

/// The server in `mcp_SERVER_*`, or `*` for `mcp_*`.
pub(super) fn wildcard_server(tool: &str) -> Option<&str> {
    let rest = tool.strip_prefix("mcp_")?;
    if rest == "*" { Some(rest) } else { rest.strip_suffix("_*") }
}

impl Rule {
    pub(crate) fn restricts(&self) -> bool {
        self.decision != Decision::Allow
    }

    /// Whether every condition but the pattern holds.
    pub(super) fn applies_to(&self, call: &ToolCall, mode: Mode, audience: Audience) -> bool {
        let mut short_name = None;
        if let Some(server) = &self.server {
            let Some(name) = call.name_within(server) else { return false };
            short_name = Some(name);
        }
        let is_named = |tool: &String| {
            tool == "*"
                || *tool == call.name
                || short_name == Some(tool.as_str())
                || wildcard_server(tool).is_some_and(|server| call.name_within(server).is_some())
        };
        self.tools.iter().any(is_named)
            && (self.modes.is_empty() || self.modes.contains(&mode))
            && self.audience.is_none_or(|only| only == audience)
            && (self.subagent.is_none() || self.subagent == call.subagent)
            && self.annotations.iter().all(|(name, value)| call.annotations.get(name) == Some(value))
    }

    /// Whether the rule holds on the `possible` branches, where `None` means any branch. In doubt, a rule that
    /// restricts holds, and one that allows does not.
    pub(super) fn holds_on(&self, possible: Option<&[String]>) -> bool {
        if self.branches.is_empty() {
            return true;
        }
        match possible {
            None => self.restricts(),
            Some(possible) if self.restricts() => possible.iter().any(|name| self.branches.contains(name)),
            Some(possible) => possible.iter().all(|name| self.branches.contains(name)),
        }
    }

    pub(super) fn verdict(&self, part: Option<&str>) -> Verdict {
        Verdict {
            decision: self.decision,
            rule: Some(self.origin.to_string()),
            message: if self.restricts() { self.message.clone() } else { None },
            part: part.map(str::to_owned),
        }
    }
}

impl Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.words_of_version_1())
    }
}

impl Rule {
    /// Every condition, as approvals cover it. Changing this ends users' approvals.
    pub(super) fn canonical(&self) -> Value {
        let pattern = self.pattern.as_ref().map(|pattern| match pattern {
            Pattern::Prefixes(prefixes) => json!(["commandPrefix", prefixes]),
            Pattern::Command { anchored, .. } => json!(["commandRegex", anchored.source]),
            Pattern::Arguments(regex) => json!(["argsPattern", regex.source]),
        });
        let modes: Vec<_> = self.modes.iter().map(Mode::to_string).collect();
        let annotations: BTreeMap<_, _> = self.annotations.iter().collect();
        let conditions = json!([self.tools, self.server, pattern, annotations, self.subagent, modes, self.audience]);
        let rule = json!([self.decision, conditions, self.allows_redirection, self.priority]);
        if self.branches.is_empty() { rule } else { json!([rule, self.branches]) }
    }

    /// Approvals of version 1 are hashes of these words. For other wording, change `Display`.
    pub(super) fn words_of_version_1(&self) -> String {
        fmt::from_fn(|f| self.write_version_1(f)).to_string()
    }

    fn write_version_1(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} the tools {:?}", self.decision, self.tools)?;
        if let Some(server) = &self.server {
            write!(f, " of the server {server:?}")?;
        }
        if let Some(pattern) = &self.pattern {
            write!(f, " with {pattern}")?;
        }
        for (name, value) in &self.annotations {
            write!(f, ", if {name:?} is {value}")?;
        }
        if let Some(name) = &self.subagent {
            write!(f, ", for the subagent {name:?}")?;
        }
        if !self.modes.is_empty() {
            write!(f, ", in {} mode", self.modes.iter().map(Mode::to_string).collect::<Vec<_>>().join(" or "))?;
        }
        if !self.branches.is_empty() {
            write!(f, ", on the branch {}", self.branches.join(" or "))?;
        }
        f.write_str(match self.audience {
            Some(Audience::Interactive) => ", on a terminal",
            Some(Audience::Headless) => ", without a terminal",
            None => "",
        })?;
        let redirections = if self.allows_redirection { ", redirections too" } else { "" };
        write!(f, "{redirections}, at priority {}", self.priority)
    }
}
