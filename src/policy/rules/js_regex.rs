//! Regular expressions with JavaScript's meaning, on an engine that limits backtracking.

use std::sync::OnceLock;

use cofferdam_base::error::{Error, Result};

const MAX_LENGTH: usize = 2048;
/// The limit on a pattern with its repeat counts written out, which is how the engine compiles it.
const MAX_SIZE: usize = 10_000;
const MAX_BACKTRACKS: usize = 1_000_000;

const WORD: &str = "0-9A-Za-z_";
const SPACE: &str = r"\t-\r\x20\xa0\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}\x{feff}";
const ANYTHING: &str = r"\x00-\x{10ffff}";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Anchor {
    /// Tied to the start of a command, in which `.` also matches a line break.
    Start,
    Anywhere,
}

/// Why a match has no answer.
#[derive(Debug)]
pub(super) struct Undecided(pub(super) String);

#[derive(Debug)]
pub(super) struct Regex {
    pub(super) source: String,
    /// Every match starts with this, so most rules are never compiled.
    pub(super) literal_prefix: String,
    /// Whether it uses `$`.
    pub(super) has_end_anchor: bool,
    /// What compiling it would cost.
    pub(super) size: usize,
    anchor: Anchor,
    translated: String,
    compiled: OnceLock<Result<fancy_regex::Regex, String>>,
}

impl Regex {
    pub(super) fn new(source: &str, anchor: Anchor) -> Result<Self> {
        if source.chars().count() > MAX_LENGTH {
            return Err(Error::invalid("it is over the limit of 2,048 characters", "split it into several rules"));
        }
        let pieces = Lexer { rest: source, groups: Vec::new(), open: Vec::new() }.pieces().map_err(invalid)?;
        let size = expanded_size(&pieces);
        if size > MAX_SIZE {
            let message = "with its counts written out, it is over the limit of 10,000 characters";
            return Err(Error::invalid(message, "write + or * in place of large counts"));
        }
        let body: String = pieces.iter().map(|piece| piece.translated(anchor)).collect();
        let regex = Self {
            source: source.to_owned(),
            literal_prefix: literal_prefix(&pieces),
            has_end_anchor: pieces.contains(&Piece::Assertion("$".into())),
            size,
            anchor,
            translated: if anchor == Anchor::Start { format!("^(?:{body})") } else { body },
            compiled: OnceLock::new(),
        };
        fancy_regex::Expr::parse_tree(&regex.translated).map_err(|error| invalid(&error.to_string()))?;
        Ok(regex)
    }

    /// Compiles what may parse and yet not compile, so that it fails when it is loaded.
    pub(super) fn check(&self) -> Result<()> {
        if self.source.contains("(?<") || self.size > MAX_SIZE / 10 {
            self.compiled().map_err(|undecided| invalid(&undecided.0))?;
        }
        Ok(())
    }

    fn compiled(&self) -> Result<&fancy_regex::Regex, Undecided> {
        let build = || fancy_regex::RegexBuilder::new(&self.translated).backtrack_limit(MAX_BACKTRACKS).build();
        let compiled = self.compiled.get_or_init(|| build().map_err(|error| error.to_string()));
        compiled.as_ref().map_err(|why| Undecided(why.clone()))
    }

    pub(super) fn is_match(&self, text: &str) -> Result<bool, Undecided> {
        let may_match = match self.anchor {
            Anchor::Start => text.starts_with(&self.literal_prefix),
            Anchor::Anywhere => text.contains(&self.literal_prefix),
        };
        let gave_up = |_| Undecided("a pattern went over the limit of 1,000,000 backtracking steps".to_owned());
        Ok(may_match && self.compiled()?.is_match(text).map_err(gave_up)?)
    }
}

#[derive(Debug, PartialEq)]
enum Piece {
    Literal(char),
    Dot,
    /// A class, in the engine's syntax.
    Class(String),
    /// A back-reference or the end of a group.
    Atom(String),
    /// What cannot be repeated.
    Assertion(String),
    Repeat(String),
    /// A `|` outside every group.
    Alternative,
}

