//! Leaving the logins out of a repository's config, and putting them back into what git has made of the rest.
//!
//! Both go line by line, since git keeps the lines that it does not change.

use std::path::Path;

use cofferdam_base::files::read_limited;
use gix::bstr::ByteSlice;

use crate::boundary::rules::PathRules;
use crate::boundary::secrets;

const MAX_BYTES: u64 = 16 << 20;
/// Whatever these hold is sent to a server as a login.
const LOGIN_KEYS: [&str; 4] = ["extraheader", "password", "smtppass", "pass"];

/// What commands read in place of `file`. None if that is no config of git's with a login, or the user has named it.
pub(in crate::boundary) fn copy_of(file: &Path, rules: &PathRules) -> Option<Vec<u8>> {
    let is_config = file.ends_with("config") || file.ends_with("config.worktree");
    if !is_config || !file.with_file_name("HEAD").exists() || rules.is_granted_by_name(file) {
        return None;
    }
    let text = read_limited(file, MAX_BYTES).ok()?;
    Some(without_logins(&text)).filter(|copy| *copy != text)
}

pub(in crate::boundary) fn filtered(file: &Path) -> Option<Vec<u8>> {
    read_limited(file, MAX_BYTES).ok().map(|text| without_logins(&text))
}

pub fn without_logins(config: &[u8]) -> Vec<u8> {
    let mut copy = Vec::new();
    for line in lines(config) {
        copy.extend(stand_in(line).as_deref().unwrap_or(line));
    }
    copy
}

/// `edited` was made from the copy of `config`. A login comes back where its stand-in still is: an address wherever
/// that is, and any other only under its own heading, which says whom it is sent to.
pub fn with_logins_of(config: &[u8], edited: &[u8]) -> Vec<u8> {
    let mut result: Vec<_> = lines(edited).into_iter().map(<[u8]>::to_vec).collect();
    let edited_headings = headings(&result);
    let original: Vec<_> = lines(config).into_iter().map(<[u8]>::to_vec).collect();
    let original_headings = headings(&lines(&without_logins(config)));
    for (number, line) in original.into_iter().enumerate() {
        let Some(stand_in) = stand_in(&line) else { continue };
        let places = || (0..result.len()).filter(|&index| result[index] == stand_in);
        let under_own_heading = places().find(|&index| edited_headings.get(index) == original_headings.get(number));
        let is_address = stand_in.contains_str("://");
        if let Some(index) = under_own_heading.or_else(|| places().find(|_| is_address)) {
            result[index] = line;
        }
    }
    result.concat()
}

/// Each with its end. A line that a backslash continues is one with the next.
fn lines(config: &[u8]) -> Vec<&[u8]> {
    let mut lines = Vec::new();
    let mut start = 0;
    let mut end = 0;
    for piece in config.lines_with_terminator() {
        end += piece.len();
        let backslashes = piece.trim_ascii_end().iter().rev().take_while(|&&byte| byte == b'\\').count();
        if backslashes % 2 == 0 || end == config.len() {
            lines.push(&config[start..end]);
            start = end;
        }
    }
    lines
}

/// For each line, the last one up to it that opens a section.
fn headings(lines: &[impl AsRef<[u8]>]) -> Vec<Vec<u8>> {
    let mut heading = Vec::new();
    let heading_at = |line: &[u8]| {
        if line.trim_ascii_start().starts_with(b"[") {
            heading = line.to_vec();
        }
        heading.clone()
    };
    lines.iter().map(AsRef::as_ref).map(heading_at).collect()
}

/// None if the line holds no login.
fn stand_in(line: &[u8]) -> Option<Vec<u8>> {
    let text = String::from_utf8_lossy(line);
    let cleaned = secrets::without_logins(&text);
    // A setting may follow its heading on one line.
    let (heading, setting) = match cleaned.trim_start().strip_prefix('[').and_then(|_| cleaned.find(']')) {
        Some(end) => cleaned.split_at(end + 1),
        None => ("", cleaned.as_str()),
    };
    let (key, value) = setting.split_once('=').unwrap_or(("", setting));
    let key = key.trim().to_ascii_lowercase();
    let is_login = LOGIN_KEYS.contains(&key.as_str())
        || ["token", "secret", "apikey"].iter().any(|word| key.ends_with(word))
        || (key == "helper" && value.contains("password="))
        || secrets::holds_secret(value.trim());
    if is_login {
        Some(format!("{heading}\t# {key} is left out: it holds a login\n").into_bytes())
    } else if cleaned != text {
        Some(cleaned.into_bytes())
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const CONFIG: &str = "[remote \"a\"]\n\turl = https://me:hunter2@a.test/x\n\
        [http \"https://a.test/\"]\n\textraHeader = Authorization: \\\n hunter2\n[user]\n\tname = Me\n";

    fn after(edit: impl Fn(String) -> String) -> String {
        let copy = String::from_utf8(without_logins(CONFIG.as_bytes())).unwrap();
        assert!(!copy.contains("hunter2") && copy.contains("url = https://a.test/x"), "{copy}");
        String::from_utf8(with_logins_of(CONFIG.as_bytes(), edit(copy).as_bytes())).unwrap()
    }

    #[test]
    fn a_login_comes_back_only_for_its_own_host() {
        for (old, new) in [("Me", "You"), ("remote \"a\"", "remote \"b\"")] {
            assert_eq!(after(|copy| copy.replace(old, new)), CONFIG.replace(old, new));
        }
        assert!(!after(|copy| copy.replace("a.test", "b.test")).contains("hunter2"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_unchanged_copy_gives_the_config_back(
            config in r#"((\[a\]|\[url "x://u:hunter2@h/"\]|\turl = x://hunter2@h|\[b\] password = hunter2|token=hunter2|k = v|# é)\r?\n){0,8}"#
        ) {
            let copy = without_logins(config.as_bytes());
            prop_assert!(!copy.contains_str("hunter2"));
            prop_assert_eq!(with_logins_of(config.as_bytes(), &copy), config.as_bytes());
        }
    }
}
