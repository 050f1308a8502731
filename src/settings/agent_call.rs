//! What is special about a command that an agent's model wrote, and that its hook has routed here.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::protocol::os_path;

/// Flags that remedies name, each with whether its key in a settings file takes a list.
const FLAGS: [(&str, bool); 7] = [
    ("--allow-read", true),
    ("--allow-write", true),
    ("--allow-domain", true),
    ("--allow-host-port", true),
    ("--env-files", false),
    ("--network", false),
    ("--user", false),
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct AgentCall {
    /// What the agent would have run first in each shell, to set variables.
    pub(crate) prelude: String,
    /// Where the agent looks for the folder that the command ended in.
    #[serde(with = "os_path")]
    pub(crate) folder_file: Option<PathBuf>,
}

/// `text` with each flag as a line of the project's settings, since a model has no way to give one.
pub(crate) fn for_model(text: &str) -> String {
    let (mut said, mut rest) = (String::new(), text);
    while let Some((at, flag, is_list)) = first_flag(rest) {
        let (value, after) = first_word(&rest[at + flag.len() + 1..]);
        let is_number = flag == "--allow-host-port";
        let value = if is_number { value } else { toml::Value::from(value).to_string() };
        let value = if is_list { format!("[{value}]") } else { value };
        said += &format!("{}`{} = {value}`", &rest[..at], flag[2..].replace('-', "_"));
        rest = after;
    }
    if said.is_empty() {
        return text.to_owned();
    }
    format!(
        "{said}{rest}. That is for the user to put in .cofferdam/config.toml and approve with `cofferdam trust`: ask them"
    )
}

fn first_flag(text: &str) -> Option<(usize, &'static str, bool)> {
    FLAGS.into_iter().filter_map(|(flag, is_list)| Some((text.find(&format!("{flag} "))?, flag, is_list))).min()
}

/// The shell word that `text` starts with, and what follows it in the sentence.
fn first_word(text: &str) -> (String, &str) {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let end = text.find(|c: char| {
        is_quoted ^= c == '\'' && !is_escaped;
        is_escaped = c == '\\' && !is_quoted && !is_escaped;
        c.is_whitespace() && !is_quoted
    });
    let word = text[..end.unwrap_or(text.len())].trim_end_matches([',', ';']);
    let plain = shell_words::split(word).map_or_else(|_| word.to_owned(), |words| words.concat());
    (plain, &text[word.len()..])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn flags_become_settings() {
        let said = for_model("to change that: --env-files masked, or --allow-read 'it'\\''s a/.env'");
        let expected = "to change that: `env_files = \"masked\"`, or `allow_read = [\"it's a/.env\"]`. That is for";
        assert!(said.starts_with(expected), "{said}");
        assert!(for_model("--allow-host-port 5432").starts_with("`allow_host_port = [5432]`"));
        assert_eq!(for_model("use --no-gpg-sign"), "use --no-gpg-sign");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn any_path_reads_back_as_itself(path in "[ -~é]{0,20}[a-z]") {
            let said = for_model(&format!("--allow-write {}", shell_words::quote(&path)));
            let line = said.strip_prefix('`').unwrap().rsplit_once("`. That is").unwrap().0;
            let table = line.parse::<toml::Table>().unwrap();
            prop_assert_eq!(table["allow_write"][0].as_str(), Some(path.as_str()));
        }
    }
}
