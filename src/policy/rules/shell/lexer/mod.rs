//! Cuts a script into tokens for the grammar, and bounds their nesting before the grammar sees them.
//!
//! The grammar gets keywords and operators only. A word or a redirection is passed as its index among the items.

mod redirections;

use std::ops::Range;

use brush_parser::{SourceSpan, Token};

use self::redirections::HereDocument;
use super::words::WordRole;
use super::{Budget, MAX_NESTING, Result, Unreadable};

#[rustfmt::skip]
pub(super) const KEYWORDS: &[&str] = &[
    "!", "{", "}", "[[", "case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for", "function", "if",
    "select", "then", "time", "until", "while",
];
const SEPARATORS: &[&str] = &[";;&", ";;", ";&", "&&", "||", "|&", ";", "&", "|"];

#[derive(Clone)]
pub(super) enum Redirection {
    File { operator: &'static str, target: String },
    Descriptor,
    Input(std::rc::Rc<str>),
}

pub(super) enum ItemKind {
    Assignment(String),
    /// One word, or several after brace expansion.
    Words(Vec<String>),
    Redirection(Redirection),
}

pub(super) struct Item {
    pub(super) span: Range<usize>,
    pub(super) kind: ItemKind,
}

/// Nested text that is lexed separately, later.
pub(super) enum Source {
    Script(String),
    /// Only the substitutions in it run, as in a here-document.
    Expanded(String),
}

#[derive(Default)]
pub(super) struct Lexed {
    pub(super) items: Vec<Item>,
    /// The tokens of each substitution and, last, of the script itself, with their depths.
    pub(super) scripts: Vec<(Vec<Token>, usize)>,
    pub(super) sources: Vec<(Source, usize)>,
}

/// What ends the script that is being read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Text,
    Parenthesis,
}

/// Where in a command the next word stands.
#[derive(Clone, Copy, Default, PartialEq)]
enum Position {
    #[default]
    Command,
    Prefix,
    Argument,
    Pattern,
}

#[derive(Default)]
struct Script {
    tokens: Vec<Token>,
    position: Position,
    /// The closing word of each open compound command.
    open: Vec<&'static str>,
    documents: Vec<HereDocument>,
}

impl Script {
    fn push_words(&mut self, words: &[&str]) {
        self.tokens.extend(words.iter().map(|word| Token::Word((*word).into(), SourceSpan::default())));
    }

    fn push_operators(&mut self, operators: &[&str]) {
        self.tokens.extend(operators.iter().map(|text| Token::Operator((*text).into(), SourceSpan::default())));
        self.position = Position::Command;
    }
}

pub(super) struct Lexer<'a> {
    pub(super) text: &'a str,
    pub(super) at: usize,
    pub(super) depth: usize,
    pub(super) budget: &'a mut Budget,
    pub(super) lexed: Lexed,
}

