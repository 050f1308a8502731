//! Reads redirections and the bodies of here-documents.

use brush_parser::{SourceSpan, Token};

use super::{End, ItemKind, Lexer, Position, Redirection, Script, Source};
use crate::rules::shell::Result;
use crate::rules::shell::words::{Word, WordRole, unescape};

const REDIRECTIONS: &[&str] = &["<<<", "<<-", "&>>", "<<", ">>", "<&", ">&", "<>", ">|", "&>", "<", ">"];

pub(super) struct HereDocument {
    item: usize,
    delimiter: Word,
    strips_tabs: bool,
}

impl Lexer<'_> {
    pub(super) fn redirection(&mut self, script: &mut Script) -> Result<bool> {
        let start = self.at;
        let rest = self.rest();
        let descriptor_length = if let [b'{', name @ ..] = rest {
            let length = name.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count();
            if length > 0 && name.get(length) == Some(&b'}') { length + 2 } else { 0 }
        } else {
            rest.iter().take_while(|byte| byte.is_ascii_digit()).count()
        };
        let rest = &rest[descriptor_length..];
        let Some(&operator) = REDIRECTIONS.iter().find(|operator| rest.starts_with(operator.as_bytes())) else {
            return Ok(false);
        };
        if matches!(rest, [b'<' | b'>', b'(', ..]) || descriptor_length > 0 && operator.starts_with('&') {
            return Ok(false);
        }
        self.at += descriptor_length + operator.len();
        self.skip_blanks();
        let word = self.word(WordRole::Argument)?;
        let target = word.text();
        let redirection = match operator {
            "<<" | "<<-" => {
                let item = self.lexed.items.len();
                script.documents.push(HereDocument { item, delimiter: word, strips_tabs: operator == "<<-" });
                Redirection::Input("".into())
            }
            "<<<" => Redirection::Input(target.into()),
            "<&" | ">&" if target.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-') => Redirection::Descriptor,
            "<" | "<&" => Redirection::File { operator: "<", target },
            ">>" | "&>>" => Redirection::File { operator: ">>", target },
            _ => Redirection::File { operator: ">", target },
        };
        script.tokens.push(Token::Operator(">".into(), SourceSpan::default()));
        self.push(script, start, ItemKind::Redirection(redirection));
        Ok(true)
    }

    pub(super) fn newline(&mut self, script: &mut Script, end: End) -> Result<()> {
        let position = script.position;
        script.push_operators(&["\n"]);
        if position == Position::Pattern {
            script.position = position;
        }
        for document in script.documents.drain(..) {
            let mut body = self.document_body(&document, end);
            if !document.delimiter.quoted {
                let unescaped = unescape(&body, "$`\\");
                self.lexed.sources.push((Source::Expanded(body), self.depth));
                body = unescaped;
            }
            self.lexed.items[document.item].kind = ItemKind::Redirection(Redirection::Input(body.into()));
        }
        Ok(())
    }

    fn document_body(&mut self, document: &HereDocument, end: End) -> String {
        let delimiter = document.delimiter.text();
        let mut body = String::new();
        let mut line = String::new();
        for mut part in self.text[self.at..].split_inclusive('\n') {
            self.at += part.len();
            if document.strips_tabs && line.is_empty() {
                part = part.trim_start_matches('\t');
            }
            // In a substitution, bash also ends the document at `EOF)`.
            if end == End::Parenthesis
                && line.is_empty()
                && let Some(after) = part.strip_prefix(&delimiter)
                && after.contains(')')
            {
                self.at -= after.len();
                break;
            }
            let part = part.strip_suffix('\n').unwrap_or(part);
            line.push_str(part);
            let trailing_backslashes = part.bytes().rev().take_while(|byte| *byte == b'\\').count();
            if !document.delimiter.quoted && trailing_backslashes % 2 == 1 {
                line.pop();
            } else if line == delimiter {
                return body;
            } else {
                body.extend([line.as_str(), "\n"]);
                line.clear();
            }
        }
        body + &line
    }
}
