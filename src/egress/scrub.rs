//! Taking secrets out of what a server sends. Each is replaced by text of its own length, so no length changes.

use aho_corasick::{AhoCorasick, MatchKind};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

const ESCAPED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const TOKEN_PUNCTUATION: &[u8] = b"-_.~+/=%:\\";

/// A text to find, and one to put in its place.
pub(super) type Replacement = (Vec<u8>, Vec<u8>);

/// The forms in which a server may echo `value`: itself, escaped for a URL or for JSON, and within base64.
pub(super) fn forms(value: &[u8], placeholder: &[u8]) -> Vec<Replacement> {
    let json = serde_json::to_string(&String::from_utf8_lossy(value)).unwrap_or_default();
    let json = json.get(1..json.len().saturating_sub(1)).unwrap_or_default().to_owned();
    let escaped = [percent_encode(value, ESCAPED_IN_URLS).to_string(), json.replace('/', r"\/"), json];
    let placeholder = &fitted(placeholder, value.len());
    let mut pairs = vec![(value.to_vec(), placeholder.clone())];
    for form in escaped {
        let padded = fitted(placeholder, form.len());
        pairs.push((form.into_bytes(), padded));
    }
    for engine in [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD] {
        for offset in 0..3 {
            // Only the characters that do not depend on what comes before or after.
            let middle = |text: &[u8]| {
                let encoded = engine.encode([&[0; 2][..offset], text].concat());
                encoded.as_bytes()[(offset * 8).div_ceil(6)..(offset + text.len()) * 8 / 6].to_vec()
            };
            pairs.push((middle(value), middle(placeholder)));
        }
    }
    pairs
}

/// `text`, cut or padded to `length`.
pub(super) fn fitted(text: &[u8], length: usize) -> Vec<u8> {
    text.iter().copied().chain(std::iter::repeat(b'x')).take(length).collect()
}

pub(super) struct Scrubber {
    finder: AhoCorasick,
    replacements: Vec<Vec<u8>>,
    lowercase_texts: Vec<String>,
    /// Whether a byte can be part of what is looked for.
    is_word_byte: [bool; 256],
}

impl Scrubber {
    pub(super) fn new(mut pairs: Vec<Replacement>) -> std::io::Result<Self> {
        let mut seen = std::collections::HashSet::new();
        pairs.retain(|(text, _)| seen.insert(text.clone()));
        if pairs.iter().any(|(text, replacement)| text.is_empty() || text.len() != replacement.len()) {
            return Err(std::io::Error::other("a secret has no replacement of its length"));
        }
        let mut is_word_byte: [bool; 256] = std::array::from_fn(|byte| {
            (byte as u8).is_ascii_alphanumeric() || TOKEN_PUNCTUATION.contains(&(byte as u8))
        });
        for (text, _) in &pairs {
            for &byte in text {
                is_word_byte[usize::from(byte)] = true;
            }
        }
        let (texts, replacements): (Vec<Vec<u8>>, _) = pairs.into_iter().unzip();
        let lowercase_texts = texts.iter().map(|text| String::from_utf8_lossy(text).to_ascii_lowercase()).collect();
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(texts)
            .map_err(std::io::Error::other)?;
        Ok(Self { finder, replacements, lowercase_texts, is_word_byte })
    }

    /// Whether a header's name, which arrives in lower case, holds a secret in any letter case.
    pub(super) fn is_in_header_name(&self, name: &str) -> bool {
        self.lowercase_texts.iter().any(|text| name.contains(text))
    }

    pub(super) fn scrub_all(&self, text: &[u8]) -> Vec<u8> {
        self.finder.replace_all_bytes(text, &self.replacements)
    }

    /// Scrubs `held` followed by `chunk`, and returns the part that is safe to send on. The rest stays in `held`, for
    /// the next call or for [`scrub_all`](Self::scrub_all).
    ///
    /// The last word is always held back, not only when it starts like a secret: otherwise the delay would give the
    /// secret away, letter by letter.
    pub(super) fn push(&self, held: &mut Vec<u8>, chunk: Bytes) -> Bytes {
        let text = if held.is_empty() { chunk } else { [&held[..], &chunk].concat().into() };
        let word = text
            .iter()
            .rev()
            .take(self.finder.max_pattern_len().saturating_sub(1))
            .take_while(|&&byte| self.is_word_byte[usize::from(byte)]);
        let last_word_start = text.len() - word.count();
        let mut changed: Option<Vec<u8>> = None;
        let mut end = last_word_start;
        for found in self.finder.find_iter(&text[..]).take_while(|found| found.start() < last_word_start) {
            changed.get_or_insert_with(|| text.to_vec())[found.range()]
                .copy_from_slice(&self.replacements[found.pattern()]);
            end = end.max(found.end());
        }
        *held = text[end..].to_vec();
        changed.map_or(text, Bytes::from).slice(..end)
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const VALUE: &str = "aab/aab+a";

    fn scrubber() -> Scrubber {
        Scrubber::new(forms(VALUE.as_bytes(), b"ZZZZZZZZZ")).unwrap()
    }

    fn in_chunks(scrubber: &Scrubber, text: &[u8], is_cut_before: impl Fn(usize) -> bool) -> Vec<u8> {
        let (mut held, mut sent, mut start) = (Vec::new(), Vec::new(), 0);
        for end in (1..=text.len()).filter(|&end| end == text.len() || is_cut_before(end)) {
            sent.extend(scrubber.push(&mut held, Bytes::copy_from_slice(&text[start..end])));
            start = end;
        }
        [sent, scrubber.scrub_all(&held)].concat()
    }

    #[test]
    fn every_split_of_a_short_reply_is_scrubbed() {
        let (scrubber, text) = (scrubber(), format!("aa{VALUE}a b"));
        for cuts in 0..1 << text.len() {
            assert_eq!(in_chunks(&scrubber, text.as_bytes(), |at| cuts >> at & 1 == 1), b"aaZZZZZZZZZa b");
        }
    }

    #[test]
    fn base64_is_scrubbed_after_any_user() {
        for user in ["", "a", "ab", "abc"] {
            let scrubbed = scrubber().scrub_all(BASE64_STANDARD.encode(format!("{user}:{VALUE}")).as_bytes());
            assert!(BASE64_STANDARD.decode(scrubbed).unwrap().windows(7).any(|it| it == b"ZZZZZZZ"), "{user}");
        }
    }

    #[test]
    fn what_is_held_back_does_not_depend_on_the_secret() {
        let sent = |text: &'static str| scrubber().push(&mut Vec::new(), text.into());
        assert_eq!(
            (sent("x aab"), sent("x qqq"), sent("data: aab\n\n")),
            ("x ".into(), "x ".into(), "data: aab\n\n".into())
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_split_changes_the_result(
            text in r"(aab/aab\+a|aab|aab%2Faab%2Ba|aab\\/aab\+a|YWFiL2FhYith|[ab/+ \n]){0,12}",
            cuts in prop::collection::vec(any::<bool>(), 200),
        ) {
            let (scrubber, text) = (scrubber(), text.as_bytes());
            let whole = scrubber.scrub_all(text);
            prop_assert!(whole.len() == text.len() && !scrubber.finder.is_match(&whole));
            prop_assert_eq!(&in_chunks(&scrubber, text, |at| cuts[at]), &whole);
            for cut in 0..text.len() {
                prop_assert_eq!(&in_chunks(&scrubber, text, |at| at == cut), &whole);
            }
        }
    }
}
