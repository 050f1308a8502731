//! The three ways in which a rule looks at a call's arguments.

use std::cell::OnceCell;
use std::fmt::{self, Display};

use super::ToolCall;
use super::javascript::{Regex, Undecided};

/// Stands between the commands of a line, for a `commandRegex` that names it. No command can hold one.
pub(super) const BETWEEN: &str = "\0";
const BETWEEN_IN_REGEX: &str = r"\x00";

#[derive(Debug)]
pub(super) enum Pattern {
    Prefixes(Vec<String>),
    /// The first is tied to the start of a command. The second searches other tools' arguments.
    Command(Regex, Box<Regex>),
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
            Self::Command(start, anywhere) => vec![start, anywhere],
            Self::Arguments(regex) => vec![regex],
        }
    }

    /// Every command starts with nothing.
    pub(super) fn is_empty_prefix(&self) -> bool {
        matches!(self, Self::Prefixes(prefixes) if prefixes.iter().any(String::is_empty))
    }

    pub(super) fn spans_commands(&self) -> bool {
        matches!(self, Self::Command(regex, _) if regex.source.contains(BETWEEN_IN_REGEX))
    }

    pub(super) fn matches(&self, subject: &Subject<'_>) -> Result<bool, Undecided> {
        match (self, subject.command) {
            (Self::Prefixes(prefixes), Some(command)) => Ok(prefixes.iter().any(|prefix| starts(command, prefix))),
            (Self::Prefixes(_), None) => Ok(false),
            (Self::Command(regex, _), Some(command)) => {
                if regex.is_match(command)? {
                    return Ok(true);
                }
                // Rules written for Gemini CLI expect JSON's escapes, and its closing quote where `$` would be.
                let quoted = subject.escaped.get_or_init(|| serde_json::Value::from(command).to_string());
                let escaped = &quoted[1..quoted.len() - usize::from(regex.has_end)];
                Ok(escaped != command && regex.is_match(escaped)?)
            }
            (Self::Command(_, regex), None) => {
                subject.call.strings().into_iter().try_fold(false, |found, text| Ok(found || regex.is_match(text)?))
            }
            (Self::Arguments(regex), command) => {
                regex.is_match(subject.serialised.get_or_init(|| subject.call.serialised(command)))
            }
        }
    }
}

/// By whole words.
fn starts(command: &str, prefix: &str) -> bool {
    command.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '\t', '\n', '<', '>']))
}

impl Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Prefixes(prefixes) => write!(f, "commandPrefix {prefixes:?}"),
            Self::Command(regex, _) => write!(f, "commandRegex {:?}", regex.source),
            Self::Arguments(regex) => write!(f, "argsPattern {:?}", regex.source),
        }
    }
}
