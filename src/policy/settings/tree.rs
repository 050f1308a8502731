//! TOML and JSON as one kind of tree, in which every value knows its file and line.

use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use cofferdam_base::error::{Error, ErrorKind, Result};
use jsonc_parser::ast;
use jsonc_parser::common::Ranged;
use toml::de::DeValue;

use super::Origin;

#[derive(Clone, Debug)]
pub struct Node {
    file: Arc<Path>,
    line: usize,
    /// The dotted key that leads here.
    pub key: String,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Flag(bool),
    Number(String),
    Text(String),
    List(Vec<Node>),
    Table(Vec<(String, Node)>),
}

/// Comments and trailing commas, as editors allow them in settings. Nothing else beyond JSON.
pub const JSON_SYNTAX: jsonc_parser::ParseOptions = jsonc_parser::ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// Makes the nodes of one file, and turns byte offsets into line numbers.
struct NodeBuilder {
    file: Arc<Path>,
    line_starts: Vec<usize>,
}

impl NodeBuilder {
    fn new(file: &Path, text: &str) -> Self {
        Self { file: file.into(), line_starts: text.match_indices('\n').map(|(at, _)| at + 1).collect() }
    }

    fn node(&self, offset: usize, key: &str, value: Value) -> Node {
        let line = self.line_starts.partition_point(|&start| start <= offset) + 1;
        // Cut short, so that deep nesting under long keys cannot multiply a file's size.
        Node { file: self.file.clone(), line, key: key.chars().take(200).collect(), value }
    }

    fn syntax_error(&self, offset: usize, format: &str, why: impl Display) -> Error {
        let place = self.node(offset, "", Value::Null).origin();
        Error::new(ErrorKind::Settings, format_args!("{place}: this is not valid {format}: {why}"))
            .with_remedy("fix that line; nothing runs on settings that were only half read")
    }

    fn convert_json(&self, value: &ast::Value<'_>, key: &str) -> Node {
        let converted = match value {
            ast::Value::NullKeyword(_) => Value::Null,
            ast::Value::BooleanLit(flag) => Value::Flag(flag.value),
            ast::Value::NumberLit(number) => Value::Number(number.value.to_owned()),
            ast::Value::StringLit(text) => Value::Text(text.value.to_string()),
            ast::Value::Array(list) => {
                Value::List(list.elements.iter().map(|item| self.convert_json(item, key)).collect())
            }
            ast::Value::Object(table) => {
                let field = |field: &ast::ObjectProp<'_>| {
                    (field.name.as_str().to_owned(), self.convert_json(&field.value, &dotted(key, field.name.as_str())))
                };
                Value::Table(table.properties.iter().map(field).collect())
            }
        };
        self.node(value.start(), key, converted)
    }

    fn convert_toml(&self, value: &toml::Spanned<DeValue<'_>>, key: &str) -> Node {
        let converted = match value.get_ref() {
            DeValue::Boolean(flag) => Value::Flag(*flag),
            DeValue::Integer(number) => Value::Number(
                i64::from_str_radix(number.as_str(), number.radix())
                    .map_or_else(|_| number.to_string(), |n| n.to_string()),
            ),
            DeValue::Float(number) => Value::Number(number.as_str().to_owned()),
            DeValue::String(text) => Value::Text(text.to_string()),
            DeValue::Datetime(time) => Value::Text(time.to_string()),
            DeValue::Array(list) => Value::List(list.iter().map(|item| self.convert_toml(item, key)).collect()),
            DeValue::Table(table) => {
                let mut fields: Vec<_> = table.iter().collect();
                fields.sort_by_key(|(name, _)| name.span().start);
                let field = |name: &str, value| (name.to_owned(), self.convert_toml(value, &dotted(key, name)));
                Value::Table(fields.into_iter().map(|(name, value)| field(name.get_ref(), value)).collect())
            }
        };
        self.node(value.span().start, key, converted)
    }
}

fn dotted(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.to_owned() } else { format!("{parent}.{name}") }
}

