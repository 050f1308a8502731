//! The three ways in which a rule looks at a call's arguments.

use std::cell::OnceCell;
use std::fmt::{self, Display};

use super::ToolCall;
use super::js_regex::{Regex, Undecided};

/// Stands between the commands of a line, for a `commandRegex` that names it. No command can hold one.
pub(super) const COMMAND_SEPARATOR: &str = "\0";
const COMMAND_SEPARATOR_IN_REGEX: &str = r"\x00";

#[derive(Debug)]
pub(super) enum Pattern {
    Prefixes(Vec<String>),
    Command {
        /// Matches at the start of a shell command.
        anchored: Regex,
        /// The same pattern, which searches the arguments of other tools.
        unanchored: Box<Regex>,
    },
    Arguments(Regex),
}

/// A call, or one view of its shell line, as patterns see it.
pub(super) struct Subject<'a> {
    call: &'a ToolCall,
    command: Option<&'a str>,
    escaped: OnceCell<String>,
    serialised: OnceCell<String>,
}

impl<'a> Subject<'a> {
    pub(super) fn new(call: &'a ToolCall, command: Option<&'a str>) -> Self {
        Self { call, command, escaped: OnceCell::new(), serialised: OnceCell::new() }
    }
}

impl Pattern {
    pub(super) fn regexes(&self) -> Vec<&Regex> {
        match self {
            Self::Prefixes(_) => Vec::new(),
            Self::Command { anchored, unanchored } => vec![anchored, unanchored],
            Self::Arguments(regex) => vec![regex],
        }
    }

    /// Whether one of the prefixes is empty, which every command starts with.
    pub(super) fn is_empty_prefix(&self) -> bool {
        matches!(self, Self::Prefixes(prefixes) if prefixes.iter().any(String::is_empty))
    }

    pub(super) fn spans_commands(&self) -> bool {
        matches!(self, Self::Command { anchored, .. } if anchored.source.contains(COMMAND_SEPARATOR_IN_REGEX))
    }

    pub(super) fn matches(&self, subject: &Subject<'_>) -> Result<bool, Undecided> {
        match (self, subject.command) {
            (Self::Prefixes(prefixes), Some(command)) => {
                Ok(prefixes.iter().any(|prefix| starts_with_words(command, prefix)))
            }
            (Self::Prefixes(_), None) => Ok(false),
            (Self::Command { anchored: regex, .. }, Some(command)) => {
                if regex.is_match(command)? {
                    return Ok(true);
                }
                // Rules written for Gemini CLI expect JSON's escapes, and its closing quote where `$` would be.
                let quoted = subject.escaped.get_or_init(|| serde_json::Value::from(command).to_string());
                let end = if regex.has_end_anchor { quoted.len() - 1 } else { quoted.len() };
                let escaped = &quoted[1..end];
                Ok(escaped != command && regex.is_match(escaped)?)
            }
            (Self::Command { unanchored, .. }, None) => {
                for text in subject.call.strings() {
                    if unanchored.is_match(text)? {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
            (Self::Arguments(regex), command) => {
                regex.is_match(subject.serialised.get_or_init(|| subject.call.serialised(command)))
            }
        }
    }
}

/// Whether `command` starts with `prefix`, and a word ends there.
fn starts_with_words(command: &str, prefix: &str) -> bool {
    command.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '\t', '\n', '<', '>']))
}

impl Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Prefixes(prefixes) => write!(f, "commandPrefix {prefixes:?}"),
            Self::Command { anchored, .. } => write!(f, "commandRegex {:?}", anchored.source),
            Self::Arguments(regex) => write!(f, "argsPattern {:?}", regex.source),
        }
    }
}
