//! An `.env` file with its plain settings as they are, and each secret replaced by text of the same shape.

use std::ops::Range;

use super::secrets;
use crate::settings::dotenv::{self, Assignment};

const MASK: &str = "masked";
/// In a name, these make its value a secret, besides those that the classifier knows.
const SECRET_WORDS: [&str; 8] = ["PASS", "PWD", "SALT", "SEED", "PHRASE", "MNEMONIC", "PEPPER", "OTP"];
/// A name that ends with one of these is a setting's, whose words may have digits, as in `s3` or `HS256`.
#[rustfmt::skip]
const SETTING_WORDS: [&str; 33] = [
    "HOST", "HOSTS", "SERVER", "DOMAIN", "PORT", "URL", "URI", "ORIGIN", "ORIGINS", "NAME", "DB", "DATABASE", "SCHEMA", "USER",
    "USERNAME", "EMAIL", "DIR", "PATH", "FILE", "MODULE", "APP", "REGION", "ZONE", "TZ", "BUCKET", "BACKEND", "ENGINE",
    "DRIVER", "MODEL", "VERSION", "ALGORITHM", "IMAGE", "ENCODING",
];
/// In any other address, a login without a password is a token.
const SCHEMES_WITH_USERS: [&str; 4] = ["postgres", "mysql", "mariadb", "ssh"];
/// More words than this, under a name that says nothing, could be a passphrase.
const MAX_WORDS: usize = 3;
const MAX_WORD_LENGTH: usize = 20;
const MAX_NUMBER_LENGTH: usize = 9;
/// What separates the items of a list, also in JSON.
const SEPARATORS: &str = ",; \t\n[]\"'";
const QUOTES: [char; 2] = ['"', '\''];

/// How much a variable's name says for its value being plain.
#[derive(Clone, Copy, PartialEq)]
enum Name {
    OfSetting,
    Unknown,
}

/// The variables in `kept_names` keep their values.
pub(super) fn masked(text: &str, kept_names: &[String]) -> String {
    // A line of a key whose quote was left open can look like an assignment.
    let is_name =
        |name: &str| name.len() <= 64 && (name.contains('_') || name.len() <= 20) && !secrets::holds_secret(name);
    let mut lines = String::new();
    for Assignment { name, value, quote, .. } in dotenv::parse(text).into_iter().filter(|found| is_name(found.name)) {
        let value = match value {
            Some(value) if kept_names.iter().any(|kept| kept == name) => value,
            Some(value) => masked_value(name, &value),
            None => MASK.to_owned(),
        };
        lines += &match quote {
            Some('"') => format!("{name}=\"{}\"\n", value.replace('"', "\\\"")),
            Some(quote) => format!("{name}={quote}{value}{quote}\n"),
            None => format!("{name}={value}\n"),
        };
    }
    lines
}

fn masked_value(name: &str, value: &str) -> String {
    if secrets::is_switch(value) || is_reference(value) {
        return value.to_owned();
    }
    let upper = name.to_ascii_uppercase();
    let is_address = value.split_once("://").is_some_and(|(scheme, _)| is_scheme(scheme));
    let is_secret_in_parts = is_address || (value.contains(';') && value.contains('=') && upper.contains("CONN"));
    if !is_secret_in_parts && (secrets::is_secret(name, value) || has_secret_word(&upper, value)) {
        return mask(value);
    }
    let last_word = upper.rsplit(['_', '-', '.']).next().unwrap_or_default();
    let kind = if SETTING_WORDS.contains(&last_word) { Name::OfSetting } else { Name::Unknown };
    if kind == Name::Unknown && value.split_whitespace().count() > MAX_WORDS {
        return mask(value);
    }
    // A password may hold any separator, so named ones and the login go first, each as a whole.
    let value = &masked_fields(value);
    match split_login(value) {
        Some(Login { start, user, password, rest }) => {
            let login = match password {
                Some(password) => format!("{}:{}", masked_word(user, Name::OfSetting), masked_secret(password)),
                None if SCHEMES_WITH_USERS.iter().any(|scheme| start.contains(scheme)) => {
                    masked_word(user, Name::OfSetting)
                }
                None => masked_secret(user),
            };
            format!("{}{login}@{}", masked_list(start, kind), masked_list(rest, Name::OfSetting))
        }
        None => masked_list(value, kind),
    }
}

/// Masks the value of each field with a secret's name, in JSON, a query or a connection string.
fn masked_fields(text: &str) -> String {
    let mut done = String::new();
    let mut rest = text;
    while let Some(at) = rest.find(['=', ':']) {
        let (before, after) = rest.split_at(at + 1);
        done += before;
        rest = after;
        let written_key = before[..at].trim_end();
        let is_in_address = before.ends_with(':') && !written_key.ends_with(QUOTES) && !after.starts_with(' ');
        let key =
            written_key.trim_end_matches(QUOTES).rsplit(|it: char| !it.is_alphanumeric() && !"_-".contains(it)).next();
        let value = field_value(after);
        if !is_in_address && is_secret_field(key.unwrap_or_default(), &after[value.clone()]) {
            done += &after[..value.start];
            done += &masked_secret(&after[value.clone()]);
            rest = &after[value.end..];
        }
    }
    done + rest
}

