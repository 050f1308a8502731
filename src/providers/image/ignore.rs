//! `.dockerignore`. Unlike git's, its patterns all start at the root, and `!` reaches into excluded folders.

use std::ops::RangeInclusive;

#[derive(Debug, Default)]
pub(crate) struct Ignore(Vec<Pattern>);

#[derive(Debug)]
struct Pattern {
    is_exception: bool,
    tokens: Vec<Token>,
}

#[derive(Debug)]
enum Token {
    Literal(char),
    /// `?`
    One,
    /// `*`
    Name,
    /// `**`: any number of whole folders.
    Folders,
    /// `**` at the end.
    Rest,
    Class {
        is_negated: bool,
        ranges: Vec<RangeInclusive<char>>,
    },
}

impl Ignore {
    /// The error is the number of a line that holds no valid pattern.
    pub(crate) fn parse(text: &str) -> Result<Self, usize> {
        let mut patterns = Vec::new();
        for (index, line) in text.lines().enumerate() {
            if line.starts_with('#') || line.trim().is_empty() {
                continue;
            }
            let exception = line.trim().strip_prefix('!');
            let text = Some(exception.unwrap_or(line).trim()).filter(|text| !text.is_empty());
            let tokens = text.and_then(|text| tokens(&clean(text))).ok_or(index + 1)?;
            patterns.push(Pattern { is_exception: exception.is_some(), tokens });
        }
        Ok(Self(patterns))
    }

    /// The last pattern that matches the path, or a folder above it, decides.
    pub(crate) fn excludes(&self, path: &str) -> bool {
        let path: Vec<_> = path.chars().collect();
        self.0.iter().rev().find(|pattern| pattern.covers(&path)).is_some_and(|pattern| !pattern.is_exception)
    }

    /// False only if no exception can match anything in `folder`.
    pub(crate) fn may_restore_in(&self, folder: &str) -> bool {
        self.0.iter().filter(|pattern| pattern.is_exception).any(|pattern| {
            let start = pattern.tokens.iter().map_while(|token| match token {
                Token::Literal(c) => Some(*c),
                _ => None,
            });
            start.zip(folder.chars().chain(['/'])).all(|(wanted, found)| wanted == found)
        })
    }
}

fn clean(pattern: &str) -> String {
    let mut parts = Vec::new();
    for part in pattern.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => {
                parts.pop();
            }
            part => parts.push(part),
        }
    }
    parts.join("/")
}

fn tokens(pattern: &str) -> Option<Vec<Token>> {
    let mut chars = pattern.chars().peekable();
    let mut tokens = Vec::new();
    while let Some(c) = chars.next() {
        tokens.push(match c {
            '*' if chars.next_if_eq(&'*').is_some() => {
                chars.next_if_eq(&'/');
                if chars.peek().is_some() { Token::Folders } else { Token::Rest }
            }
            '*' => Token::Name,
            '?' => Token::One,
            '\\' => Token::Literal(chars.next()?),
            '[' => {
                let is_negated = chars.next_if_eq(&'^').is_some();
                let mut ranges = Vec::new();
                while ranges.is_empty() || chars.next_if_eq(&']').is_none() {
                    let low = class_member(&mut chars)?;
                    let high = if chars.next_if_eq(&'-').is_some() { class_member(&mut chars)? } else { low };
                    ranges.push(low..=high);
                }
                Token::Class { is_negated, ranges }
            }
            c => Token::Literal(c),
        });
    }
    Some(tokens)
}

fn class_member(chars: &mut impl Iterator<Item = char>) -> Option<char> {
    match chars.next()? {
        '\\' => chars.next(),
        '-' | ']' => None,
        c => Some(c),
    }
}

impl Pattern {
    /// Follows every way to match at once, so that no pattern takes exponential time.
    fn covers(&self, path: &[char]) -> bool {
        // `reached[n]` says whether the tokens so far can match exactly the first `n` characters.
        let mut reached: Vec<_> = (0..=path.len()).map(|length| length == 0).collect();
        for token in &self.tokens {
            let Some(first) = reached.iter().position(|&is_reached| is_reached) else { return false };
            let mut before = reached[0];
            reached[0] &= matches!(token, Token::Name | Token::Folders | Token::Rest);
            for (at, &c) in path.iter().enumerate() {
                let stays = reached[at + 1];
                reached[at + 1] = match token {
                    Token::Literal(wanted) => before && c == *wanted,
                    Token::One => before && c != '/',
                    Token::Class { is_negated, ranges } => {
                        before && ranges.iter().any(|range| range.contains(&c)) != *is_negated
                    }
                    Token::Name => stays || (reached[at] && c != '/'),
                    Token::Folders => stays || (at >= first && c == '/'),
                    Token::Rest => stays || at >= first,
                };
                before = stays;
            }
        }
        reached
            .iter()
            .enumerate()
            .any(|(length, &is_reached)| is_reached && path.get(length).is_none_or(|&next| next == '/'))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn excludes(text: &str, path: &str) -> bool {
        Ignore::parse(text).unwrap().excludes(path)
    }

    #[test]
    fn patterns_mean_what_they_mean_to_docker() {
        for (text, excluded, kept) in [
            ("*.log", "a.log", "a/b.log"),
            ("**/*.log", "a/b/c.log", "a/b.logs"),
            (" /a/./x/../b/ ", "a/b/c", "a/bc"),
            ("a/**", "a/b/c", "a"),
            ("a/**/b", "a/b", "a/xb"),
            ("{a,b}", "{a,b}", "a"),
            ("#a\n #b", "#b", "#a"),
            ("[^a-c]?", "dx", "bx"),
            ("\\*", "*", "a"),
            ("a\n!a/b\na/b/c", "a/b/c", "a/b/d"),
        ] {
            assert!(excludes(text, excluded) && !excludes(text, kept), "{text:?}");
        }
        for bad in ["a\n[", "a\n!", "a\n[]", "a\nb\\"] {
            assert_eq!(Ignore::parse(bad).unwrap_err(), 2);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_text_is_read_or_refused(text in r"[ab/*?!.^\[\]\\\n#é -]{0,24}", path in "[ab/é]{0,12}") {
            match Ignore::parse(&text) {
                Ok(_) => prop_assert!(!excludes(&(text + "\n!**"), &path)),
                Err(line) => prop_assert!((1..=text.lines().count()).contains(&line)),
            }
        }

        #[test]
        fn a_plain_path_excludes_itself_and_what_is_below(a in "[ab]{1,2}(/[ab]){0,2}", b in "[ab]{1,2}(/[ab]){0,3}") {
            prop_assert_eq!(excludes(&a, &b), std::path::Path::new(&b).starts_with(&a));
        }

        #[test]
        fn skipping_a_folder_loses_nothing(text in "(!?[ab*?]{1,2}(/[ab*]{1,2})?\n){1,5}", folder in "[ab]{1,2}", name in "[ab]{1,2}") {
            let ignore = Ignore::parse(&text).unwrap();
            let is_skipped = ignore.excludes(&folder) && !ignore.may_restore_in(&folder);
            let inside = [folder, name].join("/");
            prop_assert!(!is_skipped || ignore.excludes(&inside));
        }
    }
}