impl Piece {
    fn translated(&self, anchor: Anchor) -> String {
        match self {
            Self::Literal(c) if c.is_ascii_alphanumeric() => c.to_string(),
            Self::Literal(c) => format!(r"\x{{{:x}}}", u32::from(*c)),
            Self::Dot if anchor == Anchor::Start => format!("[{ANYTHING}]"),
            Self::Dot => r"[^\n\r\x{2028}\x{2029}]".to_owned(),
            Self::Class(text) | Self::Atom(text) | Self::Assertion(text) | Self::Repeat(text) => text.clone(),
            Self::Alternative => "|".to_owned(),
        }
    }
}

fn invalid(why: &str) -> Error {
    Error::invalid(format_args!("this regular expression cannot be used: {why}"), "write it as for JavaScript")
}

/// The number of pieces once every repeat count is written out.
fn expanded_size(pieces: &[Piece]) -> usize {
    // The total so far of each enclosing group.
    let mut outer = Vec::new();
    let mut total = 0_usize;
    // The size of the last atom or group, which a repeat multiplies.
    let mut last = 0_usize;
    for piece in pieces {
        match piece {
            Piece::Assertion(text) if text.starts_with('(') && !text.ends_with(')') => {
                outer.push(std::mem::take(&mut total))
            }
            Piece::Assertion(text) | Piece::Atom(text) if text == ")" => {
                last = total;
                total = total.saturating_add(outer.pop().unwrap_or(0));
            }
            Piece::Repeat(count) => {
                let counts = count.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty());
                let most = counts.map(|digits| digits.parse().unwrap_or(usize::MAX)).max().unwrap_or(1);
                total = total.saturating_add(last.saturating_mul(most.saturating_sub(1)));
            }
            _ => {
                last = 1;
                total = total.saturating_add(1);
            }
        }
    }
    total
}

fn literal_prefix(pieces: &[Piece]) -> String {
    let mut prefix = String::new();
    if pieces.contains(&Piece::Alternative) {
        return prefix;
    }
    for piece in pieces.iter().skip_while(|piece| matches!(piece, Piece::Assertion(text) if text == "^")) {
        match piece {
            Piece::Literal(c) => prefix.push(*c),
            Piece::Repeat(_) => {
                // A repeated character may be absent from a match.
                prefix.pop();
                break;
            }
            _ => break,
        }
    }
    prefix
}

type LexResult<T> = Result<T, &'static str>;

struct Lexer<'a> {
    rest: &'a str,
    /// The name of each capturing group so far.
    groups: Vec<&'a str>,
    /// How each open group began.
    open: Vec<&'static str>,
}

