//! Putting a verdict into words.

use cofferdam_base::remedy::Remedy;

use super::{Decision, Verdict};
use crate::denial::{Denial, DenialKind};

const MAX_QUOTE_BYTES: usize = 200;

/// For the user or the model: the rule's own message first, since it says what to do instead.
pub fn explain(verdict: &Verdict) -> String {
    let rule = verdict.rule.as_ref().map(|rule| format!("the rule at {rule}"));
    let part = match &verdict.part {
        Some(part) => format!("`{}`", truncate(part)),
        None => "this".to_owned(),
    };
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

fn truncate(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_QUOTE_BYTES)]
}

pub fn refusal(verdict: &Verdict, line: &str) -> Denial {
    let target = verdict.part.as_deref().unwrap_or(line);
    let default_remedy = if verdict.decision == Decision::AskUser {
        "run it from a terminal, or with --approved"
    } else {
        "do without it, or change the rule"
    };
    Denial {
        kind: DenialKind::Command,
        target: truncate(target).to_owned(),
        rule: verdict.rule.clone().unwrap_or_else(|| "the line cannot be judged".to_owned()),
        remedy: Remedy::words(verdict.message.as_deref().unwrap_or(default_remedy)),
    }
}
