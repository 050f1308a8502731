//! What commands get in a secret's place: as long, of the same kind, and random.

/// Prefixes that a placeholder keeps: tools check for them, and they are no secret. Of two that overlap, the longer
/// comes first.
const PREFIXES: [&str; 22] = [
    "github_pat_",
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "ghr_",
    "glpat-",
    "sk-ant-api03-",
    "sk-ant-oat01-",
    "sk-ant-",
    "sk-proj-",
    "sk-",
    "sk_live_",
    "sk_test_",
    "xoxb-",
    "xoxp-",
    "npm_",
    "pypi-",
    "hf_",
    "AIza",
    "dckr_pat_",
    "eyJ",
];
const ALPHANUMERIC: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

/// `random` is as long as `value`. Nothing of the value shows but a well-known start, and where its parts divide.
pub(super) fn generate(value: &[u8], random: &[u8]) -> String {
    let prefix =
        PREFIXES.into_iter().find(|prefix| value.starts_with(prefix.as_bytes()) && value.len() >= prefix.len() + 16);
    let rest = &value[prefix.map_or(0, str::len)..];
    let is_hex = rest.len() >= 16 && rest.iter().all(|byte| ALPHANUMERIC[..16].contains(byte) || *byte == b'-');
    let alphabet = if is_hex { &ALPHANUMERIC[..16] } else { ALPHANUMERIC };
    let separators: &[u8] = if is_hex { b"-" } else { b".:" };
    let mut placeholder = prefix.unwrap_or_default().to_owned();
    for (&byte, &random) in rest.iter().zip(random) {
        let replacement =
            if separators.contains(&byte) { byte } else { alphabet[usize::from(random) % alphabet.len()] };
        placeholder.push(char::from(replacement));
    }
    placeholder
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shape_stays_and_nothing_else() {
        for (value, expected) in [
            ("ghp_abcdefghijklmnopqrst", "ghp_AAAAAAAAAAAAAAAAAAAA"),
            ("0123abcd-0123-abcd-0123", "44444444-4444-4444-4444"),
            ("correct-horse $(x) 'b'", "AAAAAAAAAAAAAAAAAAAAAA"),
            ("sk-short.x", "AAAAAAAA.A"),
        ] {
            assert_eq!(generate(value.as_bytes(), &[36; 64]), expected);
        }
    }
}