/// Where the value at the start of `text` is, without its quotes.
fn field_value(text: &str) -> Range<usize> {
    let start = text.len() - text.trim_start().len();
    let Some(quote) = text[start..].chars().next().filter(|first| QUOTES.contains(first)) else {
        return start..text[start..].find([';', '&']).map_or(text.len(), |length| start + length);
    };
    let mut ends = text.match_indices(quote).map(|(at, _)| at);
    start + 1..ends.find(|&at| at > start && !text[..at].ends_with('\\')).unwrap_or(text.len())
}

fn is_secret_field(key: &str, value: &str) -> bool {
    secrets::is_secret_name(key) || has_secret_word(&key.to_ascii_uppercase(), value)
}

fn has_secret_word(name: &str, value: &str) -> bool {
    let is_small_number = value.len() <= 2 && secrets::is_number(value);
    let is_pin = name.split('_').any(|word| word == "PIN");
    !is_small_number && (is_pin || SECRET_WORDS.iter().any(|word| name.contains(word)))
}

fn is_scheme(text: &str) -> bool {
    text.len() <= 32 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.:".contains(&byte))
}

/// As in `${DB_PASSWORD}`, which the application fills in.
fn is_reference(text: &str) -> bool {
    let name = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    name.is_some_and(|name| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'))
}

/// An address, around its login.
struct Login<'a> {
    start: &'a str,
    user: &'a str,
    password: Option<&'a str>,
    rest: &'a str,
}

fn split_login(value: &str) -> Option<Login<'_>> {
    let (before, rest) = value.rsplit_once('@')?;
    let (start, login) = before.split_at(before.find("://").map_or(0, |at| at + "://".len()));
    match login.split_once(':') {
        Some((user, password)) => Some(Login { start, user, password: Some(password), rest }),
        None if !start.is_empty() && !login.contains('/') => Some(Login { start, user: login, password: None, rest }),
        None => None,
    }
}

fn masked_list(text: &str, kind: Name) -> String {
    let is_separator = |character| SEPARATORS.contains(character);
    let mut done = String::new();
    for piece in text.split_inclusive(is_separator) {
        let item = piece.trim_end_matches(is_separator);
        done += &masked_item(item, kind);
        done += &piece[item.len()..];
    }
    done
}

fn masked_item(item: &str, kind: Name) -> String {
    if let Some((start, query)) = item.split_once('?') {
        let parameters: Vec<_> = query.split('&').map(masked_assignment).collect();
        return format!("{}?{}", masked_item(start, kind), parameters.join("&"));
    }
    let is_before_quote = item.strip_suffix('=').is_some_and(|key| is_secret_field(key, MASK));
    if is_before_quote || item.trim_end_matches('=').contains('=') {
        return masked_assignment(item);
    }
    if !item.contains("://") && kind == Name::Unknown {
        return masked_word(item, kind);
    }
    let steps: Vec<_> = item.split('/').map(|step| masked_word(step, Name::OfSetting)).collect();
    steps.join("/")
}

fn masked_assignment(text: &str) -> String {
    match text.split_once('=') {
        Some((key, value)) => format!("{}={}", masked_word(key, Name::OfSetting), masked_word(value, Name::OfSetting)),
        None => masked_word(text, Name::Unknown),
    }
}

fn masked_word(text: &str, kind: Name) -> String {
    let mut parts = text.split(|character: char| !character.is_alphanumeric());
    let has_odd_sign = text.contains(|character| "#%^&!|~<>()=".contains(character));
    if parts.all(|part| is_plain(part, kind)) && !has_odd_sign && !secrets::holds_secret(text) {
        text.to_owned()
    } else {
        masked_secret(text)
    }
}

/// Whether `part`, of letters and digits, is a word or a number, and not made at random.
fn is_plain(part: &str, kind: Name) -> bool {
    let characters: Vec<char> = part.chars().collect();
    let changes =
        |is_change: fn(char, char) -> bool| characters.windows(2).filter(|it| is_change(it[0], it[1])).count();
    let humps = changes(|one, next| one.is_lowercase() && next.is_uppercase());
    let turns = changes(|one, next| one.is_ascii_digit() != next.is_ascii_digit());
    if characters.iter().all(char::is_ascii_digit) {
        return characters.len() <= MAX_NUMBER_LENGTH;
    }
    let is_word = characters.len() <= MAX_WORD_LENGTH && humps * 4 < characters.len().max(5);
    match kind {
        Name::OfSetting => is_word && turns <= 2,
        Name::Unknown => is_word && (turns == 0 || (turns == 1 && characters.len() <= 4)),
    }
}

fn masked_secret(secret: &str) -> String {
    if secret.is_empty() || is_reference(secret) { secret.to_owned() } else { mask(secret) }
}

