//! Giving commands the user's settings for package managers, such as a company's registry, without their secrets.

use std::path::Path;

use cofferdam_base::files::{decode_text, is_absence, list, read_limited};
use cofferdam_base::notice::Notice;

use super::place::{in_private_home, parts};
use super::table::{Part, Place};
use crate::boundary::rules::Exposure;
use crate::boundary::variables::AUTHORITIES;
use crate::boundary::{Draft, Seed, path, secrets};

const MAX_FILE: u64 = 1 << 20;
const MAX_BUNDLE: u64 = 8 << 20;
const MAX_CERTIFICATES: usize = 1024;
/// XML elements that hold nothing but logins and the host's proxies.
const SECRET_ELEMENTS: [&str; 4] = ["servers", "proxies", "packageSourceCredentials", "apikeys"];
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

pub(in crate::boundary) fn carry(draft: &mut Draft<'_>, has_host_tools: bool) {
    for part in parts() {
        match part {
            Part::Settings(place) => carry_file(draft, place, has_host_tools),
            Part::HostSettings(place) if has_host_tools => carry_file(draft, place, has_host_tools),
            _ => {}
        }
    }
}

fn carry_file(draft: &mut Draft<'_>, place: Place, has_host_tools: bool) {
    let host = &draft.settings.host;
    let (Some(usual), Some(looked_for)) = (place.usual(), place.on(host)) else { return };
    let moved =
        usual.strip_prefix(".config").ok().zip(host.path("XDG_CONFIG_HOME")).map(|(rest, base)| base.join(rest));
    let file = moved.filter(|_| host.path(place.0).is_none()).unwrap_or_else(|| looked_for.clone());
    let Some(found) = draft.showable(&file).filter(|found| !draft.rules.has_chosen_denial(&found.real)) else { return };
    if draft.rules.exposure(&found.real).shows_host() {
        return;
    }
    let text = match read_limited(&found.real, MAX_FILE).and_then(|bytes| decode_text(&bytes)) {
        Ok(text) => without_secrets(&text),
        Err(error) if is_absence(&error) || error.kind() == std::io::ErrorKind::InvalidInput => return,
        Err(error) => {
            return draft
                .notices
                .push(Notice::warning(format_args!("commands do not get {}: {error}", file.display())));
        }
    };
    for named in text.lines().filter_map(|line| line.split_once(['=', ':', ' '])).map(|(_, value)| value) {
        let named = Path::new(named.trim_matches([' ', '=', '"', '\'']));
        if named.is_absolute() && named.is_file() {
            show_certificates(draft, named);
        }
    }
    let is_usual = !has_host_tools || !draft.has_mounts;
    match if is_usual { Some(usual.clone()) } else { in_private_home(draft, &looked_for) } {
        Some(name) => {
            if !draft.has_mounts && host.path(place.0).is_some() && place.2.is_empty() {
                draft.set(place.0, draft.home_inside.join(&usual));
            }
            draft.seeds.push(Seed::File { name, content: text.into_bytes() });
        }
        None if found.real == looked_for && draft.rules.exposure(&found.real) != Exposure::Read => {
            draft.replace_content(&found.real, text.into_bytes(), "commands get a copy of it without its secrets");
        }
        None => {}
    }
}

/// Shows what the variables for authorities' certificates name.
pub(in crate::boundary) fn show_authorities(draft: &mut Draft<'_>, has_host_tools: bool) {
    let host = &draft.settings.host;
    let mut named: Vec<_> = AUTHORITIES.into_iter().filter_map(|name| host.path(name)).collect();
    named.sort();
    named.dedup();
    // An image has its own at the system's paths, where ours would keep it from renewing them.
    for path in named.iter().filter(|path| has_host_tools || !(path.starts_with("/etc") || path.starts_with("/usr"))) {
        show_certificates(draft, path);
    }
}

