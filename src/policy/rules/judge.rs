//! Works out a call's verdict from the rules that apply to it.

use std::time::{Duration, Instant};

use super::pattern::{COMMAND_SEPARATOR, Pattern, Subject};
use super::rule::Rule;
use super::shell::{self, SimpleCommand};
use super::{Decision, ToolCall, Verdict};
use crate::settings::Mode;

/// Each match is bounded, but a line may hold many commands.
const MATCH_TIMEOUT: Duration = Duration::from_secs(5);

const SIMPLIFY_REMEDY: &str = "Write it more simply, or put it in a script.";

/// The error is the refusal of a call that could not be judged.
type Judged<T> = Result<T, Verdict>;

pub(super) struct Judge<'a> {
    rules: Vec<&'a Rule>,
    call: &'a ToolCall,
    mode: Mode,
    started: Instant,
}

impl<'a> Judge<'a> {
    pub(super) fn new(rules: Vec<&'a Rule>, call: &'a ToolCall, mode: Mode) -> Self {
        Self { rules, call, mode, started: Instant::now() }
    }

    pub(super) fn verdict(&self) -> Verdict {
        let judged = match self.call.args.get("command").and_then(|command| command.as_str()) {
            _ if self.rules.is_empty() => Ok(Verdict::UNMATCHED),
            Some(line) if self.call.is_shell() => self.judge_line(line),
            None if self.call.is_shell() => Ok(self.unreadable("the call has no command", SIMPLIFY_REMEDY)),
            _ => self.first_match(None).map(|rule| rule.map_or(Verdict::UNMATCHED, |rule| rule.verdict(None))),
        };
        judged.unwrap_or_else(|refusal| refusal)
    }

    fn unreadable(&self, why: impl std::fmt::Display, remedy: &str) -> Verdict {
        if self.rules.iter().any(|rule| rule.restricts()) {
            Verdict::refusal(format_args!("The rules cannot judge this line: {why}. {remedy}"))
        } else {
            Verdict::UNMATCHED
        }
    }

    fn judge_line(&self, line: &str) -> Judged<Verdict> {
        let commands = match shell::parse(line) {
            Ok(commands) => commands,
            Err(why) => {
                let denial = self.first_match(Some(line))?.filter(|rule| rule.decision == Decision::Deny);
                let remedy = match why {
                    shell::Unreadable::OtherShell => "Name a program and its arguments, with no shell.",
                    _ => SIMPLIFY_REMEDY,
                };
                return Ok(denial.map_or_else(|| self.unreadable(why, remedy), |rule| rule.verdict(Some(line))));
            }
        };
        let mut verdicts = Vec::new();
        for command in &commands {
            verdicts.push(self.judge_as_written(command)?);
            for form in command.forms.iter().filter(|form| **form != command.text) {
                if let Some(rule) = self.restriction_in_view(form, std::slice::from_ref(command))? {
                    verdicts.push(rule.verdict(Some(&command.text)));
                }
            }
        }
        if let Some(rule) = self.restriction_in_view(line.trim(), &commands)? {
            verdicts.push(rule.verdict(Some(line)));
        }
        if let Some(rule) = self.restriction_across(&commands)? {
            verdicts.push(rule.verdict(Some(line)));
        }
        // Of equally strict verdicts, the first wins.
        let stricter = |best: Verdict, next: Verdict| if next.strictness() > best.strictness() { next } else { best };
        Ok(verdicts.into_iter().reduce(stricter).unwrap_or(Verdict::UNMATCHED))
    }

    fn judge_as_written(&self, command: &SimpleCommand) -> Judged<Verdict> {
        let Some(rule) = self.first_match(Some(&command.text))? else { return Ok(Verdict::UNMATCHED) };
        let verdict = rule.verdict(Some(&command.text));
        let may_redirect = rule.allows_redirection || matches!(self.mode, Mode::AutoEdit | Mode::Yolo);
        if command.has_redirection && !rule.restricts() && !may_redirect {
            let message =
                "The rule allows this command only without redirection; allowRedirection = true changes that.";
            return Ok(Verdict { decision: Decision::AskUser, message: Some(message.to_owned()), ..verdict });
        }
        Ok(verdict)
    }

    /// The deny or ask rule that matches `view`, which is another spelling of `commands`: one of their forms, or the
    /// whole line. A rule that also matches a command as written is passed over: it was tried there, and an allow rule
    /// may have outranked it.
    fn restriction_in_view(&self, view: &str, commands: &[SimpleCommand]) -> Judged<Option<&'a Rule>> {
        let subject = Subject::new(self.call, Some(view));
        for &rule in &self.rules {
            if !self.matches(rule, &subject)? {
                continue;
            }
            // An allow rule for the start of a line says nothing about its other commands.
            if !rule.restricts() && commands.len() <= 1 {
                return Ok(None);
            }
            if rule.restricts() && !self.matches_any(rule, commands)? {
                return Ok(Some(rule));
            }
        }
        Ok(None)
    }

    /// The deny or ask rule that matches a sequence of commands.
    fn restriction_across(&self, commands: &[SimpleCommand]) -> Judged<Option<&'a Rule>> {
        let spans = |rule: &&&Rule| rule.restricts() && rule.pattern.as_ref().is_some_and(Pattern::spans_commands);
        let plain = commands.iter().map(|command| command.forms.last().unwrap_or(&command.text).as_str());
        let sequence = plain.collect::<Vec<_>>().join(COMMAND_SEPARATOR);
        self.first_match_among(self.rules.iter().filter(spans).copied(), Some(&sequence))
    }

    fn matches_any(&self, rule: &Rule, commands: &[SimpleCommand]) -> Judged<bool> {
        for command in commands {
            if self.matches(rule, &Subject::new(self.call, Some(&command.text)))? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn first_match(&self, command: Option<&str>) -> Judged<Option<&'a Rule>> {
        self.first_match_among(self.rules.iter().copied(), command)
    }

    fn first_match_among(
        &self,
        rules: impl Iterator<Item = &'a Rule>,
        command: Option<&str>,
    ) -> Judged<Option<&'a Rule>> {
        let subject = Subject::new(self.call, command);
        for rule in rules {
            if self.matches(rule, &subject)? {
                return Ok(Some(rule));
            }
        }
        Ok(None)
    }

    fn matches(&self, rule: &Rule, subject: &Subject<'_>) -> Judged<bool> {
        let Some(pattern) = &rule.pattern else { return Ok(true) };
        let refusal = |why: &str| Verdict {
            rule: Some(rule.origin.to_string()),
            ..Verdict::refusal(format_args!("The rules cannot judge this call: {why}. Make it shorter or simpler."))
        };
        if !matches!(pattern, Pattern::Prefixes(_)) && self.started.elapsed() > MATCH_TIMEOUT {
            return Err(refusal("matching took more than the limit of 5 seconds"));
        }
        pattern.matches(subject).map_err(|undecided| refusal(&undecided.0))
    }
}