impl Node {
    pub fn parse_json(file: &Path, text: &str) -> Result<Self> {
        let builder = NodeBuilder::new(file, text);
        let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &JSON_SYNTAX);
        let parsed = parsed.map_err(|error| builder.syntax_error(error.range().start, "JSON", error.kind()))?;
        let root = match &parsed.value {
            Some(value) => builder.convert_json(value, ""),
            None => builder.node(0, "", Value::Table(Vec::new())),
        };
        // Fails unless the root is a table.
        root.fields()?;
        Ok(root)
    }

    pub fn parse_toml(file: &Path, text: &str) -> Result<Self> {
        let builder = NodeBuilder::new(file, text);
        let table = toml::de::DeTable::parse(text);
        let table = table.map_err(|error| {
            builder.syntax_error(error.span().map_or(0, |span| span.start), "TOML", error.message())
        })?;
        Ok(builder.convert_toml(&toml::Spanned::new(0..0, DeValue::Table(table.into_inner())), ""))
    }

    pub fn origin(&self) -> Origin {
        Origin::Line(self.file.to_path_buf(), self.line)
    }

    /// Puts this value's file, line and key in front of `error`.
    pub(crate) fn locate(&self, error: Error) -> Error {
        if self.key.is_empty() {
            error.at(self.origin())
        } else {
            error.at(format_args!("{}: {}", self.origin(), self.key))
        }
    }

    pub fn expected(&self, what: &str) -> Error {
        let found = match self.value {
            Value::Null => "null",
            Value::Flag(_) => "true or false",
            Value::Number(_) => "a number",
            Value::Text(_) => "a string",
            Value::List(_) => "a list",
            Value::Table(_) => "a table of keys",
        };
        self.locate(Error::invalid(format_args!("expected {what}, found {found}"), format_args!("write {what} there")))
    }

    /// A table's fields, without those that are null.
    pub fn fields(&self) -> Result<Vec<(&str, &Self)>> {
        let Value::Table(fields) = &self.value else { return Err(self.expected("a table of keys")) };
        Ok(fields
            .iter()
            .filter(|(_, node)| !matches!(node.value, Value::Null))
            .map(|(name, node)| (name.as_str(), node))
            .collect())
    }

    /// Like [`Self::fields`], but refuses a key that is given twice. For tables in which every key matters.
    pub(super) fn unique_fields(&self) -> Result<Vec<(&str, &Self)>> {
        let fields = self.fields()?;
        let mut seen = std::collections::HashSet::new();
        for (name, node) in &fields {
            if !seen.insert(*name) {
                return Err(node.duplicate_key_error());
            }
        }
        Ok(fields)
    }

    fn duplicate_key_error(&self) -> Error {
        self.locate(Error::invalid("this key is given twice", "keep one of them"))
    }

    /// The value at a dotted key.
    pub fn get(&self, key: &str) -> Result<Option<&Self>> {
        let (first, rest) = key.split_once('.').map_or((key, None), |(first, rest)| (first, Some(rest)));
        let mut found = self.fields()?.into_iter().filter(|(name, _)| *name == first).map(|(_, node)| node);
        match (found.next(), found.next(), rest) {
            (_, Some(second), _) => Err(second.duplicate_key_error()),
            (Some(node), None, Some(rest)) => node.get(rest),
            (node, ..) => Ok(node),
        }
    }

    /// The items of the list at a dotted key. A missing key has none.
    pub(super) fn list_at(&self, key: &str) -> Result<&[Self]> {
        match self.get(key)? {
            Some(node) => node.list(),
            None => Ok(&[]),
        }
    }

    pub(crate) fn flag(&self) -> Result<bool> {
        if let Value::Flag(flag) = self.value { Ok(flag) } else { Err(self.expected("true or false")) }
    }

    pub fn text(&self) -> Result<&str> {
        if let Value::Text(text) = &self.value { Ok(text) } else { Err(self.expected("a string")) }
    }

    /// A string, a number or a flag, as text.
    pub(super) fn scalar(&self) -> Result<&str> {
        match &self.value {
            Value::Text(text) | Value::Number(text) => Ok(text),
            Value::Flag(flag) => Ok(if *flag { "true" } else { "false" }),
            _ => Err(self.expected("a string or a number")),
        }
    }

    pub fn parse<T: FromStr<Err = Error>>(&self) -> Result<T> {
        self.scalar()?.parse().map_err(|error| self.locate(error))
    }

    pub fn list(&self) -> Result<&[Self]> {
        if let Value::List(items) = &self.value { Ok(items) } else { Err(self.expected("a list")) }
    }

    /// Whether it asks for nothing: false, or empty.
    pub(super) fn is_blank(&self) -> bool {
        match &self.value {
            Value::Null | Value::Flag(false) => true,
            Value::List(items) => items.is_empty(),
            Value::Table(fields) => fields.is_empty(),
            _ => false,
        }
    }
}

/// The known word that `word` is most likely a typo of.
pub(crate) fn nearest<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    let word = word.chars().take(64).collect::<String>().to_lowercase();
    let scored = known.iter().map(|&name| (strsim::jaro_winkler(&word, &name.to_lowercase()), name));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn errors_name_the_file_the_line_and_the_key() {
        let json =
            Node::parse_json(Path::new("/s"), "{ // note\n\"a\": {\n\"b\": 1, }, \"c\": 1,\n\"c\": 2 }").unwrap();
        assert_eq!(
            json.get("a.b").unwrap().unwrap().text().unwrap_err().to_string(),
            "/s:3: a.b: expected a string, found a number"
        );
        assert!(json.get("c").unwrap_err().to_string().starts_with("/s:4: c: this key is given twice"));
        assert!(Node::parse_toml(Path::new("/s"), "a = 1\nb = ").unwrap_err().to_string().starts_with("/s:2:"));
    }

    #[test]
    fn deep_nesting_is_refused() {
        let nest = "[".repeat(100_000);
        assert!(Node::parse_json(Path::new("/s"), &nest).is_err());
        assert!(Node::parse_toml(Path::new("/s"), &format!("a = {nest}")).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_refusal_has_a_place(text in "[a1é\"'{}\\[\\],:=#/\n ]{0,24}") {
            for parsed in [Node::parse_json(Path::new("/s"), &text), Node::parse_toml(Path::new("/s"), &text)] {
                prop_assert!(parsed.err().is_none_or(|error| error.to_string().starts_with("/s:")));
            }
        }
    }
}
