//! Telling a secret variable or setting by its name or by its value.

use super::opaque::is_opaque;

/// A name that holds one of these anywhere may be a secret's.
const SECRET_WORDS: [&str; 10] =
    ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "KEY", "AUTH", "CREDENTIAL", "CREDS", "PRIVATE", "CERT"];

/// These count only as a name's last word, as in `DB_PASS` or `nexusPass`.
const LAST_WORDS: [&str; 9] = ["PASS", "PASSPHRASE", "PWD", "PW", "PAT", "PIN", "SALT", "COOKIE", "WEBHOOK"];

const SECRET_NAMES: [&str; 14] = [
    // These two hold the variables of a project's `.env`.
    "DIRENV_DIFF",
    "__MISE_DIFF",
    "SSHPASS",
    "AZURE_CLIENT_ID",
    "AZURE_TENANT_ID",
    "CLIENT_ID",
    "CONNECTION_STRING",
    "DATABASE_URL",
    "DB_URI",
    "FIREBASE_PROJECT_ID",
    "GOOGLE_CLOUD_ACCOUNT",
    "GOOGLE_CLOUD_PROJECT",
    "SLACK_WEBHOOK_URL",
    "TWILIO_ACCOUNT_SID",
];

/// Names that start so hold one of [`SECRET_WORDS`] by accident, and tools need them.
const HARMLESS_PREFIXES: [&str; 5] = ["GIT_CONFIG_", "GIT_AUTHOR_", "SSL_CERT_", "NODE_EXTRA_CA_CERTS", "PIP_CERT"];

/// How well-known tokens start, and how many characters follow at the least.
const TOKEN_PREFIXES: [(&str, usize); 22] = [
    ("glpat-", 20),
    ("glrt-", 20),
    ("sk-proj-", 24),
    ("dckr_pat_", 20),
    ("pypi-agei", 24),
    ("ghp_", 36),
    ("gho_", 36),
    ("ghu_", 36),
    ("ghs_", 36),
    ("ghr_", 36),
    ("github_pat_", 36),
    ("aizasy", 33),
    ("akia", 16),
    ("sk_live_", 24),
    ("sk_test_", 24),
    ("rk_live_", 24),
    ("rk_test_", 24),
    ("sk-ant-", 24),
    ("xoxa-", 1),
    ("xoxb-", 1),
    ("xoxp-", 1),
    ("xoxr-", 1),
];

/// The starts that a stand-in for a secret keeps: tools check for them, and they are no secret. Of two that overlap,
/// the longer comes first.
#[rustfmt::skip]
const KEPT_PREFIXES: [&str; 25] = [
    "github_pat_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "glpat-", "sk-ant-api03-", "sk-ant-oat01-", "sk-ant-", "sk-proj-",
    "sk-", "sk_live_", "sk_test_", "whsec_", "xoxb-", "xoxp-", "npm_", "pypi-", "hf_", "AIza", "dckr_pat_", "eyJ", "base64:",
    "django-insecure-",
];

/// Under a name with one of these, any value but a number or a switch is a secret. The rest of [`SECRET_WORDS`]
/// also have innocent meanings.
const STRONG_WORDS: [&str; 14] = [
    "TOKEN",
    "SECRET",
    "PASSWORD",
    "PASSWD",
    "CREDENTIAL",
    "CREDS",
    "APIKEY",
    "API_KEY",
    "ACCESS_KEY",
    "PRIVATE_KEY",
    "LICENSE_KEY",
    "MASTER_KEY",
    "ENCRYPTION_KEY",
    "SIGNING_KEY",
];
/// Longer words that hold one of [`SECRET_WORDS`], and mean something else.
const LOOKALIKE_WORDS: [&str; 13] = [
    "TOKENIZ",
    "TOKENIS",
    "TIKTOKEN",
    "MONKEY",
    "DONKEY",
    "KEYBOARD",
    "KEYMAP",
    "KEYWORD",
    "KEYRING",
    "KEYTIMEOUT",
    "GOPRIVATE",
    "AUTHOR_",
    "CERTAIN",
];
const SWITCHES: [&str; 12] =
    ["", "true", "false", "yes", "no", "on", "off", "none", "null", "auto", "enabled", "disabled"];
/// Before `_KEY`, these words mean a key that sorts, names or finds things, as in `SORT_KEY`.
const PLAIN_KEYS: [&str; 12] =
    ["SORT", "CACHE", "PRIMARY", "FOREIGN", "PARTITION", "ORDER", "GROUP", "INDEX", "ROUTING", "PROJECT", "HOT", "ID"];
