//! The commands that run outside the sandbox after a yes, and telling whether a line is one of them.

use std::ffi::OsString;
use std::fmt::{self, Display};
use std::str::FromStr;

use cofferdam_base::error::{Error, Result};
use serde::{Deserialize, Serialize};

/// Outside quotes, a shell gives each of these a meaning.
const SPECIAL: &str = "|&;<>()$`\\*?[]{}~!#\n\r";
const SPECIAL_IN_DOUBLE_QUOTES: &str = "$`\\!";

/// The first words of a command, such as `docker compose`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostCommand(Vec<String>);

impl HostCommand {
    pub fn is_start_of(&self, words: &[OsString]) -> bool {
        words.len() >= self.0.len() && self.0.iter().zip(words).all(|(wanted, word)| word == wanted.as_str())
    }
}

/// The words of `line`, if it is one command with nothing for a shell to expand, join or redirect.
pub fn simple_words(line: &str) -> Option<Vec<String>> {
    let line = line.trim();
    let mut quote = None;
    for character in line.chars() {
        match quote {
            Some(open) if character == open => quote = None,
            Some('"') if SPECIAL_IN_DOUBLE_QUOTES.contains(character) => return None,
            Some(_) => {}
            None if character == '"' || character == '\'' => quote = Some(character),
            None if SPECIAL.contains(character) => return None,
            None => {}
        }
    }
    let words = shell_words::split(line).ok()?;
    let is_assignment = words.first()?.contains('=');
    if is_assignment { None } else { Some(words) }
}

impl FromStr for HostCommand {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        simple_words(text).map(Self).ok_or_else(|| {
            Error::invalid(
                format_args!("{text:?} is not the start of one simple command"),
                "give a program and its first words, such as \"docker compose\", with no pattern or variable",
            )
        })
    }
}

impl Display for HostCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&shell_words::join(&self.0))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn only_one_plain_command_is_simple() {
        assert_eq!(simple_words("a  'b; c' \"d e\"\n").unwrap(), ["a", "b; c", "d e"]);
        for line in ["", "a; b", "a | b", "a $(b)", "a \"$b\"", "a >f", "A=1 a", "a *", "a\nb", "a 'b"] {
            assert_eq!(simple_words(line), None, "{line}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 300, failure_persistence: None, ..Default::default() })]

        #[test]
        #[cfg(unix)]
        fn a_shell_reads_the_same_words(rest in r#"(a|=|é| |\t|'|"|[$;*~#\\]){0,8}"#) {
            let line = format!("printf '[%s]' start {rest}");
            if let Some(words) = simple_words(&line) {
                let printed = std::process::Command::new("sh").args(["-c", &line]).output().unwrap().stdout;
                let expected: String = words[2..].iter().map(|word| format!("[{word}]")).collect();
                prop_assert_eq!(String::from_utf8(printed).unwrap(), expected);
            }
        }
    }
}
