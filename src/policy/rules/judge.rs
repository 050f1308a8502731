//! From the rules that concern a call to its verdict.

use std::time::{Duration, Instant};

use super::pattern::{BETWEEN, Pattern, Subject};
use super::rule::Rule;
use super::shell::{self, SimpleCommand};
use super::{Decision, ToolCall, Verdict};
use crate::settings::Mode;

/// Each match is bounded, but a line may hold many commands.
const PATIENCE: Duration = Duration::from_secs(5);

const SIMPLIFY: &str = "Write it more simply, or put it in a script.";

/// The error is the refusal of a call that could not be judged.
type Judged<T> = Result<T, Verdict>;

pub(super) struct Judge<'a> {
    rules: Vec<&'a Rule>,
    call: &'a ToolCall,
    mode: Mode,
    began: Instant,
}

impl<'a> Judge<'a> {
    pub(super) fn new(rules: Vec<&'a Rule>, call: &'a ToolCall, mode: Mode) -> Self {
        Self { rules, call, mode, began: Instant::now() }
    }

    pub(super) fn verdict(&self) -> Verdict {
        let judged = match self.call.args.get("command").and_then(|command| command.as_str()) {
            _ if self.rules.is_empty() => Ok(Verdict::UNMATCHED),
            Some(line) if self.call.is_shell() => self.line(line),
            None if self.call.is_shell() => Ok(self.unreadable("the call has no command", SIMPLIFY)),
            _ => self.first(None).map(|rule| rule.map_or(Verdict::UNMATCHED, |rule| rule.verdict(None))),
        };
        judged.unwrap_or_else(|refusal| refusal)
    }

    fn unreadable(&self, why: impl std::fmt::Display, way: &str) -> Verdict {
        if self.rules.iter().any(|rule| rule.restricts()) {
            Verdict::refusal(format_args!("The rules cannot judge this line: {why}. {way}"))
        } else {
            Verdict::UNMATCHED
        }
    }

    fn line(&self, line: &str) -> Judged<Verdict> {
        let commands = match shell::parse(line) {
            Ok(commands) => commands,
            Err(why) => {
                let denial = self.first(Some(line))?.filter(|rule| rule.decision == Decision::Deny);
                let way = match why {
                    shell::Unreadable::OtherShell => "Name a program and its arguments, with no shell.",
                    _ => SIMPLIFY,
                };
                return Ok(denial.map_or_else(|| self.unreadable(why, way), |rule| rule.verdict(Some(line))));
            }
        };
        let mut verdicts = Vec::new();
        for command in &commands {
            verdicts.push(self.as_written(command)?);
            for form in command.forms.iter().filter(|form| **form != command.text) {
                let rule = self.only_in(form, std::slice::from_ref(command))?;
                verdicts.extend(rule.map(|rule| rule.verdict(Some(&command.text))));
            }
        }
        verdicts.extend(self.only_in(line.trim(), &commands)?.map(|rule| rule.verdict(Some(line))));
        verdicts.extend(self.across(&commands)?.map(|rule| rule.verdict(Some(line))));
        let stricter = |held: Verdict, next: Verdict| if next.strictness() > held.strictness() { next } else { held };
        Ok(verdicts.into_iter().reduce(stricter).unwrap_or(Verdict::UNMATCHED))
    }

    fn as_written(&self, command: &SimpleCommand) -> Judged<Verdict> {
        let Some(rule) = self.first(Some(&command.text))? else { return Ok(Verdict::UNMATCHED) };
        let verdict = rule.verdict(Some(&command.text));
        let may_redirect = rule.allows_redirection || matches!(self.mode, Mode::AutoEdit | Mode::Yolo);
        if command.has_redirection && !rule.restricts() && !may_redirect {
            let message =
                "The rule allows this command only without redirection; allowRedirection = true changes that.";
            return Ok(Verdict { decision: Decision::AskUser, message: Some(message.to_owned()), ..verdict });
        }
        Ok(verdict)
    }

    /// The deny or ask rule that decides another view of `commands`. One that also matches them as
    /// they are written has had its turn, and may have lost it to an allow rule.
    fn only_in(&self, view: &str, commands: &[SimpleCommand]) -> Judged<Option<&'a Rule>> {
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
    fn across(&self, commands: &[SimpleCommand]) -> Judged<Option<&'a Rule>> {
        let spans = |rule: &&&Rule| rule.restricts() && rule.pattern.as_ref().is_some_and(Pattern::spans_commands);
        let plain = commands.iter().map(|command| command.forms.last().unwrap_or(&command.text).as_str());
        let sequence = plain.collect::<Vec<_>>().join(BETWEEN);
        self.first_of(self.rules.iter().filter(spans).copied(), Some(&sequence))
    }

    fn matches_any(&self, rule: &Rule, commands: &[SimpleCommand]) -> Judged<bool> {
        commands.iter().try_fold(false, |found, command| {
            Ok(found || self.matches(rule, &Subject::new(self.call, Some(&command.text)))?)
        })
    }

    fn first(&self, command: Option<&str>) -> Judged<Option<&'a Rule>> {
        self.first_of(self.rules.iter().copied(), command)
    }

    fn first_of(&self, rules: impl Iterator<Item = &'a Rule>, command: Option<&str>) -> Judged<Option<&'a Rule>> {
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
        if !matches!(pattern, Pattern::Prefixes(_)) && self.began.elapsed() > PATIENCE {
            return Err(refusal("matching took more than the limit of 5 seconds"));
        }
        pattern.matches(subject).map_err(|undecided| refusal(&undecided.0))
    }
}
