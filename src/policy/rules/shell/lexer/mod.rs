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

pub(super) enum Meaning {
    Assignment(String),
    /// Several after brace expansion.
    Words(Vec<String>),
    Redirection(Redirection),
}

pub(super) struct Item {
    pub(super) span: Range<usize>,
    pub(super) meaning: Meaning,
}

/// Text that has to be read in its own right.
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

#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Text,
    Parenthesis,
}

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
    fn words(&mut self, words: &[&str]) {
        self.tokens.extend(words.iter().map(|word| Token::Word((*word).into(), SourceSpan::default())));
    }

    fn operators(&mut self, operators: &[&str]) {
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
        self.at += if found { text.len() } else { 0 };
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
                match script.open.last().or((end == End::Parenthesis).then_some(&")")) {
                    Some(closer) => return Err(missing(closer)),
                    None => break,
                }
            } else if self.eat("\n") {
                self.newline(&mut script, end)?;
            } else if script.position == Position::Pattern {
                self.pattern(&mut script)?;
            } else if self.eat(")") {
                if script.open.is_empty() && end == End::Parenthesis {
                    if !script.documents.is_empty() {
                        return Err(Unreadable::Syntax("a here-document starts outside its substitution".into()));
                    }
                    break;
                }
                self.close(&mut script, ")")?;
                script.operators(&[")"]);
            } else if self.eat("(") {
                self.parenthesis(&mut script)?;
            } else if self.redirection(&mut script)? {
                if script.position == Position::Command {
                    script.position = Position::Prefix;
                }
            } else if let Some(separator) = SEPARATORS.iter().find(|separator| self.eat(separator)) {
                match *separator {
                    ";;&" | ";;" | ";&" if script.open.last() == Some(&"esac") => {
                        script.operators(&["\n"]);
                        script.position = Position::Pattern;
                    }
                    "|&" => script.operators(&["|"]),
                    other => script.operators(&[other]),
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

    fn push(&mut self, script: &mut Script, start: usize, meaning: Meaning) {
        script.words(&[&format!("w{}", self.lexed.items.len())]);
        self.lexed.items.push(Item { span: start..self.at, meaning });
    }

    fn parenthesis(&mut self, script: &mut Script) -> Result<()> {
        if self.arithmetic()? {
            script.words(&["[[", "x", "]]"]);
            return Ok(());
        }
        self.skip_blanks();
        if self.eat(")") {
            script.operators(&["(", ")"]);
            return Ok(());
        }
        // The newline keeps the grammar from taking `( (` for arithmetic, which hides commands and backtracks.
        script.operators(&["(", "\n"]);
        self.open(script, ")")
    }

    fn command_word(&mut self, script: &mut Script) -> Result<()> {
        let start = self.at;
        if script.position == Position::Command && self.eat_word("!") {
            return Ok(());
        }
        let place = if script.position == Position::Argument { WordRole::Argument } else { WordRole::Prefix };
        let word = self.word(place)?;
        let text = word.text();
        if script.position == Position::Command && !word.quoted && self.keyword(script, &text)? {
            return Ok(());
        }
        if word.assigns && place == WordRole::Prefix {
            script.position = Position::Prefix;
            self.push(script, start, Meaning::Assignment(text));
        } else {
            script.position = Position::Argument;
            let words = word.expand_braces(self.budget)?;
            self.push(script, start, Meaning::Words(words));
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
        script.words(&[if word == "esac" { "}" } else { word }]);
        Ok(true)
    }

    fn header(&mut self, script: &mut Script, word: &str) -> Result<bool> {
        let start = self.at;
        match word {
            "for" | "select" => {
                self.open(script, "done")?;
                self.skip_blanks();
                if !(self.eat("(") && self.arithmetic()?) {
                    self.word(WordRole::Argument)?;
                }
                script.words(&["for", "x"]);
                if self.eat_word("in") {
                    self.skip_blanks();
                    while !matches!(self.rest(), [] | [b';' | b'\n', ..]) {
                        self.word(WordRole::Argument)?;
                        self.skip_blanks();
                    }
                }
            }
            "case" => {
                self.open(script, "esac")?;
                self.skip_blanks();
                self.word(WordRole::Argument)?;
                while !self.eat_word("in") {
                    if !script.documents.is_empty() || !self.eat("\n") {
                        return Err(missing("in"));
                    }
                }
                // Passed on as a group of all its branches: the grammar backtracks exponentially in nested cases.
                script.words(&["{", "[[", "x", "]]"]);
                script.operators(&["\n"]);
                script.position = Position::Pattern;
            }
            "[[" => {
                while !self.eat_word("]]") {
                    match self.rest() {
                        [] => return Err(missing("]]")),
                        [b'\n', ..] if !script.documents.is_empty() => return Err(missing("]]")),
                        [b'<' | b'>', b'(', ..] => drop(self.word(WordRole::Argument)?),
                        [b'(' | b'|', b'#', ..] => self.at += 2,
                        [b'(' | b')' | b'|' | b'&' | b'<' | b'>' | b';' | b'\n', ..] => self.at += 1,
                        _ => drop(self.word(WordRole::Argument)?),
                    }
                }
                script.words(&["[[", "x", "]]"]);
            }
            "function" => {
                self.skip_blanks();
                self.word(WordRole::Argument)?;
                script.words(&["function", "x"]);
            }
            "coproc" if !self.at_keyword() => {
                let name = self.at;
                self.at += self.rest().iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count();
                if !matches!(self.rest(), [b' ' | b'\t', ..]) || !self.at_keyword() || self.at_word("time") {
                    self.at = name;
                }
            }
            "coproc" | "!" => {}
            // Before a simple command it is left to be peeled as a wrapper.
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

    fn pattern(&mut self, script: &mut Script) -> Result<()> {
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