/// A name that ends so says how or where a secret is used.
const SETTING_ENDINGS: [&str; 14] = [
    "_TYPE",
    "_MODE",
    "_METHOD",
    "_PROVIDER",
    "_BACKEND",
    "_ALGORITHM",
    "_PREFIX",
    "_SCHEME",
    "_SIZE",
    "_LENGTH",
    "_LIMIT",
    "_TTL",
    "_TIMEOUT",
    "_MODEL",
];
/// Variables that only work together. A tool that finds part of a set fails.
pub(super) const SETS: [&[&str]; 2] = [
    &["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"],
    &["AZURE_CLIENT_ID", "AZURE_TENANT_ID", "AZURE_CLIENT_SECRET"],
];

/// Whether a variable or a setting may be a secret: by its value alone, or by both its name and its value.
pub fn is_secret(name: &str, value: &str) -> bool {
    if holds_secret(value) {
        return true;
    }
    let ends_like_a_secret = has_secret_last_word(name);
    let mut name = name.to_ascii_uppercase().replace(['-', '.'], "_");
    if is_opaque(&name, value) || assigns_password(value) {
        return true;
    }
    if ends_like_a_secret {
        return !is_switch(value) && value.len() > 1;
    }
    if !SECRET_WORDS.iter().any(|word| name.contains(word)) && !SECRET_NAMES.contains(&name.as_str()) {
        return false;
    }
    for word in LOOKALIKE_WORDS {
        name = name.replace(word, "_");
    }
    if !is_secret_name(&name) || is_switch(value) || (is_bare_address(value) && !name.contains("WEBHOOK")) {
        return false;
    }
    let is_strong = STRONG_WORDS.iter().any(|word| name.contains(word)) || SECRET_NAMES.contains(&name.as_str());
    let is_word = value.len() <= 24 && value.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_-.".contains(&byte));
    let is_plain_key =
        name.strip_suffix("_KEY").is_some_and(|start| PLAIN_KEYS.iter().any(|it| start.rsplit('_').next() == Some(it)));
    if SETTING_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
        !is_word && !is_number(value)
    } else if is_number(value) && (name.contains("TOKENS") || value.len() <= 3) {
        // A PIN is a number too.
        name.contains("PASS") && value.len() > 1
    } else if is_strong {
        !value.starts_with("sqlite:")
    } else {
        !(is_plain_key && is_word)
    }
}

/// The well-known start of `secret`. Empty if it has none, or too little follows.
pub fn known_prefix(secret: &[u8]) -> &'static str {
    let is_start = |prefix: &&str| secret.starts_with(prefix.as_bytes()) && secret.len() >= prefix.len() + 16;
    KEPT_PREFIXES.into_iter().find(is_start).unwrap_or_default()
}

fn has_secret_last_word(name: &str) -> bool {
    let is_start =
        |pair: &[u8]| b"_-.".contains(&pair[0]) || (pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase());
    // A name of one word, such as `PWD`, has none.
    let last = name.as_bytes().windows(2).rposition(is_start).map(|at| &name.as_bytes()[at + 1..]);
    last.is_some_and(|last| LAST_WORDS.iter().any(|word| last.eq_ignore_ascii_case(word.as_bytes())))
}

/// As a connection string does, or an option such as `-Ddb.password=…`.
fn assigns_password(value: &str) -> bool {
    let assignments = value.split([';', '&', '?', ' ', ',']).filter_map(|piece| piece.split_once('='));
    let mut given = assignments.filter(|(_, value)| !is_switch(value) && !value.starts_with(['$', '"']));
    given.any(|(key, _)| {
        let key = key.to_ascii_lowercase();
        key == "pwd"
            || ["password", "passwd", "secret", "token", "apikey", "api_key"].iter().any(|word| key.ends_with(word))
    })
}

/// Whether `value` is one address, and has no password and no query.
pub(super) fn is_bare_address(value: &str) -> bool {
    value.contains("://") && !value.contains(['?', ' ', ';', '#']) && !has_login_in_url(value)
}

pub(super) fn is_switch(value: &str) -> bool {
    SWITCHES.iter().any(|switch| value.eq_ignore_ascii_case(switch))
}

pub(super) fn is_number(value: &str) -> bool {
    value.len() <= 8 && value.parse::<f32>().is_ok()
}

/// `text` with the names and passwords taken out of its addresses.
pub(super) fn without_logins(text: &str) -> String {
    let mut pieces = text.split("://");
    let mut done = pieces.next().unwrap_or_default().to_owned();
    for rest in pieces {
        let authority = rest.split(['/', ' ', '\n', '"', '\'', '<']).next().unwrap_or_default();
        // Over ssh the name is no secret, and is needed.
        let login = authority.rfind('@').filter(|at| !done.ends_with("ssh") || authority[..*at].contains(':'));
        done.push_str("://");
        done.push_str(&rest[login.map_or(0, |at| at + 1)..]);
    }
    done
}

