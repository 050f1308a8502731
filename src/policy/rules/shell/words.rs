//! Reads one word: takes its quoting off and finds the substitutions in it. Expansions stay as written.

use super::lexer::{End, Lexer, Source, missing};
use super::{Budget, Result, Unreadable};

/// The least that is charged to the budget when `((` has to be read again as a subshell, since nested retries multiply.
const SECOND_READING_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum WordRole {
    /// Where an assignment may stand.
    Prefix,
    Argument,
    ArrayElement,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Quoting {
    None,
    Double,
    /// As in double quotes, except that `"` means nothing.
    Document,
}

#[derive(Default)]
pub(super) struct Word {
    /// An unquoted `{`, `,` or `}` has a NUL before it, which a line cannot hold otherwise.
    bytes: Vec<u8>,
    pub(super) quoted: bool,
    pub(super) assigns: bool,
}

impl Word {
    pub(super) fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).replace('\0', "")
    }

    /// Expands `{a,b}`. Sequences such as `{1..9}` stay as written.
    pub(super) fn expand_braces(self, budget: &mut Budget) -> Result<Vec<String>> {
        let keeps_empty = self.quoted;
        let mut words = Vec::new();
        let mut pending = vec![self];
        while let Some(word) = pending.pop() {
            let Some(marks) = word.first_alternatives() else {
                let text = word.text();
                if keeps_empty || !text.is_empty() {
                    words.push(text);
                }
                continue;
            };
            let before = &word.bytes[..marks[0]];
            let after = &word.bytes[marks[marks.len() - 1] + 2..];
            for pair in marks.windows(2).rev() {
                let bytes = [before, &word.bytes[pair[0] + 2..pair[1]], after].concat();
                budget.spend_tokens(1)?;
                budget.spend_bytes(bytes.len())?;
                pending.push(Word { bytes, ..Word::default() });
            }
        }
        Ok(words)
    }

    /// Where the braces and commas of the leftmost `{a,b}` are.
    fn first_alternatives(&self) -> Option<Vec<usize>> {
        let mut open: Vec<Vec<usize>> = Vec::new();
        let mut first: Option<Vec<usize>> = None;
        for (at, pair) in self.bytes.windows(2).enumerate() {
            match (pair, open.last_mut()) {
                (b"\0{", _) => open.push(vec![at]),
                (b"\0,", Some(marks)) => marks.push(at),
                (b"\0}", Some(marks)) => {
                    marks.push(at);
                    let is_earlier = first.as_ref().is_none_or(|first| marks[0] < first[0]);
                    let has_comma = marks.len() > 2;
                    let closed = open.pop();
                    if has_comma && is_earlier {
                        first = closed;
                    }
                }
                _ => {}
            }
        }
        first
    }
}