impl<'a> Lexer<'a> {
    pub(super) fn rest(&self) -> &'a [u8] {
        self.text.as_bytes().get(self.at..).unwrap_or_default()
    }

    pub(super) fn eat(&mut self, text: &str) -> bool {
        let found = self.rest().starts_with(text.as_bytes());
        if found {
            self.at += text.len();
        }
        found
    }

    pub(super) fn descend(&mut self) -> Result<()> {
        self.depth += 1;
        if self.depth > MAX_NESTING { Err(Unreadable::TooDeep) } else { Ok(()) }
    }

    /// Skips blanks and a comment, up to the end of the line.
    pub(super) fn skip_blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") || self.eat("\\\n") {}
        if self.rest().starts_with(b"#") {
            self.at += self.rest().iter().take_while(|byte| **byte != b'\n').count();
        }
    }

    fn at_word(&self, word: &str) -> bool {
        let after = self.rest().strip_prefix(word.as_bytes());
        after.is_some_and(|after| after.first().is_none_or(|byte| b" \t\n;&|()<>".contains(byte)))
    }

    fn eat_word(&mut self, word: &str) -> bool {
        self.skip_blanks();
        self.at_word(word) && self.eat(word)
    }

    fn at_keyword(&mut self) -> bool {
        self.skip_blanks();
        self.rest().starts_with(b"(") || KEYWORDS.iter().any(|keyword| self.at_word(keyword))
    }

    pub(super) fn script(&mut self, end: End) -> Result<()> {
        let mut script = Script::default();
        loop {
            self.skip_blanks();
            self.budget.spend_tokens(1)?;
            if self.rest().is_empty() {
                if let Some(closer) = script.open.last() {
                    return Err(missing(closer));
                }
                if end == End::Parenthesis {
                    return Err(missing(")"));
                }
                break;
            } else if self.eat("\n") {
                self.newline(&mut script, end)?;
            } else if script.position == Position::Pattern {
                self.case_pattern(&mut script)?;
            } else if self.eat(")") {
                if script.open.is_empty() && end == End::Parenthesis {
                    if !script.documents.is_empty() {
                        return Err(Unreadable::Syntax("a here-document starts outside its substitution".into()));
                    }
                    break;
                }
                self.close(&mut script, ")")?;
                script.push_operators(&[")"]);
            } else if self.eat("(") {
                self.parenthesis(&mut script)?;
            } else if self.redirection(&mut script)? {
                if script.position == Position::Command {
                    script.position = Position::Prefix;
                }
            } else if let Some(separator) = SEPARATORS.iter().find(|separator| self.eat(separator)) {
                match *separator {
                    ";;&" | ";;" | ";&" if script.open.last() == Some(&"esac") => {
                        script.push_operators(&["\n"]);
                        script.position = Position::Pattern;
                    }
                    "|&" => script.push_operators(&["|"]),
                    other => script.push_operators(&[other]),
                }
            } else {
                self.command_word(&mut script)?;
            }
        }
        self.lexed.scripts.push((script.tokens, self.depth));
        Ok(())
    }

    fn open(&mut self, script: &mut Script, closer: &'static str) -> Result<()> {
        script.open.push(closer);
        self.descend()
    }

    fn close(&mut self, script: &mut Script, closer: &str) -> Result<()> {
        if script.open.pop() != Some(closer) {
            return Err(Unreadable::Syntax(format!("`{closer}` is out of place")));
        }
        self.depth -= 1;
        Ok(())
    }

    fn push(&mut self, script: &mut Script, start: usize, kind: ItemKind) {
        script.push_words(&[&format!("w{}", self.lexed.items.len())]);
        self.lexed.items.push(Item { span: start..self.at, kind });
    }

    fn parenthesis(&mut self, script: &mut Script) -> Result<()> {
        if self.arithmetic()? {
            script.push_words(&["[[", "x", "]]"]);
            return Ok(());
        }
        self.skip_blanks();
        if self.eat(")") {
            script.push_operators(&["(", ")"]);
            return Ok(());
        }
        // The newline keeps the grammar from taking `( (` for arithmetic, which hides commands and backtracks.
        script.push_operators(&["(", "\n"]);
        self.open(script, ")")
    }

    fn command_word(&mut self, script: &mut Script) -> Result<()> {
        let start = self.at;
        if script.position == Position::Command && self.eat_word("!") {
            return Ok(());
        }
        let role = if script.position == Position::Argument { WordRole::Argument } else { WordRole::Prefix };
        let word = self.word(role)?;
        let text = word.text();
        if script.position == Position::Command && !word.quoted && self.keyword(script, &text)? {
            return Ok(());
        }
        if word.assigns && role == WordRole::Prefix {
            script.position = Position::Prefix;
            self.push(script, start, ItemKind::Assignment(text));
        } else {
            script.position = Position::Argument;
            let words = word.expand_braces(self.budget)?;
            self.push(script, start, ItemKind::Words(words));
        }
        Ok(())
    }

    /// Passes `word` on if it is a keyword. Parts that hold no command but substitutions are left out.
    fn keyword(&mut self, script: &mut Script, word: &str) -> Result<bool> {
        match word {
            "{" => self.open(script, "}")?,
            "if" => self.open(script, "fi")?,
            "while" | "until" => self.open(script, "done")?,
            "}" | "fi" | "done" | "esac" => self.close(script, word)?,
            "then" | "elif" | "else" | "do" => {}
            _ => return self.header(script, word),
        }
        script.push_words(&[if word == "esac" { "}" } else { word }]);
        Ok(true)
    }

    /// Reads the header of a compound command, such as `for x in a b`. Returns false if `word` starts none.
    fn header(&mut self, script: &mut Script, word: &str) -> Result<bool> {
        let start = self.at;
        match word {
            "for" | "select" => self.for_header(script)?,
            "case" => self.case_header(script)?,
            "[[" => self.extended_test(script)?,
            "function" => {
                self.skip_blanks();
                self.word(WordRole::Argument)?;
                script.push_words(&["function", "x"]);
            }
            "coproc" if !self.at_keyword() => {
                let name = self.at;
                self.at += self.rest().iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count();
                if !matches!(self.rest(), [b' ' | b'\t', ..]) || !self.at_keyword() || self.at_word("time") {
                    self.at = name;
                }
            }
            "coproc" | "!" => {}
            // Before a simple command, `time` is left in place and is removed later as a wrapper.
            "time" => {
                while self.eat_word("-p") || self.eat_word("--") {}
                if !self.at_keyword() {
                    self.at = start;
                    return Ok(false);
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn for_header(&mut self, script: &mut Script) -> Result<()> {
        self.open(script, "done")?;
        self.skip_blanks();
        if !(self.eat("(") && self.arithmetic()?) {
            self.word(WordRole::Argument)?;
        }
        script.push_words(&["for", "x"]);
        if self.eat_word("in") {
            self.skip_blanks();
            while !matches!(self.rest(), [] | [b';' | b'\n', ..]) {
                self.word(WordRole::Argument)?;
                self.skip_blanks();
            }
        }
        Ok(())
    }

    fn case_header(&mut self, script: &mut Script) -> Result<()> {
        self.open(script, "esac")?;
        self.skip_blanks();
        self.word(WordRole::Argument)?;
        while !self.eat_word("in") {
            if !script.documents.is_empty() || !self.eat("\n") {
                return Err(missing("in"));
            }
        }
        // Passed on as a group of all its branches: the grammar backtracks exponentially in nested cases.
        script.push_words(&["{", "[[", "x", "]]"]);
        script.push_operators(&["\n"]);
        script.position = Position::Pattern;
        Ok(())
    }

    /// Reads up to the `]]` that closes a `[[`.
    fn extended_test(&mut self, script: &mut Script) -> Result<()> {
        while !self.eat_word("]]") {
            match self.rest() {
                [] => return Err(missing("]]")),
                [b'\n', ..] if !script.documents.is_empty() => return Err(missing("]]")),
                [b'<' | b'>', b'(', ..] => {
                    self.word(WordRole::Argument)?;
                }
                [b'(' | b'|', b'#', ..] => self.at += 2,
                [b'(' | b')' | b'|' | b'&' | b'<' | b'>' | b';' | b'\n', ..] => self.at += 1,
                _ => {
                    self.word(WordRole::Argument)?;
                }
            }
        }
        script.push_words(&["[[", "x", "]]"]);
        Ok(())
    }

    fn case_pattern(&mut self, script: &mut Script) -> Result<()> {
        script.position = Position::Command;
        if self.at_word("esac") {
            return Ok(());
        }
        self.eat("(");
        loop {
            self.skip_blanks();
            self.word(WordRole::Argument)?;
            self.skip_blanks();
            if !self.eat("|") {
                break;
            }
        }
        if self.eat(")") { Ok(()) } else { Err(missing(")")) }
    }
}

pub(super) fn missing(closer: &str) -> Unreadable {
    Unreadable::Syntax(format!("`{closer}` is missing"))
}
