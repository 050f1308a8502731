//! Telling a secret variable by its name or by its value.

/// Anywhere in a name.
const SECRET_WORDS: [&str; 10] =
    ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "KEY", "AUTH", "CREDENTIAL", "CREDS", "PRIVATE", "CERT"];

const SECRET_NAMES: [&str; 12] = [
    "AWS_DEFAULT_REGION",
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

/// These have one of the words by accident, and tools need them.
const HARMLESS_STARTS: [&str; 5] = ["GIT_CONFIG_", "GIT_AUTHOR_", "SSL_CERT_", "NODE_EXTRA_CA_CERTS", "PIP_CERT"];

/// How well-known tokens start, and how many characters follow at the least.
const TOKENS: [(&str, usize); 17] = [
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

pub(crate) fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    !HARMLESS_STARTS.iter().any(|start| name.starts_with(start))
        && (SECRET_NAMES.contains(&name.as_str()) || SECRET_WORDS.iter().any(|word| name.contains(word)))
}

pub(crate) fn holds_secret(value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    let is_pem = value.contains("-----begin ") && (value.contains("private key") || value.contains("certificate"));
    is_pem
        || has_password_in_url(&value)
        || value.split(|c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c)).any(is_token)
}

fn has_password_in_url(value: &str) -> bool {
    value.split("://").skip(1).any(|rest| {
        let authority = rest.split(['/', ' ', '\n']).next().unwrap_or_default();
        authority
            .rsplit_once('@')
            .is_some_and(|(user, _)| user.split_once(':').is_some_and(|(_, password)| !password.is_empty()))
    })
}

fn is_token(word: &str) -> bool {
    let after = |start| word.find(start).map(|at| &word[at + str::len(start)..]);
    let is_web_token = after("eyj").is_some_and(|rest| rest.split('.').filter(|part| !part.is_empty()).count() >= 3);
    let follows = |rest: &str| rest.split('.').next().map_or(0, str::len);
    is_web_token || TOKENS.iter().any(|&(start, length)| after(start).is_some_and(|rest| follows(rest) >= length))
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