fn show_certificates(draft: &mut Draft<'_>, named: &Path) {
    let Ok(found) = path::resolve(named) else { return };
    if draft.rules.exposure(&found.real).shows_host() || draft.rules.has_chosen_denial(&found.real) {
        return;
    }
    let is_public = |file: &Path| {
        let text = read_limited(file, MAX_BUNDLE).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        text.is_ok_and(|text| text.contains("CERTIFICATE-----") && !text.contains("PRIVATE KEY"))
    };
    let is_all_public = match list(&found.real) {
        Ok(files) if found.real.is_dir() => {
            files.len() <= MAX_CERTIFICATES && files.iter().all(|(file, _)| is_public(file))
        }
        Ok(_) | Err(_) => is_public(&found.real),
    };
    if is_all_public && draft.is_copy {
        let host = &draft.settings.host;
        let variables = AUTHORITIES.into_iter().filter(|name| host.path(name).is_some_and(|path| path == named));
        for (name, content) in variables.filter_map(|name| Some((name, read_limited(named, MAX_BUNDLE).ok()?))) {
            draft.support_files.push((name, content));
            draft.set(name, Path::new(cofferdam_protocol::SUPPORT).join(name));
        }
    } else if is_all_public {
        draft.show(named, "it holds the certificates of authorities that you trust");
    }
}

/// For files of lines with keys and values (INI, TOML, YAML, properties), and for XML.
fn without_secrets(text: &str) -> String {
    let mut text = text.to_owned();
    for name in SECRET_ELEMENTS {
        while let Some(start) = text.find(&format!("<{name}>")) {
            let end = text[start..].find(&format!("</{name}>")).map_or(text.len(), |at| start + at + name.len() + 3);
            text.replace_range(start..end, "");
        }
    }
    let (mut kept, mut dropped_at, mut closer) = (String::new(), None, None);
    for line in text.lines() {
        let indent = line.len() - line.trim_start().len();
        if let Some(end) = closer {
            let goes_on = if end == "\\" { line.ends_with(end) } else { !line.contains(end) };
            closer = closer.filter(|_| goes_on);
            continue;
        }
        // What is indented below a dropped line is the rest of its value.
        if dropped_at.is_some_and(|at| indent > at) && !line.trim_start().starts_with('<') {
            continue;
        }
        let line = secrets::without_logins(line);
        let is_comment = line.trim_start().starts_with(['#', ';']);
        dropped_at = (!is_comment && is_dropped(&line)).then_some(indent);
        if dropped_at.is_some() {
            closer = ["\"\"\"", "'''"].into_iter().find(|quote| line.matches(quote).count() == 1);
            closer = closer.or(line.ends_with('\\').then_some("\\"));
        } else if !is_comment {
            kept.extend([&line, "\n"]);
        }
    }
    kept
}

fn is_dropped(line: &str) -> bool {
    let is_name = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    let mut keys = Vec::new();
    for (at, _) in line.match_indices(['=', ':', '>']) {
        let key = line[..at].trim_end_matches([' ', '"', '\'']).rsplit(|c| !is_name(c)).next().unwrap_or_default();
        keys.push((
            key,
            line[at + 1..].trim_matches([' ', '"', '\'']).split(['<', '"', ',']).next().unwrap_or_default(),
        ));
    }
    // Yarn's first format has only a space between the two.
    keys.extend(
        line.trim()
            .split_once(' ')
            .filter(|(_, value)| !value.starts_with(['=', ':']))
            .map(|(key, value)| (key.trim_matches('"'), value)),
    );
    let is_for_the_host = keys.first().is_some_and(|(key, _)| {
        HOST_ONLY.iter().any(|name| key.rsplit('.').next().is_some_and(|key| key.eq_ignore_ascii_case(name)))
    });
    let is_secret = |&(key, value): &(&str, &str)| {
        let is_authority = ["cert", "cafile", "ssl_verify"].contains(&key) && value.starts_with('/');
        let is_tag = line.contains(&format!("</{key}>")) && value.is_empty();
        let is_named =
            secrets::is_secret(key, if value.is_empty() { "block" } else { value }) || key.ends_with("passphrase");
        !is_authority && !is_tag && is_named && !line.trim_start().starts_with('[')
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
                "<a>\n<url>https://corp</url>\n</a>\n",
            ),
        ] {
            assert_eq!(without_secrets(text), expected);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_token_goes_whatever_is_before_it(before in "([a=:é\"'<> \\\\\n]|<servers>|://){0,20}") {
            let text = format!("{before}\n_authToken=hunter2\n");
            prop_assert!(!without_secrets(&text).contains("hunter2"));
        }
    }
}
