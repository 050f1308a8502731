//! Finding the model's line in the script that Claude Code puts around it:
//! `source SNAPSHOT … && PRELUDE⏎: && SETUP && eval 'LINE' < /dev/null && pwd -P >| FILE`.

use std::path::PathBuf;

use cofferdam_policy::boundary::secrets;

const EVAL: &str = " && eval ";
const REPORT: &str = " && pwd -P >| ";

#[derive(Debug, PartialEq)]
pub(super) struct Wrapper {
    /// What the user's hooks have written to `CLAUDE_ENV_FILE`, without the lines that set secrets.
    pub(super) prelude: String,
    pub(super) line: String,
    pub(super) has_input: bool,
    /// The file from which Claude Code reads the folder that the command ended in.
    pub(super) folder_file: PathBuf,
}

impl Wrapper {
    pub(super) fn parse(script: &str) -> Option<Self> {
        let (rest, file) = script.rsplit_once(REPORT)?;
        let (rest, has_input) = rest.strip_suffix(" < /dev/null").map_or((rest, true), |rest| (rest, false));
        // Take the first `eval` that fits, since the model's line may hold the same words.
        let (start, line) =
            rest.match_indices(EVAL).find_map(|(at, _)| Some((&rest[..at], one_word(&rest[at + EVAL.len()..])?)))?;
        let start =
            start.strip_prefix("source ").and_then(|it| it.split_once(" || true && ")).map_or(start, |(_, it)| it);
        let prelude = start.rsplit_once("\n:").map_or("", |(prelude, _)| prelude);
        Some(Self { prelude: without_secrets(prelude), line, has_input, folder_file: one_word(file)?.into() })
    }
}

fn one_word(text: &str) -> Option<String> {
    let [word] = shell_words::split(text).ok()?.try_into().ok()?;
    Some(word)
}

fn without_secrets(prelude: &str) -> String {
    let sets_secret = |word: &String| word.split_once('=').is_some_and(|(name, value)| secrets::is_secret(name, value));
    let mut kept = String::new();
    let mut statement = String::new();
    for line in prelude.split_inclusive('\n') {
        statement += line;
        // A backslash or an open quote continues a statement on the next line. An unfinished statement is left out.
        if line.ends_with("\\\n") {
            continue;
        }
        let Ok(words) = shell_words::split(&statement) else { continue };
        let whole = std::mem::take(&mut statement);
        if !secrets::holds_secret(&whole) && !words.iter().any(sets_secret) {
            kept += &whole;
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn script(prelude: &str, line: &str) -> String {
        let line = line.replace('\'', r#"'"'"'"#);
        format!(
            "source /s 2>/dev/null || true && {prelude}{{ 'eval' 'x'; }} && eval '{line}' < /dev/null && pwd -P >| /tmp/c"
        )
    }

    #[test]
    fn the_prelude_loses_its_secrets() {
        let found =
            Wrapper::parse(&script("export A=1\nexport MY_TOKEN='a\nb'\ntrue && eval \"$x\"\n: && ", "ls")).unwrap();
        assert_eq!((&*found.prelude, &*found.line), ("export A=1\ntrue && eval \"$x\"", "ls"));
        assert_eq!(Wrapper::parse("npx server && eval x"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn no_line_passes_for_the_wrappers_own_parts(line in r#"( && eval | && pwd -P >\| | < /dev/null|\n:|['"\\a ]){0,8}"#) {
            let expected = Wrapper { prelude: String::new(), line: line.clone(), has_input: false, folder_file: "/tmp/c".into() };
            prop_assert_eq!(Wrapper::parse(&script("", &line)), Some(expected));
        }
    }
}
