//! A hook's answer, in each agent's words.

use cofferdam_policy::rules::{Decision, Verdict, wording};
use serde_json::{Map, Value, json};

use crate::Agent;

#[derive(Default)]
pub(super) struct Reply {
    /// The tool's new input. It must have every field, since agents replace the input whole.
    pub(super) input: Option<Map<String, Value>>,
    /// Whether to skip the agent's prompt, though no rule says so.
    pub(super) skips_prompt: bool,
    /// For the user, beside a prompt.
    pub(super) to_user: Option<String>,
    pub(super) to_model: Option<String>,
}

/// Turns a question into a refusal for Codex, which cannot ask and would take the question for consent.
pub(super) fn refuse_if_unable_to_ask(agent: Agent, verdict: Verdict) -> Verdict {
    if agent != Agent::Codex || verdict.decision != Decision::AskUser {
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
            // To Codex, "allow" means only that the new input is to be used.
            Decision::Allow if agent == Agent::Codex => self.input.is_some().then_some("allow"),
            // To other agents, "allow" skips their own prompt, so it needs a reason.
            Decision::Allow => (verdict.rule.is_some() || self.skips_prompt).then_some("allow"),
        };
        let mut reply = json!({});
        let mut specific = json!({ "hookEventName": agent.event() });
        if let Some(decision) = decision {
            let reason = wording::explain(verdict);
            if agent == Agent::Gemini {
                reply["decision"] = decision.into();
                reply["reason"] = reason.into();
            } else {
                specific["permissionDecision"] = decision.into();
                specific["permissionDecisionReason"] = reason.into();
            }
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
