//! A hook's answer, in each agent's words.

use cofferdam_policy::rules::{Decision, Verdict, wording};
use serde_json::{Map, Value, json};

use crate::Agent;

#[derive(Default)]
pub(super) struct Reply {
    /// Every field of the call, since agents replace them all.
    pub(super) input: Option<Map<String, Value>>,
    /// Whether to skip the agent's prompt, though no rule says so.
    pub(super) skips_prompt: bool,
    /// For the user, beside a prompt.
    pub(super) to_user: Option<String>,
    pub(super) to_model: Option<String>,
}

/// Codex would take a question for consent.
pub(super) fn answerable(agent: Agent, verdict: Verdict) -> Verdict {
    if (agent, verdict.decision) != (Agent::Codex, Decision::AskUser) {
        return verdict;
    }
    let message =
        format!("{} Codex cannot ask for that, so ask the user to do it themselves.", wording::explain(&verdict));
    Verdict { decision: Decision::Deny, message: Some(message), ..verdict }
}

impl Reply {
    pub(super) fn json(self, agent: Agent, verdict: &Verdict) -> String {
        let decision = match verdict.decision {
            Decision::Deny => Some("deny"),
            Decision::AskUser => Some("ask"),
            // To Codex it means only that the new input is to be used.
            Decision::Allow if agent == Agent::Codex => self.input.is_some().then_some("allow"),
            // It would skip the agent's own prompt.
            Decision::Allow => (verdict.rule.is_some() || self.skips_prompt).then_some("allow"),
        };
        let (mut reply, mut specific) = (json!({}), json!({ "hookEventName": agent.event() }));
        if let Some(decision) = decision {
            let (place, keys) = match agent {
                Agent::Gemini => (&mut reply, ["decision", "reason"]),
                _ => (&mut specific, ["permissionDecision", "permissionDecisionReason"]),
            };
            (place[keys[0]], place[keys[1]]) = (decision.into(), wording::explain(verdict).into());
        }
        if let Some(input) = self.input {
            specific[if agent == Agent::Gemini { "tool_input" } else { "updatedInput" }] = input.into();
        }
        if let Some(text) = self.to_user {
            reply["systemMessage"] = text.into();
        }
        if let Some(text) = self.to_model {
            specific["additionalContext"] = text.into();
        }
        if specific.as_object().is_some_and(|fields| fields.len() > 1) {
            reply["hookSpecificOutput"] = specific;
        }
        reply.to_string()
    }
}