impl Lexer<'_> {
    fn next(&mut self) -> Option<u8> {
        let byte = *self.rest().first()?;
        self.at += 1;
        Some(byte)
    }

    pub(super) fn word(&mut self, role: WordRole) -> Result<Word> {
        let start = self.at;
        let mut word = Word::default();
        // Whether all that was read so far could be the left side of an assignment.
        let mut is_name = true;
        loop {
            if self.eat("\\\n") {
                continue;
            }
            let from = self.at;
            let was_name = is_name;
            is_name = false;
            let has_name = was_name && !word.bytes.is_empty();
            let has_subscript =
                if has_name { role == WordRole::Prefix } else { was_name && role == WordRole::ArrayElement };
            match self.rest() {
                [b'<' | b'>', b'(', ..] => {
                    self.at += 2;
                    self.substitution()?;
                }
                [b'?' | b'*' | b'+' | b'@' | b'!', b'(', ..] => {
                    self.at += 2;
                    self.balanced("(", ")", Quoting::None)?;
                }
                [] | [b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' | b'(' | b')' | b'<' | b'>', ..] => break,
                [b'[', ..] if has_subscript => {
                    self.at += 1;
                    self.balanced("[", "]", Quoting::Double)?;
                    is_name = has_name;
                }
                [b'=', ..] | [b'+', b'=', ..] if has_name => {
                    word.assigns = self.eat("=") || self.eat("+=");
                    if role != WordRole::ArrayElement && self.eat("(") {
                        self.array()?;
                    }
                }
                [byte @ (b'{' | b',' | b'}'), ..] => {
                    self.at += 1;
                    word.bytes.extend([0, *byte]);
                    continue;
                }
                [byte, ..] => {
                    is_name =
                        was_name && (byte.is_ascii_alphabetic() || *byte == b'_' || has_name && byte.is_ascii_digit());
                    self.piece(&mut word, Quoting::None)?;
                    continue;
                }
            }
            word.bytes.extend(&self.text.as_bytes()[from..self.at]);
        }
        if self.at == start { Err(Unreadable::Syntax("a word is missing".into())) } else { Ok(word) }
    }

    fn array(&mut self) -> Result<()> {
        loop {
            self.skip_blanks();
            if self.eat(")") {
                return Ok(());
            } else if !self.eat("\n") {
                self.word(WordRole::ArrayElement)?;
            }
        }
    }

    /// Reads one character, escape, quotation or expansion.
    pub(super) fn piece(&mut self, word: &mut Word, quoting: Quoting) -> Result<()> {
        let from = self.at;
        let Some(byte) = self.next() else { return Ok(()) };
        let is_bare = quoting == Quoting::None;
        match byte {
            b'\\' => match self.next() {
                Some(b'\n') => {}
                Some(byte) if is_bare || b"$`\"\\".contains(&byte) => {
                    word.quoted = true;
                    word.bytes.push(byte);
                }
                Some(byte) => word.bytes.extend([b'\\', byte]),
                None => word.bytes.push(b'\\'),
            },
            b'\'' if is_bare => {
                word.quoted = true;
                word.bytes.extend(self.single_quoted()?.bytes());
            }
            b'"' if is_bare => {
                word.quoted = true;
                while !self.eat("\"") {
                    self.expect_more("\"")?;
                    self.piece(word, Quoting::Double)?;
                }
            }
            b'`' => {
                let escapable = if quoting == Quoting::Double { "$`\\\"" } else { "$`\\" };
                let script = unescape(self.until_unescaped("`")?, escapable);
                self.lexed.sources.push((Source::Script(script), self.depth + 1));
                word.bytes.extend(&self.text.as_bytes()[from..self.at]);
            }
            b'$' => {
                while self.eat("\\\n") {}
                if is_bare && self.eat("'") {
                    word.quoted = true;
                    word.bytes.extend(decode_ansi_c(self.until_unescaped("'")?.as_bytes()));
                } else if !(is_bare && self.rest().starts_with(b"\"")) {
                    self.expansion(quoting)?;
                    word.bytes.extend(&self.text.as_bytes()[from..self.at]);
                }
            }
            _ => word.bytes.push(byte),
        }
        Ok(())
    }

    fn expect_more(&self, closer: &str) -> Result<()> {
        if self.rest().is_empty() { Err(missing(closer)) } else { Ok(()) }
    }

    fn single_quoted(&mut self) -> Result<&str> {
        let (text, _) = self.text[self.at..].split_once('\'').ok_or_else(|| missing("'"))?;
        self.at += text.len() + 1;
        Ok(text)
    }

    fn until_unescaped(&mut self, closer: &str) -> Result<&str> {
        let start = self.at;
        while !self.eat(closer) {
            self.eat("\\");
            self.next().ok_or_else(|| missing(closer))?;
        }
        Ok(&self.text[start..self.at - 1])
    }

    /// Reads what follows a `$`.
    fn expansion(&mut self, quoting: Quoting) -> Result<()> {
        if self.eat("(") {
            if !self.arithmetic()? {
                self.substitution()?;
            }
        } else if self.eat("{") {
            if matches!(self.rest(), [b' ' | b'\t' | b'\n' | b'|', ..]) {
                return Err(Unreadable::Syntax("`${ command; }` is not supported".into()));
            }
            self.balanced("${", "}", quoting)?;
        } else if self.eat("[") {
            self.balanced("[", "]", Quoting::Double)?;
        } else {
            self.eat("$");
        }
        Ok(())
    }

    fn substitution(&mut self) -> Result<()> {
        self.descend()?;
        self.script(End::Parenthesis)?;
        self.depth -= 1;
        Ok(())
    }

    /// After a `(`, reads `(...))` if that is what follows. Otherwise it is a subshell, and nothing is read.
    pub(super) fn arithmetic(&mut self) -> Result<bool> {
        let start = self.at;
        let script_count = self.lexed.scripts.len();
        let source_count = self.lexed.sources.len();
        if !self.eat("(") {
            return Ok(false);
        }
        self.balanced("(", ")", Quoting::Double)?;
        if self.eat(")") {
            return Ok(true);
        }
        self.budget.spend_bytes((self.at - start).max(SECOND_READING_BYTES))?;
        self.at = start;
        self.lexed.scripts.truncate(script_count);
        self.lexed.sources.truncate(source_count);
        Ok(false)
    }

    fn balanced(&mut self, opener: &str, closer: &str, quoting: Quoting) -> Result<()> {
        self.descend()?;
        while !self.eat(closer) {
            self.expect_more(closer)?;
            if self.eat(opener) {
                self.balanced(opener, closer, quoting)?;
            } else if quoting == Quoting::None && (self.eat("<(") || self.eat(">(")) {
                self.substitution()?;
            } else if quoting != Quoting::None && self.eat("'") {
                // Here single quotes hide the closer, but what they hold is still expanded.
                let text = self.single_quoted()?.to_owned();
                self.lexed.sources.push((Source::Expanded(text), self.depth));
            } else {
                self.piece(&mut Word::default(), Quoting::None)?;
            }
        }
        self.depth -= 1;
        Ok(())
    }
}

