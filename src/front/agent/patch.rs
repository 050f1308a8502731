//! The files that one of Codex's patches names.

const HEADERS: [&str; 4] = ["*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: "];

/// Splits a file header into its marker and path. Codex trims a line first, so this does too. A context line that
/// looks like a header also counts, which errs on the safe side.
fn parse_header(line: &str) -> Option<(&'static str, &str)> {
    HEADERS.into_iter().find_map(|head| Some((head, line.trim().strip_prefix(head)?)))
}

pub(super) fn paths(patch: &str) -> Vec<&str> {
    patch.lines().filter_map(parse_header).map(|(_, path)| path).collect()
}

/// Rewrites `patch`, replacing each path for which `moved` returns a new one.
pub(super) fn with_paths<'a>(patch: &str, moved: impl Fn(&str) -> Option<&'a str>) -> String {
    let rewritten = |line: &str| match parse_header(line).and_then(|(head, path)| Some((head, moved(path)?))) {
        Some((head, path)) => format!("{head}{path}\n"),
        None => line.to_owned(),
    };
    patch.split_inclusive('\n').map(rewritten).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn every_kind_of_head_is_found() {
        let patch = "*** Begin Patch\r\n*** Add File: a b\r\n+*** Add File: text\n  *** Update File: c \n*** Move to:  d\n\
                     *** Delete File: /e\n*** End Patch";
        assert_eq!(paths(patch), ["a b", "c", " d", "/e"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn moving_paths_changes_only_heads(patch in r"(( |\+)?(\*\*\* (Add File|Move to):)?[ abé]{0,3}\r?\n){0,8}") {
            let moved = with_paths(&patch, |_| Some("new"));
            prop_assert_eq!(paths(&moved), vec!["new"; paths(&patch).len()]);
            prop_assert_eq!(with_paths(&patch, |_| None), patch);
        }
    }
}
