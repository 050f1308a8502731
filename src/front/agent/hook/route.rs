//! The line that takes the place of a model's, and runs that in the sandbox.

use std::collections::BTreeSet;

use cofferdam_policy::rules::shell;

/// The budget for the repeated commands. The whole line is one argument, which the kernel limits to 128 KiB.
const MAX_ECHO: usize = 16 << 10;
const KEYWORDS: [&str; 17] = [
    "case", "coproc", "do", "done", "elif", "else", "end", "esac", "fi", "for", "foreach", "function", "if", "select",
    "then", "until", "while",
];

/// `exec` is the words that run `line` in the sandbox. The line's commands are repeated after an `exit`, where they
/// never run, because the agent matches its own rules against the result.
pub(super) fn routed(exec: &[String], line: &str) -> String {
    let mut routed = joined(exec.iter().map(String::as_str).chain(["-c", line]));
    let mut seen = BTreeSet::new();
    let mut room = MAX_ECHO;
    let commands = shell::parse(line).unwrap_or_default();
    for form in commands.iter().filter_map(|command| command.forms.first()) {
        // Rules are about how a command starts.
        let form = &form[..form.floor_char_boundary(room.clamp(64, 1024))];
        if !form.trim().is_empty() && seen.insert(form) {
            routed += if seen.len() == 1 { "; exit; " } else { "; " };
            routed += &joined(form.split_whitespace());
            room = room.saturating_sub(form.len());
        }
    }
    routed
}

fn joined<'a>(words: impl Iterator<Item = &'a str>) -> String {
    words.map(quoted).collect::<Vec<_>>().join(" ")
}

/// Quotes all but the plainest words, so that bash, zsh, sh and the agents' own parsers read them alike.
fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    if is_plain && !KEYWORDS.contains(&word) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r#"'"'"'"#))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_agents_rules_find_each_command() {
        assert_eq!(routed(&["x".into()], "ls && rm -f a"), "x -c 'ls && rm -f a'; exit; ls; rm -f a");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]
        #[test]
        fn a_shell_runs_only_the_first_command(line in r#"(echo |'fi' |\$\(echo\)|[;&|'"`\n<>#\\ ]|a){0,12}"#) {
            let routed = routed(&["printf".into(), "%s".into()], &line);
            let output = std::process::Command::new("sh").args(["-c", &routed]).output().unwrap();
            prop_assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("-c{line}"));
            prop_assert!(output.status.success() && output.stderr.is_empty());
        }
    }
}
