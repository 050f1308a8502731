//! An `.env` file with every name, and only the values that cannot be secrets.

use std::path::Path;

use cofferdam_base::files::{decode_text, read_limited};

use super::secret_files::SecretKind;
use super::secrets;
use crate::settings::{EnvFiles, dotenv};

pub(super) const REASON: &str = "it is an .env file, in which the values that could be secrets are replaced";
/// A larger `.env` file is forbidden instead.
const MAX_BYTES: u64 = 1 << 20;
const MASK: &str = "masked";
/// The values of settings such as `NODE_ENV` and `LOG_LEVEL`.
const COMMON_VALUES: [&str; 22] = [
    "development",
    "dev",
    "production",
    "prod",
    "test",
    "testing",
    "staging",
    "local",
    "localhost",
    "127.0.0.1",
    "0.0.0.0",
    "debug",
    "info",
    "warn",
    "warning",
    "error",
    "trace",
    "utc",
    "utf-8",
    "http",
    "https",
    "en",
];

/// What commands read in place of `file`. None if it is to be forbidden.
pub(super) fn masked_copy(file: &Path, kind: SecretKind, treatment: EnvFiles) -> Option<Vec<u8>> {
    if treatment != EnvFiles::Masked || kind != SecretKind::Env {
        return None;
    }
    let bytes = read_limited(file, MAX_BYTES).ok()?;
    let text = decode_text(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).replace("\r\n", "\n"));
    Some(masked(&text).into_bytes())
}

fn masked(text: &str) -> String {
    let line = |found: dotenv::Assignment<'_>| {
        format!("{}={}\n", found.name, masked_value(found.name, found.value.as_deref().unwrap_or(MASK)))
    };
    // A line of a key whose quote was left open can look like an assignment.
    let is_name =
        |name: &str| name.len() <= 64 && (name.contains('_') || name.len() <= 20) && !secrets::holds_secret(name);
    dotenv::parse(text).into_iter().filter(|found| is_name(found.name)).map(line).collect()
}

/// What commands read in place of `value`. A number stays a number and a URL a URL, since a program may check that.
fn masked_value(name: &str, value: &str) -> String {
    let is_plain_text = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+_-.:/".contains(&byte));
    let has_secret_name = secrets::is_secret(name, value)
        || ["PASS", "PWD", "PIN", "SALT"].iter().any(|it| name.to_ascii_uppercase().contains(it));
    let is_common = COMMON_VALUES.iter().any(|word| value.eq_ignore_ascii_case(word)) || secrets::is_number(value);
    if secrets::is_switch(value) || (is_common && !has_secret_name) {
        return value.to_owned();
    }
    let address = value
        .split_once("://")
        .filter(|(scheme, _)| scheme.len() <= 24 && is_plain_text(scheme) && !scheme.contains(':'));
    match address {
        Some((scheme, rest)) => {
            let is_local = scheme == "sqlite"
                || ["localhost", "127.0.0.1"].contains(&rest.split([':', '/']).next().unwrap_or_default());
            let is_short = rest.split('/').all(|step| step.len() <= 20);
            if is_local && is_short && is_plain_text(rest) {
                value.to_owned()
            } else {
                format!("{scheme}://{MASK}.invalid/{MASK}")
            }
        }
        None if value.bytes().all(|byte| byte.is_ascii_digit()) => "0".to_owned(),
        None => MASK.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::masked;

    #[test]
    fn names_and_plain_values_stay() {
        let text = "# hunter2\nexport DEBUG=true\nPORT=8080\nPIN=1234\nA='hunter2'\nDB=postgres://u:hunter2@db/x\nB=http://localhost:1/v\n";
        let expected =
            "DEBUG=true\nPORT=8080\nPIN=0\nA=masked\nDB=postgres://masked.invalid/masked\nB=http://localhost:1/v\n";
        assert_eq!(masked(text), expected);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_value_gets_through(before in "[Aé=\"'# \n]{0,12}", start in "(|\"|'|x://|x://u:)", end in "(|\"|'|@h| # c)") {
            let text = format!("{before}\nA={start}hunter2{end}\n");
            prop_assert!(!masked(&text).contains("hunter2"));
        }
    }
}
