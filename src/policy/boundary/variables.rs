//! Which of the caller's variables are kept from commands as secrets.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use cofferdam_base::notice::Notice;

use super::secrets;
use crate::settings::{EnvRule, ExecutionPolicy};

pub type Variables = BTreeMap<OsString, OsString>;

/// Each names a file or a folder of authorities' certificates.
pub(super) const CA_VARIABLES: [&str; 17] = [
    "AWS_CA_BUNDLE",
    "BUNDLE_SSL_CA_CERT",
    "CARGO_HTTP_CAINFO",
    "CONDA_SSL_VERIFY",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GIT_SSL_CAPATH",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HEX_CACERTS_PATH",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
];
/// A variable with one of these in its name only loses its login. Without it, a tool would use the public registry.
const REGISTRY_WORDS: [&str; 5] = ["INDEX", "REGISTRY", "GOPROXY", "MIRROR", "FIND_LINKS"];
/// How the names start of what shells' add-ons keep for themselves.
const TOOLS_OWN: [&str; 5] = ["_", "ATUIN_", "DIRENV_", "GIT_CONFIG_", "STARSHIP_"];
/// The same for agents.
const AGENTS_OWN: [&str; 4] = ["ANTHROPIC_", "CLAUDE_", "CODEX_", "GEMINI_"];
const MAX_NAMED: usize = 8;
const MAX_GIT_SETTINGS: usize = 1024;

/// The caller's variables as far as commands may see them.
pub(super) fn without_secrets(caller: &Variables) -> Variables {
    let mut kept = Variables::new();
    for (name, value) in caller {
        let text = name.to_string_lossy();
        let mut shown = value.clone();
        if let Some(value) = value.to_str()
            && value.contains('@')
            && REGISTRY_WORDS.iter().any(|word| text.to_ascii_uppercase().contains(word))
        {
            shown = secrets::without_logins(value).into();
        }
        let is_authority = CA_VARIABLES.contains(&&*text) && shown.as_encoded_bytes().starts_with(b"/");
        if is_authority || !secrets::is_secret(&text, &shown.to_string_lossy()) {
            kept.insert(name.clone(), shown);
        }
    }
    for set in secrets::SETS {
        if set.iter().map(OsStr::new).any(|name| caller.contains_key(name) && !kept.contains_key(name)) {
            kept.retain(|name, _| !set.iter().any(|member| name == member));
        }
    }
    renumber_git_settings(caller, &mut kept);
    kept
}

/// Drops the secret `GIT_CONFIG_*` pairs and closes the gaps. Git refuses to run if a counted pair is missing.
fn renumber_git_settings(caller: &Variables, kept: &mut Variables) {
    const COUNT: &str = "GIT_CONFIG_COUNT";
    let Some(count) = caller.get(OsStr::new(COUNT)).and_then(|count| count.to_str()?.parse::<usize>().ok()) else {
        return;
    };
    let names = |index: usize| ["KEY", "VALUE"].map(|part| OsString::from(format!("GIT_CONFIG_{part}_{index}")));
    let mut next = 0;
    for index in 0..count.min(MAX_GIT_SETTINGS) {
        if let [Some(key), Some(value)] = names(index).map(|name| kept.remove(&name))
            && !is_secret_git_setting(&key.to_string_lossy(), &value.to_string_lossy())
        {
            kept.extend(names(next).into_iter().zip([key, value]));
            next += 1;
        }
    }
    kept.insert(COUNT.into(), next.to_string().into());
}

/// `key` is whole, as in `url.ADDRESS.insteadOf`.
pub(super) fn is_secret_git_setting(key: &str, value: &str) -> bool {
    let name = key.rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
    let has_login = |text: &str| secrets::without_logins(text) != text || secrets::holds_secret(text);
    let has_secret_name = !key.starts_with("alias.") && !name.ends_with("key") && secrets::is_secret(&name, value);
    let sets_secret = value.to_ascii_lowercase().contains("password=") || value.contains("Authorization:");
    has_login(key)
        || has_login(value)
        || has_secret_name
        || sets_secret
        || name == "extraheader"
        || name.ends_with("pass")
}

/// The names of the caller's variables that commands under `policy` do not get, since they may be secrets.
pub fn removed_variables(caller: &Variables, policy: &ExecutionPolicy) -> Vec<String> {
    let kept = without_secrets(caller);
    let is_given = |name: &OsString| {
        policy.env.iter().any(|rule| matches!(&rule.value, EnvRule::Pass(it) | EnvRule::Set(it, _) if it == name))
    };
    let removed = caller.keys().filter(|name| !kept.contains_key(*name) && !is_given(name));
    removed.map(|name| name.to_string_lossy().into_owned()).collect()
}

/// Names what commands do not get and may miss, which is no path, no session's id and nothing that `policy` deals with.
pub(super) fn notice_of_withheld(caller: &Variables, policy: &ExecutionPolicy, is_for_agent: bool) -> Option<Notice> {
    let is_chosen = |name: &String| {
        policy.secrets.iter().any(|route| route.value.name == *name)
            || policy.env.iter().any(|rule| matches!(&rule.value, EnvRule::Remove(it) if it == name.as_str()))
    };
    let is_path = |name: &String| caller.get(OsStr::new(name)).is_some_and(|value| Path::new(value).has_root());
    let is_a_tools_own = |name: &String| TOOLS_OWN.iter().any(|start| name.starts_with(start)) || name.ends_with("_ID");
    let mut names = removed_variables(caller, policy);
    names.retain(|name| !is_chosen(name) && !is_path(name) && !is_a_tools_own(name));
    names.retain(|name| !is_for_agent || !AGENTS_OWN.iter().any(|start| name.starts_with(start)));
    let more = names.len().saturating_sub(MAX_NAMED);
    names.truncate(MAX_NAMED);
    if names.is_empty() {
        return None;
    }
    let more = if more > 0 { format!(" and {more} more") } else { String::new() };
    let names = names.join(", ");
    Some(Notice::info(format_args!("withheld as secrets: {names}{more}; --env NAME passes one on")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(text: &str) -> Variables {
        text.split_whitespace()
            .filter_map(|it| it.split_once('='))
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    #[test]
    fn removing_one_leaves_the_others_usable() {
        let caller = "GIT_CONFIG_COUNT=2 GIT_CONFIG_KEY_0=http.extraHeader GIT_CONFIG_VALUE_0=x GIT_CONFIG_KEY_1=a.b \
                      GIT_CONFIG_VALUE_1=c PIP_INDEX_URL=https://u:p@corp/simple AWS_ACCESS_KEY_ID=1 AWS_SECRET_ACCESS_KEY=abc";
        let kept = "GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=a.b GIT_CONFIG_VALUE_0=c PIP_INDEX_URL=https://corp/simple";
        assert_eq!(without_secrets(&variables(caller)), variables(kept));
    }
}
