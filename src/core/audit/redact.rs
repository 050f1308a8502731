//! Taking secrets out of a command before it is stored.

use cofferdam_policy::boundary::{Variables, secrets};

const MASK: &str = "[redacted]";
/// A shorter value would match all over ordinary text.
const SHORTEST_SECRET: usize = 6;
/// Read past the cut, so that a secret which straddles it is still recognised.
const MARGIN: usize = 8 << 10;

/// `text` without its secrets, cut to about `limit` bytes.
pub(super) fn redact(text: &str, variables: &Variables, limit: usize) -> String {
    let mut text = text[..text.floor_char_boundary(limit + MARGIN)].to_owned();
    for (name, value) in variables.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str())) {
        if value.len() >= SHORTEST_SECRET
            && text.contains(value)
            && (secrets::is_secret_name(name) || secrets::is_secret(name, value))
        {
            text = text.replace(value, MASK);
        }
    }
    let mut text = mask_words(&mask_pem_blocks(&text));
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit));
        text.push_str(" [cut]");
    }
    text
}

fn mask_pem_blocks(text: &str) -> String {
    let mut pieces = text.split("-----BEGIN ");
    let mut kept = pieces.next().unwrap_or_default().to_owned();
    let after_key = |piece: &str| Some(piece.split_once("-----END ")?.1.split_once("-----")?.1.to_owned());
    for piece in pieces {
        kept += MASK;
        kept += &after_key(piece).unwrap_or_default();
    }
    kept
}

/// Masks words that look like secrets, and values that follow a name such as `TOKEN=` or `--password`.
fn mask_words(text: &str) -> String {
    let mut kept = String::new();
    let mut rest = text;
    // Whether the next word is the value of a secret's name.
    let mut is_value = false;
    while !rest.is_empty() {
        let quote = kept.chars().next_back().filter(|c| is_value && "\"'".contains(*c));
        let ends_word = |c: char| quote.map_or(c.is_whitespace() || "\"';&|,".contains(c), |quote| c == quote);
        let (word, after) = rest.split_at(rest.find(ends_word).unwrap_or(rest.len()));
        let separator = after.chars().next().map_or("", |c| &after[..c.len_utf8()]);
        rest = &after[separator.len()..];
        let assigned = word
            .match_indices('=')
            .map(|(at, _)| word.split_at(at + 1))
            .find(|(name, _)| secrets::is_secret_name(name.trim_end_matches('=')));
        match assigned {
            _ if word.is_empty() || word == ":" => kept += word,
            _ if is_auth_scheme(word) => {
                kept += word;
                is_value = true;
            }
            _ if (is_value && !word.starts_with(['-', '$'])) || secrets::holds_secret(word) => {
                kept += MASK;
                is_value = false;
            }
            Some((name, value)) if !value.is_empty() && !value.starts_with('$') => {
                kept += name;
                kept += MASK;
                is_value = false;
            }
            _ => {
                let is_name = word.starts_with("--") || word.ends_with([':', '=']) || after.starts_with("\":");
                let takes_login =
                    word == "-u" && after.split_whitespace().next().is_some_and(|login| login.contains(':'));
                kept += word;
                is_value = takes_login || (is_name && secrets::is_secret_name(word) && !word.contains('$'));
            }
        }
        is_value &= !separator.contains([';', '&', '|', '\n']);
        kept += separator;
    }
    kept
}

fn is_auth_scheme(word: &str) -> bool {
    word == "Bearer" || word == "Basic"
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn secrets_go_and_the_rest_stays() {
        let variables = Variables::from([("MY_TOKEN".into(), "hunter22".into())]);
        for (line, stored) in [
            ("echo hunter22 && ls -l", "echo [redacted] && ls -l"),
            (
                "API_KEY='a b' run --password pw --token=t x",
                "API_KEY='[redacted]' run --password [redacted] --token=[redacted] x",
            ),
            (
                "curl -H \"Authorization: Bearer abc\" -u me:pw",
                "curl -H \"Authorization: Bearer [redacted]\" -u [redacted]",
            ),
            ("git clone https://me:pw@example.com/r", "git clone [redacted]"),
            ("echo '-----BEGIN KEY-----\nabc\n-----END KEY-----' > k", "echo '[redacted]' > k"),
            ("git commit -m 'fix the key order'; TOKEN=$T x", "git commit -m 'fix the key order'; TOKEN=$T x"),
        ] {
            assert_eq!(redact(line, &variables, 100), stored);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn text_without_secrets_is_unchanged(text in "[a-cé \"'=:;&\n-]{0,40}") {
            prop_assert_eq!(redact(&text, &Variables::new(), 100), text);
        }
    }
}
