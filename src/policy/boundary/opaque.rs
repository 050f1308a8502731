//! Telling a value that looks made at random from a plain one: a word, a path, flags, an address or a list of those.

/// A shorter run of letters and digits says too little.
const MIN_LENGTH: usize = 16;
/// Random text changes between small letters, capitals and digits about every second character, and names do so seldom.
const MAX_USUAL_RUN: usize = 4;
const LONGER_THAN_ANY_NAME: usize = 48;
const COMMIT_ID_LENGTH: usize = 40;
const DIGEST_LENGTH: usize = 64;
/// `openssl rand -hex 32` looks like a SHA-256 digest, so such a value needs one of these in its name.
const DIGEST_WORDS: [&str; 9] = ["SHA", "COMMIT", "REV", "REF", "HEAD", "HASH", "DIGEST", "SUM", "IMAGE"];

/// `name` is in capitals.
pub(super) fn is_opaque(name: &str, value: &str) -> bool {
    if value.len() < MIN_LENGTH {
        return false;
    }
    let pieces = value.split(|c: char| c.is_whitespace() || ":;,=\"'".contains(c));
    let mut others = pieces.filter(|piece| piece.len() >= MIN_LENGTH && !is_path(piece) && !is_digest(name, piece));
    others.any(|piece| piece.split(|c: char| !c.is_ascii_alphanumeric()).any(looks_random))
}

/// Also after a flag such as `-I`. What follows a scheme is none, since an address may hold a key.
fn is_path(piece: &str) -> bool {
    let path = match piece.strip_prefix('-') {
        Some(flag) => flag.trim_start_matches(|c: char| c.is_ascii_alphabetic()),
        None => piece.trim_start_matches(['~', '.']),
    };
    path.starts_with(['/', '\\']) && !path.starts_with("//")
}

fn is_digest(name: &str, piece: &str) -> bool {
    let has_length = piece.len() == COMMIT_ID_LENGTH
        || (piece.len() == DIGEST_LENGTH && DIGEST_WORDS.iter().any(|word| name.contains(word)));
    has_length && piece.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn looks_random(word: &str) -> bool {
    let is_change = |pair: &&[u8]| {
        pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
            || (pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
    };
    if word.len() >= LONGER_THAN_ANY_NAME {
        return true;
    }
    word.len() >= MIN_LENGTH && word.as_bytes().windows(2).filter(is_change).count() * MAX_USUAL_RUN >= word.len()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const RANDOM: &str = "q7Zk2mXp9RtB4vLw8NcY";

    #[test]
    fn plain_values_are_not_opaque() {
        for value in [
            format!("/usr/bin:/nix/store/{RANDOM}-tool/bin"),
            format!("-O2 -I/opt/{RANDOM}/include -Wl,-rpath,/opt/{RANDOM}"),
            format!(r"C:\Users\{RANDOM}"),
            "0a1b".repeat(10),
            "-XX:+UseContainerSupport -XX:MaxRAMPercentage=75 -XX:+HeapDumpOnOutOfMemoryError".to_owned(),
            "123e4567-e89b-12d3-a456-426614174000".to_owned(),
            "x86_64-unknown-linux-gnu".to_owned(),
            "2027-01-02T10:11:12.123456789Z".to_owned(),
        ] {
            assert!(!is_opaque("X", &value), "{value}");
        }
        assert!(!is_opaque("PYTHON_SHA256", &"0a1b".repeat(16)));
        for value in
            [RANDOM.to_owned(), format!("https://hooks.example.test/{RANDOM}"), "0a1b".repeat(8), "0a1b".repeat(16)]
        {
            assert!(is_opaque("X", &value), "{value}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_long_random_value_is_opaque(before in "[aé= ,]{0,6}", value in "[A-Za-z0-9]{64}") {
            let text = format!("{before} {value}");
            prop_assert!(is_opaque("X", &text));
        }
    }
}
