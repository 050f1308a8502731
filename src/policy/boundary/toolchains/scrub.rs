//! Removes secrets, and settings that only work on the host, from a package manager's settings file.

use crate::boundary::secrets;

/// XML elements that hold nothing but logins and the host's proxies.
const SECRET_ELEMENTS: [&str; 3] = ["proxies", "packageSourceCredentials", "apikeys"];
/// Maven's elements with logins, or with names of the user's choosing.
const FREE_ELEMENTS: [&str; 2] = ["servers", "properties"];
/// How the names of Gradle's and Maven's own properties start.
const KNOWN_PROPERTIES: [&str; 6] = ["org.gradle.", "kotlin.", "android.", "maven.", "project.", "systemProp."];
/// Settings that mean nothing in a sandbox: the host's proxy, and its own folders for downloads.
const HOST_ONLY: [&str; 11] = [
    "proxy",
    "https-proxy",
    "http-proxy",
    "httpproxy",
    "httpsproxy",
    "proxyhost",
    "cache",
    "cache-dir",
    "store-dir",
    "localrepository",
    "gomodcache",
];

/// `text` without its secrets. Works on files of lines with keys and values (INI, TOML, YAML, properties),
/// and on XML. A login that only names one of the variables `given` stays.
pub(super) fn without_secrets(text: &str, given: &[&str]) -> String {
    let mut text = text.to_owned();
    for name in SECRET_ELEMENTS {
        while let Some(start) = text.find(&format!("<{name}>")) {
            let end = text[start..].find(&format!("</{name}>")).map_or(text.len(), |at| start + at + name.len() + 3);
            text.replace_range(start..end, "");
        }
    }
    for name in FREE_ELEMENTS {
        text = with_plain_leaves(&text, name);
    }
    let mut kept = String::new();
    // The indent of the last line, if that was dropped.
    let mut dropped_at = None;
    // The quote or backslash with which a dropped value runs on into this line.
    let mut continuation = None;
    for line in text.lines() {
        let indent = line.len() - line.trim_start().len();
        if let Some(end) = continuation {
            let goes_on = if end == "\\" { line.ends_with(end) } else { !line.contains(end) };
            if !goes_on {
                continuation = None;
            }
            continue;
        }
        // What is indented below a dropped line is the rest of its value.
        if dropped_at.is_some_and(|at| indent > at) && !line.trim_start().starts_with('<') {
            continue;
        }
        // Such an element is now on one line, and has only what is plain.
        if let Some(name) = FREE_ELEMENTS.iter().find(|name| line.starts_with(&format!("<{name}>")))
            && line.ends_with(&format!("</{name}>"))
        {
            kept.extend([line, "\n"]);
            continue;
        }
        if given.iter().any(|name| only_names(line, name)) {
            kept.extend([line, "\n"]);
            dropped_at = None;
            continue;
        }
        let line = secrets::without_logins(line);
        let is_comment = line.trim_start().starts_with(['#', ';']);
        dropped_at = if !is_comment && is_dropped(&line) { Some(indent) } else { None };
        if dropped_at.is_some() {
            continuation = ["\"\"\"", "'''"].into_iter().find(|quote| line.matches(quote).count() == 1);
            if continuation.is_none() && line.ends_with('\\') {
                continuation = Some("\\");
            }
        } else if !is_comment {
            kept.extend([&line, "\n"]);
        }
    }
    kept
}

/// Whether the line's value, or the password in its address, is just `${NAME}`, and nothing else in it is a secret.
fn only_names(line: &str, variable: &str) -> bool {
    let Some((before, after)) = line.split_once(&format!("${{{variable}}}")) else { return false };
    if before.ends_with(':') && after.starts_with('@') {
        return !is_dropped(&secrets::without_logins(line)) && line.matches('@').count() == 1;
    }
    let key = before.trim_end_matches([' ', '"', '\'']).strip_suffix(['=', ':']);
    key.is_some_and(|key| !key.contains('=') && !is_dropped(key)) && after.trim_matches([' ', '"', '\'']).is_empty()
}

/// As [`without_secrets`], for a file in which any name that is not known may be a password's.
pub(super) fn with_known_properties(text: &str) -> String {
    let is_kept =
        |line: &&str| line.split_once(['=', ':']).is_some_and(|(key, value)| is_plain(key.trim(), value.trim()));
    without_secrets(text, &[]).lines().filter(is_kept).flat_map(|line| [line, "\n"]).collect()
}

fn is_plain(key: &str, value: &str) -> bool {
    let is_known = key == "id" || KNOWN_PROPERTIES.iter().any(|start| key.starts_with(start));
    let is_small_number = value.len() <= 3 && secrets::is_number(value);
    is_known || is_small_number || is_reference(value) || secrets::is_switch(value) || secrets::is_bare_address(value)
}

/// As in `${env.TOKEN}`.
fn is_reference(value: &str) -> bool {
    let name = value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    name.is_some_and(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c)))
}

