//! Rules in Gemini CLI's TOML, which guide an agent. The sandbox is the boundary.

mod branch;
mod call;
mod file;
mod js_regex;
mod judge;
mod pattern;
mod rule;
pub mod shell;
mod verdict;
pub mod wording;

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

pub use call::ToolCall;
use cofferdam_base::error::{Error, Result};
use cofferdam_base::notice::Notice;
pub use file::allow_rules;
pub use verdict::{Audience, Decision, Verdict};

use self::call::SHELL;
use self::judge::Judge;
use self::rule::Rule;
use crate::boundary::git;
use crate::settings::{GlobalSandboxOptions, Mode, Settings, Tier, Trust};

/// The limit on all regular expressions together, with their repeat counts written out. Compiled, that much takes some
/// tens of MB.
const MAX_TOTAL_REGEX_SIZE: usize = 200_000;

/// The rules of the administrator, the user and the project, ready to judge calls.
#[derive(Debug)]
pub struct Rules {
    /// The first that matches decides.
    rules: Vec<Rule>,
    notices: Vec<Notice>,
    mode: Mode,
    workspace: PathBuf,
    git_configs: Vec<PathBuf>,
}

impl Rules {
    /// Reads every rule file that `options` calls for. A broken one is an error that names its line.
    pub fn load(options: &GlobalSandboxOptions) -> Result<Self> {
        Self::of(&Settings::resolve(options, allow_rules)?)
    }

    #[doc(hidden)]
    pub fn of(settings: &Settings) -> Result<Self> {
        let mut ranked = Vec::new();
        let mut notices = Vec::new();
        for source in &settings.values.policy_files {
            let shown = source.path.display();
            if source.tier == Tier::UnsafeAdmin {
                notices.push(Notice::warning(format_args!(
                    "{shown} was skipped: it and its folder must belong to root, and be writable by nobody else"
                )));
                continue;
            }
            let mut rules = file::parse(&source.path, &source.text, &mut notices)?;
            if source.tier == Tier::Enclosing {
                rules.retain(Rule::restricts);
            }
            if source.tier == Tier::Project && settings.trust != Trust::Trusted {
                let count = rules.len();
                rules.retain(Rule::restricts);
                if rules.len() < count {
                    notices.push(Notice::warning(format_args!(
                        "the project is not trusted as it is, so the allow rules of {shown} were skipped. \
                         `cofferdam trust` shows and approves them"
                    )));
                }
            }
            let tier = source.tier.max(Tier::Project);
            ranked.extend(rules.into_iter().map(|rule| (tier, rule)));
        }
        check_patterns(ranked.iter().map(|(_, rule)| rule))?;
        ranked.sort_by_key(|(tier, rule)| Reverse((*tier, rule.priority, rule.decision, rule.allows_redirection)));
        let mode = settings.values.mode.as_ref().map_or(Mode::Default, |given| given.value);
        Ok(Self {
            rules: ranked.into_iter().map(|(_, rule)| rule).collect(),
            notices,
            mode,
            workspace: settings.workspace.clone(),
            git_configs: git::config::users_files(&settings.host),
        })
    }

    /// Warnings about rules that can never match or were skipped. Show these.
    pub fn notices(&self) -> &[Notice] {
        &self.notices
    }

    /// The mode that the settings chose.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// The rule that a [`Verdict`] names, in words.
    pub fn describe(&self, place: &str) -> Option<String> {
        self.rules.iter().find(|rule| rule.origin.to_string() == place).map(Rule::to_string)
    }

    /// Judges every simple command of a shell line. The strictest verdict wins.
    pub fn check_shell(&self, line: &str, mode: Mode, audience: Audience) -> Verdict {
        self.check_shell_in(None, line, mode, audience)
    }

    /// For a line that starts in `folder` and not in the workspace.
    #[doc(hidden)]
    pub fn check_shell_in(&self, folder: Option<&Path>, line: &str, mode: Mode, audience: Audience) -> Verdict {
        if self.rules.is_empty() {
            return Verdict::UNMATCHED;
        }
        self.check_tool(&ToolCall::new(SHELL, serde_json::json!({ "command": line })).in_folder(folder), mode, audience)
    }

    /// Judges a call of any tool. One of `run_shell_command` is judged as a shell line.
    pub fn check_tool(&self, call: &ToolCall, mode: Mode, audience: Audience) -> Verdict {
        let applicable = || self.rules.iter().filter(|rule| rule.applies_to(call, mode, audience));
        let verdict = Judge::new(applicable().collect(), call, mode).verdict();
        // Most calls match no rule about branches, and need no look at the repository.
        let is_about_branches =
            |rule: &Rule| !rule.branches.is_empty() && (!rule.restricts() || verdict.rule.is_some());
        if !applicable().any(is_about_branches) {
            return verdict;
        }
        // A call without a shell line is taken as a command that switches no branch.
        let line = match call.args.get("command").and_then(|it| it.as_str()) {
            Some(line) if call.is_shell() => line,
            _ => "true",
        };
        let folder = call.folder.as_deref().unwrap_or(&self.workspace);
        let branches = branch::possible(line, folder, &self.git_configs);
        Judge::new(applicable().filter(|rule| rule.holds_on(branches.as_deref())).collect(), call, mode).verdict()
    }
}

fn check_patterns<'a>(rules: impl Iterator<Item = &'a Rule>) -> Result<()> {
    let mut regexes = Vec::new();
    for rule in rules {
        if let Some(pattern) = &rule.pattern {
            regexes.extend(pattern.regexes().into_iter().map(|regex| (rule, regex)));
        }
    }
    let mut total = 0;
    for (rule, regex) in &regexes {
        total += regex.size;
        if total > MAX_TOTAL_REGEX_SIZE {
            let message = "with their counts written out, the rules' patterns are over the limit of 200,000 characters";
            return Err(Error::invalid(message, "write + or * in place of large counts").at(&rule.origin));
        }
    }
    for (rule, regex) in &regexes {
        regex.check().map_err(|error| error.at(&rule.origin))?;
    }
    Ok(())
}