/// As long as `secret`, and still a number, hexadecimal or base64 if that was. One secret gets the same mask
/// everywhere, so a database that is started inside takes the password that its clients have.
fn mask(secret: &str) -> String {
    let prefix = secrets::known_prefix(secret.as_bytes());
    let rest = &secret[prefix.len()..];
    let is_hex = rest.len() >= 16 && rest.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    if is_hex || rest.bytes().all(|byte| byte.is_ascii_digit()) {
        return format!("{prefix}{}", rest.replace(|character| character != '-', "0"));
    }
    let body = rest.trim_end_matches('=');
    format!("{prefix}{MASK:A<length$}{}", &rest[body.len()..], length = body.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::masked;

    #[test]
    fn plain_settings_stay() {
        let text = r#"DEBUG=true
PORT=8080
DJANGO_SETTINGS_MODULE=config.settings.local
ALLOWED_HOSTS=localhost,127.0.0.1
TIME_ZONE=Europe/Berlin
AWS_REGION=us-east-1
PROJECT_NAME="My fine web shop"
CORS='["http://localhost:5173", "https://app.example.test"]'
DATABASE_URL=sqlite:///./data/db.sqlite3
BROKER=redis://localhost:6379/0
ALGORITHM=HS256
ACCESS_TOKEN_EXPIRE_MINUTES=30
ADMIN=ada@example.test
DB=postgres://${DB_USER}:${DB_PASSWORD}@db:5432/app?sslmode=disable
"#;
        assert_eq!(masked(text, &[]), text);
    }

    #[test]
    fn only_the_secret_part_goes_and_its_shape_stays() {
        for (line, expected) in [
            ("PIN=1234", "PIN=0000"),
            ("A='hunter2'", "A='maskedA'"),
            ("DB_PASSWORD=postgres", "DB_PASSWORD=maskedAA"),
            ("DB=postgres://app:postgres@localhost:5432/app", "DB=postgres://app:maskedAA@localhost:5432/app"),
            ("DB=mysql://u:a,b/c@d@h/x", "DB=mysql://u:maskedA@h/x"),
            ("DB=app:letmein@tcp/x", "DB=app:maskedA@tcp/x"),
            ("CACHE=redis://:letmein@h:1", "CACHE=redis://:maskedA@h:1"),
            ("X_URL=https://h.test/a?user=ada&api_key=letmein", "X_URL=https://h.test/a?user=ada&api_key=maskedA"),
            ("DSN=https://letmein@h.test/1", "DSN=https://maskedA@h.test/1"),
            ("HOOK_URL=https://h.test/hook/q7Zk2mXp9RtB", "HOOK_URL=https://h.test/hook/maskedAAAAAA"),
            ("CONNECTION=Server=db;Password=letmein", "CONNECTION=Server=db;Password=maskedA"),
            ("CONNECTION=\"Server=db;Password='let me';A=b\"", "CONNECTION=\"Server=db;Password='masked';A=b\""),
            ("CONNECTION=\"Password=correct horse;A=b\"", "CONNECTION=\"Password=maskedAAAAAAA;A=b\""),
            (r#"DB='{"user":"app","password":"let\"me"}'"#, r#"DB='{"user":"app","password":"maskedA"}'"#),
            ("REDIS_URL=redis://s3cret@h", "REDIS_URL=redis://masked@h"),
            ("MYSQL_ROOT=Winter2024", "MYSQL_ROOT=maskedAAAA"),
            ("KEY=0123abcd0123abcd", "KEY=0000000000000000"),
            ("APP_KEY=base64:q7Zk2mXp9RtB4vLw8Nc=", "APP_KEY=base64:maskedAAAAAAAAAAAAA="),
            ("WALLET=correct horse battery staple", "WALLET=maskedAAAAAAAAAAAAAAAAAAAAAA"),
        ] {
            assert_eq!(masked(&format!("# hunter2\nexport {line}"), &[]), format!("{expected}\n"));
        }
    }

    #[test]
    fn a_kept_name_has_its_value_and_its_quotes() {
        let text = "A=\"p \\\"w\\\" #1\"\nB_KEY=letmein\n";
        assert_eq!(masked(text, &["A".into()]), "A=\"p \\\"w\\\" #1\"\nB_KEY=maskedA\n");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_password_gets_through(before in "[Aé=\"'# \n]{0,12}", start in "(|\"|'|x://u:|x://h/?pass=)", end in "(|\"|'|@h| # c)") {
            let text = format!("{before}\nA={start}hunter2{end}\n");
            prop_assume!(!start.ends_with(':') || end == "@h");
            prop_assert!(!masked(&text, &[]).contains("hunter2"));
        }

        #[test]
        fn no_random_value_gets_through(name in "(A|X_URL|X_NAME)", start in "(|x://|x://h/|x://h/?a=|a,)", value in "[A-Za-z0-9]{24,40}") {
            let text = format!("{name}={start}{value}");
            prop_assert!(!masked(&text, &[]).contains(&value));
        }
    }
}