impl Lexer<'_> {
    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    fn eat(&mut self, text: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(text) else { return false };
        self.rest = rest;
        true
    }

    fn pieces(mut self) -> LexResult<Vec<Piece>> {
        let mut pieces = Vec::new();
        while let Some(c) = self.next() {
            let piece = match c {
                '.' => Piece::Dot,
                '|' if self.open.is_empty() => Piece::Alternative,
                '^' | '$' | '|' => Piece::Assertion(c.into()),
                '(' => self.group()?,
                ')' if self.open.pop().ok_or("a ) has no (")?.starts_with("(?<") => Piece::Assertion(c.into()),
                ')' => Piece::Atom(c.into()),
                '[' => self.class()?,
                '\\' => self.escape()?,
                '*' | '+' | '?' => self.repeat(c.into()),
                '{' => self.count()?.map_or(Piece::Literal(c), |count| self.repeat(count)),
                _ => Piece::Literal(c),
            };
            let follows_atom =
                matches!(pieces.last(), Some(Piece::Literal(_) | Piece::Dot | Piece::Class(_) | Piece::Atom(_)));
            if matches!(piece, Piece::Repeat(_)) && !follows_atom {
                return Err("there is nothing to repeat");
            }
            pieces.push(piece);
        }
        if self.open.is_empty() { Ok(pieces) } else { Err("a ( is not closed") }
    }

    fn repeat(&mut self, count: String) -> Piece {
        Piece::Repeat(if self.eat("?") { count + "?" } else { count })
    }

    /// Reads a repeat count after a `{`. Returns `None` if the brace stands for itself.
    fn count(&mut self) -> LexResult<Option<String>> {
        let Some((inner, rest)) = self.rest.split_once('}') else { return Ok(None) };
        let (least, most) = inner.split_once(',').unwrap_or((inner, inner));
        if least.is_empty() || !least.chars().chain(most.chars()).all(|c| c.is_ascii_digit()) {
            return Ok(None);
        }
        let number = |text: &str| text.parse::<u32>().map_err(|_| "a count is too large");
        let least = number(least)?;
        let most = if most.is_empty() { u32::MAX } else { number(most)? };
        if least > most {
            return Err("a count's numbers are out of order");
        }
        self.rest = rest;
        Ok(Some(format!("{{{inner}}}")))
    }

    fn group(&mut self) -> LexResult<Piece> {
        let opening = ["(?:", "(?=", "(?!", "(?<=", "(?<!"].into_iter().find(|opening| self.eat(&opening[1..]));
        if opening.is_none() {
            let (name, rest) = if self.eat("?<") {
                self.rest.split_once('>').ok_or("a group's name has no end")?
            } else {
                ("", self.rest)
            };
            if rest.starts_with('?') {
                return Err("flags such as (?i) are not supported");
            }
            self.rest = rest;
            self.groups.push(name);
        }
        self.open.push(opening.unwrap_or("("));
        Ok(Piece::Assertion(opening.unwrap_or("(").to_owned()))
    }

    fn escape(&mut self) -> LexResult<Piece> {
        let after = format!("(?<=[{WORD}])");
        let before = format!("(?=[{WORD}])");
        let not_after = format!("(?<![{WORD}])");
        let not_before = format!("(?![{WORD}])");
        let group = if self.eat("b") {
            return Ok(Piece::Assertion(format!("(?:{after}{not_before}|{not_after}{before})")));
        } else if self.eat("B") {
            return Ok(Piece::Assertion(format!("(?:{after}{before}|{not_after}{not_before})")));
        } else if self.eat("k<") {
            let (name, rest) = self.rest.split_once('>').ok_or("a group's name has no end")?;
            self.rest = rest;
            self.groups.iter().position(|group| *group == name).map(|index| index + 1)
        } else if self.rest.starts_with(|c| matches!(c, '1'..='9')) {
            let (digits, rest) =
                self.rest.split_at(self.rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(self.rest.len()));
            self.rest = rest;
            digits.parse().ok().filter(|group| *group <= self.groups.len())
        } else {
            return self.character_escape();
        };
        let group = group.ok_or("a back-reference names no earlier group")?;
        // In JavaScript, a back-reference to a group that took no part matches the empty string instead of failing.
        Ok(Piece::Atom(format!(r"(?:(?({group})\k<{group}>|))")))
    }

    /// The escapes that mean the same within a class.
    fn character_escape(&mut self) -> LexResult<Piece> {
        let c = self.next().ok_or("it ends in a backslash")?;
        let class = |members| Ok(Piece::Class(format!("[{}{members}]", if c.is_uppercase() { "^" } else { "" })));
        Ok(Piece::Literal(match c {
            'd' | 'D' => return class("0-9"),
            'w' | 'W' => return class(WORD),
            's' | 'S' => return class(SPACE),
            'b' => '\x08',
            't' => '\t',
            'n' => '\n',
            'v' => '\x0b',
            'f' => '\x0c',
            'r' => '\r',
            '0' if !self.rest.starts_with(|c: char| c.is_ascii_digit()) => '\0',
            '0'..='9' => return Err("octal escapes are not supported"),
            'c' => char::from(self.next().filter(char::is_ascii_alphabetic).ok_or(r"\c needs a letter")? as u8 % 32),
            'x' => self.hex(2)?.unwrap_or(c),
            'u' => self.hex(4)?.unwrap_or(c),
            _ => c,
        }))
    }

    fn hex(&mut self, length: usize) -> LexResult<Option<char>> {
        let digits = self.rest.get(..length).filter(|digits| digits.chars().all(|c| c.is_ascii_hexdigit()));
        let Some(code) = digits.and_then(|digits| u32::from_str_radix(digits, 16).ok()) else { return Ok(None) };
        self.rest = &self.rest[length..];
        char::from_u32(code).map(Some).ok_or("halves of surrogate pairs are not supported")
    }

    fn class(&mut self) -> LexResult<Piece> {
        let mut is_negated = self.eat("^");
        let mut members = String::new();
        while !self.eat("]") {
            let mut parts = vec![self.member()?];
            if !self.rest.starts_with("-]") && self.eat("-") {
                let last = self.member()?;
                let dash = match (&parts[0], &last) {
                    (Piece::Literal(from), Piece::Literal(to)) if from > to => return Err("a range is out of order"),
                    (Piece::Literal(_), Piece::Literal(_)) => Piece::Class("-".into()),
                    _ => Piece::Literal('-'),
                };
                parts.extend([dash, last]);
            }
            members.extend(parts.iter().map(|part| part.translated(Anchor::Anywhere)));
        }
        // The engine has no empty class. In JavaScript, `[]` matches no character and `[^]` matches any.
        if members.is_empty() {
            is_negated = !is_negated;
            members.push_str(ANYTHING);
        }
        Ok(Piece::Class(format!("[{}{members}]", if is_negated { "^" } else { "" })))
    }

    fn member(&mut self) -> LexResult<Piece> {
        match self.next().ok_or("a [ is not closed")? {
            '\\' => self.character_escape(),
            c => Ok(Piece::Literal(c)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const TEXTS: [&str; 20] = [
        "", "a", "b", "ab", "aa", "ba", "a b", "a\n", "\r", "é", "aé", "٣", "1", "&", "[", "-", "a{,2}", "\0",
        "\u{85}", "\u{feff}",
    ];
    const PARTS: &str = r"a b é . ^ $ | ( ) (?: (?= (?! [ [^ ] - * + ? {2} {1,} { \b \B \d \w \W \s \S \x00 \z && (a)";

    fn assert_agrees(source: &str, ours: &Regex) {
        let oracle = regress::Regex::new(source).unwrap_or_else(|error| panic!("{source}: {error}"));
        for text in TEXTS {
            assert_eq!(ours.is_match(text).unwrap(), oracle.find(text).is_some(), "{source} on {text:?}");
        }
    }

    #[test]
    fn where_the_engines_differ_javascript_holds() {
        let sources = r"\d ^\w+$ [^] [] [[] [a&&b] a{,2} a\b \s a$ . \A [\d-a] [a-] (a)\1 ^(a)?\1b (?<n>a)\k<n> (?<!a)b
            (?<=a+)b \u00e9 \cJ \0 [^\W] [[:alpha:]] ab?|1 ab*";
        for source in sources.split_whitespace() {
            assert_agrees(
                source,
                &Regex::new(source, Anchor::Anywhere).unwrap_or_else(|why| panic!("{source}: {why}")),
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn what_loads_means_what_it_does_in_javascript(
            parts in prop::collection::vec(prop::sample::select(PARTS.split(' ').collect::<Vec<_>>()), 0..7)
        ) {
            if let Ok(ours) = Regex::new(&parts.concat(), Anchor::Anywhere) {
                assert_agrees(&parts.concat(), &ours);
            }
        }
    }
}