/// Takes out each backslash that stands before one of `escapable`.
pub(super) fn unescape(text: &str, escapable: &str) -> String {
    let mut plain = String::new();
    let mut chars = text.chars().peekable();
    while let Some(char) = chars.next() {
        plain.push(chars.next_if(|next| char == '\\' && escapable.contains(*next)).unwrap_or(char));
    }
    plain
}

/// The value of `$'...'`, which ends at its first NUL.
fn decode_ansi_c(mut rest: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let [byte, after @ ..] = rest {
        rest = after;
        let (b'\\', [kind, after @ ..]) = (byte, rest) else {
            bytes.push(*byte);
            continue;
        };
        let (digits, radix, max_digits) = match kind {
            b'0'..=b'7' => (rest, 8, 3),
            b'x' => (after, 16, 2),
            b'u' => (after, 16, 4),
            b'U' => (after, 16, 8),
            _ => (after, 16, 0),
        };
        let mut count = 0;
        let mut value = 0;
        for digit in digits.iter().take(max_digits).map_while(|digit| char::from(*digit).to_digit(radix)) {
            count += 1;
            value = value * radix + digit;
        }
        rest = &digits[count..];
        match (kind, rest) {
            (b'u' | b'U', _) if count > 0 => bytes.extend(char::from_u32(value).unwrap_or('?').to_string().bytes()),
            _ if count > 0 => bytes.push(value as u8),
            (b'c', [control, after @ ..]) => {
                bytes.push(control & 0x1f);
                rest = after;
            }
            _ => match b"abeEfnrtv\\'\"?".iter().position(|known| known == kind) {
                Some(index) => bytes.push(b"\x07\x08\x1b\x1b\x0c\n\r\t\x0b\\'\"?"[index]),
                None => bytes.extend([b'\\', *kind]),
            },
        }
    }
    bytes.into_iter().take_while(|byte| *byte != 0).collect()
}