/// Whether `name` alone suggests a secret. This is for hiding values from a log, where hiding too much does no harm.
pub fn is_secret_name(name: &str) -> bool {
    if has_secret_last_word(name) {
        return true;
    }
    let name = name.to_ascii_uppercase();
    !HARMLESS_PREFIXES.iter().any(|start| name.starts_with(start))
        && (SECRET_NAMES.contains(&name.as_str()) || SECRET_WORDS.iter().any(|word| name.contains(word)))
}

pub fn holds_secret(value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    let is_pem = value.contains("-----begin ") && value.contains("private key");
    is_pem
        || (value.contains('@') && has_login_in_url(&value))
        || value.split(|c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c)).any(is_token)
}

/// On the web a name alone is a login, since tokens go there.
fn has_login_in_url(value: &str) -> bool {
    value.match_indices("://").any(|(at, mark)| {
        let authority = value[at + mark.len()..].split(['/', ' ', '\n']).next().unwrap_or_default();
        let is_web = value[..at].ends_with("http") || value[..at].ends_with("https");
        let has_password = |user: &str| user.split_once(':').is_some_and(|(_, password)| !password.is_empty());
        authority.rsplit_once('@').is_some_and(|(user, _)| is_web || has_password(user))
    })
}

fn is_token(word: &str) -> bool {
    // `contains` is many times quicker than `find`, and every command asks this of every variable.
    let after = |start: &str| if word.contains(start) { word.split_once(start).map(|(_, rest)| rest) } else { None };
    let is_web_token = after("eyj").is_some_and(|rest| rest.split('.').filter(|part| !part.is_empty()).count() >= 3);
    let follows = |rest: &str| rest.split('.').next().map_or(0, str::len);
    is_web_token
        || TOKEN_PREFIXES.iter().any(|&(start, length)| after(start).is_some_and(|rest| follows(rest) >= length))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_told_by_name() {
        assert!(["GITHUB_TOKEN", "my_api_key", "DATABASE_URL", "SSH_AUTH_SOCK"].into_iter().all(is_secret_name));
        assert!(!["PATH", "LANG", "GIT_AUTHOR_NAME", "SSL_CERT_FILE"].into_iter().any(is_secret_name));
    }

    #[test]
    fn a_name_alone_makes_no_secret() {
        let is = |pair: &str| pair.split_once('=').is_some_and(|(name, value)| is_secret(name, value));
        let plain = "TOKENIZERS_PARALLELISM=false MAX_TOKENS=100000 GOPRIVATE=git.example.com/* MONKEYPATCH=1 \
                     SORT_KEY=name AUTH_MODE=basic USE_AUTH=1 DATABASE_URL=sqlite:///db PYTHON_KEYRING_BACKEND=a.b.C \
                     DATABASE_URL=postgres://me@localhost/db AUTH_URL=https://a.test/login PWD=/home GIT_ASKPASS=ask \
                     AWS_DEFAULT_REGION=eu-west-1 PASS_THROUGH=all BYPASS=cache FIRST_PASS=1";
        let secret = "MY_TOKEN=abc DB_PASSWORD=1234 DB_PASSWORD=123 OPENAI_KEY=abc SORT_KEY=k3J9x0Qa TOKEN=123456 \
                      X=https://u:p@h/ TOKEN_TYPE=k3J9x0Qa _authToken=abc DB_PASS=abc nexusPass=abc MYSQL_PWD=abc \
                      DSN=https://abc@h/1 X=Server=db;Password=abc X=q7Zk2mXp9RtB4vLw8NcY DATABASE_URL=pg://h/db?password=abc";
        assert_eq!(plain.split_whitespace().find(|pair| is(pair)), None);
        assert_eq!(secret.split_whitespace().find(|pair| !is(pair)), None);
    }

    #[test]
    fn logins_leave_addresses() {
        let text = "https://u:p@a/x@y https://token@b ssh://git@c";
        assert_eq!(without_logins(text), "https://a/x@y https://b ssh://git@c");
    }

    #[test]
    fn secrets_are_told_by_value() {
        let made_up = [format!("x=ghp_{}", "a".repeat(36)), format!("AKIA{}", "B".repeat(16))];
        let shapes = ["postgres://u:p@db/x", "Bearer eyJa.b.c", "-----BEGIN EC PRIVATE KEY-----", "xoxb-1"];
        assert!(shapes.into_iter().chain(made_up.iter().map(String::as_str)).all(holds_secret));
        assert!(
            !["https://example.com:8080/a@b", "ssh://git@host/r", "ghp_short", "/usr/bin:/bin"]
                .into_iter()
                .any(holds_secret)
        );
    }
}
