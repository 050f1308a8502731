//! The value of a header that carries a credential, in any scheme.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{self, HeaderName, HeaderValue};

use super::scrub::{Replacement, fitted};

/// What may stand on either side of a credential.
const DELIMITERS: [char; 6] = [' ', '=', '"', ',', ':', ';'];
/// A longer word beside a placeholder is no scheme or parameter's name, and could be somebody else's credential.
const MAX_OTHER_WORD: usize = 24;

pub(super) struct Login {
    /// For Basic, decoded.
    text: String,
    basic: Option<Basic>,
}

/// The parts of a Basic header, as the command gave them.
struct Basic {
    scheme: String,
    encoded: String,
}

impl Login {
    pub(super) fn read(name: &HeaderName, value: &HeaderValue) -> Option<Self> {
        let given = value.to_str().ok()?;
        match given.split_once(' ') {
            Some((scheme, encoded)) if name == header::AUTHORIZATION && scheme.eq_ignore_ascii_case("basic") => {
                let text = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
                Some(Self { text, basic: Some(Basic { scheme: scheme.to_owned(), encoded: encoded.to_owned() }) })
            }
            _ => Some(Self { text: given.to_owned(), basic: None }),
        }
    }

    /// Whether `placeholder` is a whole part of it.
    pub(super) fn holds(&self, placeholder: &str) -> bool {
        let delimiters: &[char] = if self.basic.is_some() { &[':'] } else { &DELIMITERS };
        self.text.split_once(placeholder).is_some_and(|(before, after)| {
            (before.is_empty() || before.ends_with(delimiters)) && (after.is_empty() || after.starts_with(delimiters))
        })
    }

    /// Whether the rest could not be another credential. Basic takes any user's name.
    pub(super) fn holds_nothing_but<'a>(&self, placeholders: impl Iterator<Item = &'a str>) -> bool {
        let mut rest = self.text.clone();
        for placeholder in placeholders {
            rest = rest.replace(placeholder, "");
        }
        let words: Vec<_> = rest.split(DELIMITERS).filter(|word| !word.is_empty()).collect();
        match words[..] {
            _ if self.basic.is_some() => true,
            [scheme, _, ..] if scheme.eq_ignore_ascii_case("bearer") => false,
            _ => words.iter().all(|word| word.len() <= MAX_OTHER_WORD),
        }
    }

    /// `value` is ASCII.
    pub(super) fn put_in(&mut self, placeholder: &str, value: &[u8]) {
        self.text = self.text.replacen(placeholder, &String::from_utf8_lossy(value), 1);
    }

    /// The header's value. For Basic, also its encoded part, and what a command is to see in place of that.
    pub(super) fn write(self) -> Option<(HeaderValue, Option<Replacement>)> {
        let (text, basic_form) = match self.basic {
            Some(Basic { scheme, encoded: given }) => {
                let encoded = BASE64_STANDARD.encode(self.text);
                let replacement = fitted(given.as_bytes(), encoded.len());
                (format!("{scheme} {encoded}"), Some((encoded.into_bytes(), replacement)))
            }
            None => (self.text, None),
        };
        let mut value = HeaderValue::from_str(&text).ok()?;
        value.set_sensitive(true);
        Some((value, basic_form))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn is_ours(header: &str) -> bool {
        let login = Login::read(&header::AUTHORIZATION, &header.parse().unwrap());
        login.is_some_and(|it| it.holds("XXXXXXXX") && it.holds_nothing_but(["XXXXXXXX"].into_iter()))
    }

    #[test]
    fn any_scheme_takes_a_placeholder() {
        for form in ["@", "Bot @", "Token token=\"@\"", "key=@", "ApiKey ada:@", "Zoho-oauthtoken @", "X a=b, token=@"]
        {
            assert!(is_ours(&form.replace('@', "XXXXXXXX")), "{form}");
        }
        for form in ["Bearer x@", "Bearer theirs @", "Bot @/more", "X a=0123456789012345678901234567, token=@"] {
            assert!(!is_ours(&form.replace('@', "XXXXXXXX")), "{form}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_long_word_travels_beside_a_placeholder(before in "[a=\" ,:]{0,6}", theirs in "[a-z0-9]{25,40}", after in "[a=\" ,:]{0,6}") {
            let header = format!("S {before}{theirs}{after} XXXXXXXX");
            prop_assert!(!is_ours(&header));
        }
    }
}