/// Empties each element in an `element` whose text is not plain, and drops comments and CDATA there.
fn with_plain_leaves(text: &str, element: &str) -> String {
    let start_tag = format!("<{element}>");
    let end_tag = format!("</{element}>");
    let mut sections = text.split(&start_tag);
    let mut kept = sections.next().unwrap_or_default().to_owned();
    for section in sections {
        let (inner, after) = section.split_once(&end_tag).unwrap_or((section, ""));
        kept.extend(["\n", &start_tag]);
        let mut rest = inner;
        while let Some((_, markup)) = rest.split_once('<') {
            let end = if markup.starts_with("!--") {
                "-->"
            } else if markup.starts_with('!') {
                "]]>"
            } else {
                ">"
            };
            let (tag, following) = markup.split_once(end).unwrap_or(("!", ""));
            rest = following;
            if !tag.starts_with('!') {
                let value = rest.split('<').next().unwrap_or_default().trim();
                let value = if is_plain(tag, value) && !secrets::is_secret("", value) { value } else { "" };
                kept.extend(["<", tag, ">", value]);
            }
        }
        kept.extend([&end_tag, "\n", after]);
    }
    kept
}

fn is_dropped(line: &str) -> bool {
    let is_name = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    let mut keys = Vec::new();
    for (at, _) in line.match_indices(['=', ':', '>']) {
        let key = line[..at].trim_end_matches([' ', '"', '\'']).rsplit(|c| !is_name(c)).next().unwrap_or_default();
        let value = line[at + 1..].trim_matches([' ', '"', '\'']).split(['<', '"', ',']).next().unwrap_or_default();
        keys.push((key, value));
    }
    // Yarn's first format has only a space between key and value.
    if let Some((key, value)) = line.trim().split_once(' ')
        && !value.starts_with(['=', ':'])
    {
        keys.push((key.trim_matches('"'), value));
    }
    let is_for_the_host = keys.first().is_some_and(|(key, _)| {
        HOST_ONLY.iter().any(|name| key.rsplit('.').next().is_some_and(|key| key.eq_ignore_ascii_case(name)))
    });
    let is_secret = |&(key, value): &(&str, &str)| {
        let is_authority = ["cert", "cafile", "ssl_verify"].contains(&key) && value.starts_with('/');
        let is_tag = line.contains(&format!("</{key}>")) && value.is_empty();
        let has_secret_name =
            secrets::is_secret(key, if value.is_empty() { "block" } else { value }) || key.ends_with("passphrase");
        !is_authority && !is_tag && has_secret_name && !line.trim_start().starts_with('[')
    };
    is_for_the_host || secrets::holds_secret(line) || keys.iter().any(is_secret)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn registries_stay_and_logins_go() {
        for (text, expected) in [
            (
                "registry=https://corp/\n//corp/:_authToken=hunter2\n;_auth=hunter2\n@a:registry=https://b/\n",
                "registry=https://corp/\n@a:registry=https://b/\n",
            ),
            (
                "[global]\nindex-url = https://me:hunter2@corp/simple\ncert = /a.pem\nproxy = p:1\n",
                "[global]\nindex-url = https://corp/simple\ncert = /a.pem\n",
            ),
            ("[registry]\ntoken = \"\"\"\nhunter2\n\"\"\"\ndefault = \"corp\"\n", "[registry]\ndefault = \"corp\"\n"),
            (
                "npmAuthToken: >\n  hunter2\nnpmRegistryServer: \"https://corp\"\n",
                "npmRegistryServer: \"https://corp\"\n",
            ),
            ("\"//corp/:_authToken\" \"hunter2\"\nregistry \"https://corp\"\n", "registry \"https://corp\"\n"),
            ("r = { url = \"https://corp\", password = \"hunter2\" }\n", ""),
            ("corpPassword=hun\\\nter2\norg.gradle.daemon=false\n", "org.gradle.daemon=false\n"),
            (
                "<a><servers>\n<password>hunter2</password></servers>\n<url>https://corp</url>\n<gpg.passphrase>hunter2</gpg.passphrase>\n</a>\n",
                "<a>\n<servers><password></password></servers>\n\n<url>https://corp</url>\n</a>\n",
            ),
            (
                "<properties>\n<mine>hunter2</mine><!-- <b>hunter2 --><a><![CDATA[hunter2]]></a><t>${env.T}</t></properties>",
                "\n<properties><mine></mine><a></a><t>${env.T}</t></properties>\n",
            ),
        ] {
            assert_eq!(without_secrets(text, &[]), expected);
        }
    }

    #[test]
    fn a_login_that_names_a_given_variable_stays() {
        let kept = "//corp/:_authToken=${T}\nnpmAuthToken: \"${T}\"\nindex-url = https://me:${T}@corp/simple\n";
        let dropped = "//corp/:_authToken=${OTHER}\n//corp/:_authToken=hunter2${T}\npassword=hunter2 token=${T}\n";
        assert_eq!(without_secrets(&format!("{kept}{dropped}"), &["T"]), kept);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_token_goes_whatever_is_before_it(before in "([a=:é\"'<> \\\\\n]|<servers>|://){0,20}") {
            let text = format!("{before}\n_authToken=hunter2\n");
            prop_assert!(!without_secrets(&text, &[]).contains("hunter2"));
        }
    }
}
