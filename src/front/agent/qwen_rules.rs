//! Qwen Code's own rules for its shell, which it does not apply to the sandboxed one that takes its place.

use cofferdam_policy::rules::shell::{self, SimpleCommand};
use cofferdam_policy::rules::{Decision, Verdict};

use super::settings_files::SettingsFile;

const RULE_LISTS: [(&str, Decision); 5] = [
    ("/permissions/deny", Decision::Deny),
    ("/tools/exclude", Decision::Deny),
    ("/permissions/ask", Decision::AskUser),
    ("/permissions/allow", Decision::Allow),
    ("/tools/allowed", Decision::Allow),
];
const SHELL_NAMES: [&str; 4] = ["Bash", "Shell", "ShellTool", "run_shell_command"];

struct Rule {
    decision: Decision,
    pattern: String,
    /// The file and the text of the rule, for messages.
    source: String,
}

pub(super) fn verdict(files: &[SettingsFile], line: &str) -> Verdict {
    let rules = rules(files);
    if rules.is_empty() {
        return Verdict::UNMATCHED;
    }
    let commands = match shell::parse(line) {
        Ok(commands) => commands,
        Err(why) => return Verdict::refusal(format_args!("The line cannot be judged: {why}")),
    };
    let verdict_for = |command: &SimpleCommand| match rules.iter().find(|rule| rule.covers(command)) {
        Some(Rule { decision, source, .. }) => {
            Verdict { decision: *decision, rule: Some(source.clone()), message: None, part: Some(command.text.clone()) }
        }
        None => Verdict::UNMATCHED,
    };
    commands.iter().map(verdict_for).max_by_key(Verdict::strictness).unwrap_or(Verdict::UNMATCHED)
}

/// The shell rules in `files`, strictest first.
fn rules(files: &[SettingsFile]) -> Vec<Rule> {
    let mut rules = Vec::new();
    for (pointer, decision) in RULE_LISTS {
        for file in files {
            for text in file.list(pointer).iter().filter_map(|item| item.as_str()) {
                let (tool, pattern) =
                    text.trim().strip_suffix(')').and_then(|it| it.split_once('(')).unwrap_or((text, "*"));
                if SHELL_NAMES.contains(&tool.trim()) {
                    let source = format!("{} ({text})", file.path.display());
                    rules.push(Rule { decision, pattern: pattern.replace(":*", " *"), source });
                }
            }
        }
    }
    rules
}

impl Rule {
    fn covers(&self, command: &SimpleCommand) -> bool {
        if self.decision == Decision::Allow {
            return matches(&self.pattern, &command.text);
        }
        command.forms.iter().any(|form| matches(&self.pattern, form))
    }
}

/// `*` stands for any text. Without one, or with one as its last word, a pattern is a line's first words.
fn matches(pattern: &str, command: &str) -> bool {
    match pattern.strip_suffix(" *") {
        Some(words) => matches_glob(words, command) || matches_glob(pattern, command),
        None if pattern.contains('*') => matches_glob(pattern, command),
        None => matches(&format!("{pattern} *"), command),
    }
}

fn matches_glob(pattern: &str, text: &str) -> bool {
    let mut pieces = pattern.split('*');
    let Some(mut rest) = text.strip_prefix(pieces.next().unwrap_or_default()) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    for piece in pieces {
        let Some((_, after)) = rest.split_once(piece) else { return false };
        rest = after;
    }
    rest.ends_with(last)
}

#[cfg(test)]
mod tests {
    #[test]
    fn patterns_end_at_words() {
        for (pattern, command, expected) in [
            ("ls *", "ls -l", true),
            ("ls *", "ls", true),
            ("ls *", "lsof", false),
            ("ls*", "lsof", true),
            ("git commit", "git commit -m x", true),
            ("git commit", "git commit-tree", false),
            ("git * main", "git push origin main", true),
            ("a*a", "a", false),
            ("*", "anything", true),
        ] {
            assert_eq!(super::matches(pattern, command), expected, "{pattern} on {command}");
        }
    }
}
