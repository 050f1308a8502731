//! What commands get in a secret's place: as long, of the same kind, and random.

use std::io;

use cofferdam_base::wire::cryptography;
use cofferdam_policy::boundary::secrets::known_prefix;

const ALPHANUMERIC: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

pub(super) fn random_for(value: &[u8]) -> io::Result<String> {
    let mut random = vec![0; value.len()];
    cryptography().secure_random.fill(&mut random).map_err(|_| io::Error::other("the system has no randomness"))?;
    Ok(generate(value, &random))
}

/// `random` is as long as `value`. Nothing of the value shows but a well-known start, and where its parts divide.
fn generate(value: &[u8], random: &[u8]) -> String {
    let prefix = known_prefix(value);
    let rest = &value[prefix.len()..];
    let is_hex = rest.len() >= 16 && rest.iter().all(|byte| ALPHANUMERIC[..16].contains(byte) || *byte == b'-');
    let alphabet = if is_hex { &ALPHANUMERIC[..16] } else { ALPHANUMERIC };
    let separators: &[u8] = if is_hex { b"-" } else { b".:" };
    let mut placeholder = prefix.to_owned();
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
