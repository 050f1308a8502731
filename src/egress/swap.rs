//! Judging a request to a secret's host, and putting the secret in place of its placeholder. Nothing here touches the network.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cofferdam_policy::settings::{HostName, SecretRoute, Sourced};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use percent_encoding::percent_decode_str;

use super::Target;
use super::scrub::Replacement;
use super::vault::Credential;

/// The headers that carry a key, besides `Authorization`.
const KEY_HEADERS: [&str; 12] = [
    "x-api-key",
    "api-key",
    "apikey",
    "x-apikey",
    "x-goog-api-key",
    "x-auth-token",
    "x-access-token",
    "x-api-token",
    "private-token",
    "job-token",
    "x-vault-token",
    "ocp-apim-subscription-key",
];
/// Headers with which a server could take the request for another one, or for another user's.
const DROPPED_HEADERS: [&str; 13] = [
    "cookie",
    "proxy-authorization",
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
    "x-forwarded-host",
    "x-forwarded-server",
    "x-host",
    "forwarded",
    "sec-websocket-extensions",
    "trailer",
];

const GIT_FETCH: &str = "application/x-git-upload-pack-request";

/// Why a request is not sent.
#[derive(Debug, PartialEq)]
pub(super) enum Refusal<'a> {
    /// The request names another host than the one connected to.
    OtherHost,
    /// A server may answer this method with the request's own headers.
    Method,
    /// The method or path is outside the limits of this route.
    Limits(&'a Sourced<SecretRoute>),
}

#[derive(Default)]
pub(super) struct Swapped<'a> {
    /// The routes whose secrets are now in the request.
    pub(super) used: Vec<&'a Sourced<SecretRoute>>,
    /// Each Basic credential as it is sent, and as the command gave it.
    pub(super) basic_forms: Vec<Replacement>,
    /// A header that held a credential which is not one of ours.
    pub(super) foreign: Option<HeaderName>,
}

/// `credentials` are those that may go to `target`.
pub(super) fn swap<'a>(
    request: &mut Parts,
    target: &Target,
    credentials: &[&'a Credential],
) -> Result<Swapped<'a>, Refusal<'a>> {
    if !is_addressed_to(request, target) {
        return Err(Refusal::OtherHost);
    }
    if ["TRACE", "TRACK", "CONNECT"].iter().any(|method| request.method.as_str().eq_ignore_ascii_case(method)) {
        return Err(Refusal::Method);
    }
    for name in DROPPED_HEADERS {
        request.headers.remove(name);
    }
    let mut swapped = Swapped::default();
    for (name, given) in take_credentials(&mut request.headers, credentials) {
        let try_credential =
            |credential: &&'a Credential| Some((*credential, header_with_secret(&name, given.as_bytes(), credential)?));
        let matching: Vec<_> = credentials.iter().filter_map(try_credential).collect();
        let permitted = matching.iter().find(|(credential, _)| permits(&credential.route.value, request));
        match (permitted, matching.first()) {
            (Some(_), _) if request.headers.contains_key(&name) => {}
            (Some((credential, (value, basic_form))), _) => {
                request.headers.insert(name, value.clone());
                // Some clients send one key in two headers.
                if !swapped.used.contains(&&credential.route) {
                    swapped.used.push(&credential.route);
                }
                if let Some(form) = basic_form {
                    swapped.basic_forms.push(form.clone());
                }
            }
            (None, Some((credential, _))) => return Err(Refusal::Limits(&credential.route)),
            (None, None) => swapped.foreign = Some(name),
        }
    }
    request.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    Ok(swapped)
}

fn is_addressed_to(request: &Parts, target: &Target) -> bool {
    let hosts: Vec<_> = request.headers.get_all(header::HOST).iter().collect();
    match (&hosts[..], request.uri.authority()) {
        ([host], None) => match host.to_str().ok().and_then(HostName::parse_with_port) {
            Some((host, port)) => host == target.host && port.or(Some(443)) == target.port,
            None => false,
        },
        _ => false,
    }
}

fn take_credentials(headers: &mut HeaderMap, credentials: &[&Credential]) -> Vec<(HeaderName, HeaderValue)> {
    let is_named =
        |name: &HeaderName| credentials.iter().any(|it| it.route.value.header.as_deref() == Some(name.as_str()));
    let is_credential =
        |name: &HeaderName| name == header::AUTHORIZATION || KEY_HEADERS.contains(&name.as_str()) || is_named(name);
    let taken: Vec<_> = headers
        .iter()
        .filter(|(name, _)| is_credential(name))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    for (name, _) in &taken {
        headers.remove(name);
    }
    taken
}

/// The header with the secret in it, and any Basic form. None unless `given` is exactly a use of the placeholder.
fn header_with_secret(
    name: &HeaderName,
    given: &[u8],
    credential: &Credential,
) -> Option<(HeaderValue, Option<Replacement>)> {
    let placeholder = credential.placeholder.as_bytes();
    let value = credential.value.expose();
    let is_its_header =
        KEY_HEADERS.contains(&name.as_str()) || credential.route.value.header.as_deref() == Some(name.as_str());
    if name != header::AUTHORIZATION && !is_its_header {
        return None;
    }
    let (scheme, rest) = given.split_at(given.iter().position(|&byte| byte == b' ').map_or(0, |space| space + 1));
    let (text, basic_form) = match scheme.to_ascii_lowercase().as_slice() {
        b"" | b"bearer " | b"token " if rest == placeholder => (value.to_vec(), None),
        b"basic " if name == header::AUTHORIZATION => {
            let login = BASE64_STANDARD.decode(rest).ok()?;
            let (user, password) = login.split_at(login.iter().position(|&byte| byte == b':')?);
            let login = if login == placeholder {
                value.to_vec()
            } else if password[1..] == *placeholder {
                [user, b":", value].concat()
            } else if user == placeholder {
                [value, password].concat()
            } else {
                return None;
            };
            let encoded = BASE64_STANDARD.encode(login).into_bytes();
            (encoded.clone(), Some((encoded, rest.to_vec())))
        }
        _ => return None,
    };
    let mut header = HeaderValue::from_bytes(&[scheme, &text].concat()).ok()?;
    header.set_sensitive(true);
    Some((header, basic_form))
}

fn permits(route: &SecretRoute, request: &Parts) -> bool {
    if route.methods.is_empty() && route.paths.is_empty() {
        return true;
    }
    let Some(segments) = path_segments(request.uri.path()) else { return false };
    let allows_method = |method: &str| route.methods.iter().any(|it| it == method);
    let is_fetch = request.method == hyper::Method::POST
        && segments.last().is_some_and(|last| last == "git-upload-pack")
        && request.uri.query().is_none()
        && request.headers.get_all(header::CONTENT_TYPE).iter().eq([GIT_FETCH])
        && allows_method("GET");
    let query = percent_decode_str(request.uri.query().unwrap_or_default()).decode_utf8_lossy();
    // A WebSocket can do anything, and some servers take a method from the query.
    let is_disguised =
        request.headers.contains_key(header::UPGRADE) || query.split(['&', ';']).any(|it| it.starts_with("_method="));
    let is_below = |path: &String| {
        let pattern = path_segments(path).unwrap_or_else(|| vec![String::new()]);
        pattern.len() <= segments.len()
            && pattern.iter().zip(&segments).all(|(wanted, segment)| wanted == "*" || wanted == segment)
    };
    let is_method_allowed =
        route.methods.is_empty() || ((allows_method(request.method.as_str()) || is_fetch) && !is_disguised);
    is_method_allowed && (route.paths.is_empty() || route.paths.iter().any(is_below))
}

/// The decoded segments of `path`, or `None` if some server could read it as another path.
fn path_segments(path: &str) -> Option<Vec<String>> {
    let rest = path.strip_prefix('/')?;
    let mut segments = Vec::new();
    if rest.is_empty() {
        return Some(segments);
    }
    for raw in rest.strip_suffix('/').unwrap_or(rest).split('/') {
        let segment = percent_decode_str(raw).decode_utf8().ok()?;
        let climbs = |piece: &str| piece.trim_matches(['.', ' ']).is_empty();
        if segment.split('/').any(climbs) || segment.contains(|c: char| c.is_control() || "%\\;".contains(c)) {
            return None;
        }
        segments.push(segment.into_owned());
    }
    Some(segments)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn is_permitted(route: &str, method: &str, path: &str) -> bool {
        let request =
            hyper::Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, GIT_FETCH).body(());
        request.is_ok_and(|request| permits(&format!("T@a.test{route}").parse().unwrap(), &request.into_parts().0))
    }

    #[test]
    fn paths_are_judged_step_by_step() {
        for path in ["/repos/me", "/repos/me/", "/repos/%6de/x?y=..", "/repos/me/a%2Fb", "/v/1/items/2"] {
            assert!(is_permitted("/repos/me,path=/v/*/items", "GET", path), "{path}");
        }
        for path in [
            "/repos",
            "/repos/mean",
            "/repos/me/../you",
            "/repos/me/%2e%2e/you",
            "/repos/me/..%2Fyou",
            "/repos/me/%252e%252e/you",
            "/repos/me/..;/you",
            "/repos/me/..%5cyou",
            "//repos/me",
            "/repos/me//x",
            "/repos%2Fme",
            "/REPOS/me",
            "/repos/me/%00",
            "*",
        ] {
            assert!(!is_permitted("/repos/me", "GET", path), "{path}");
        }
    }

    #[test]
    fn read_only_lets_git_fetch_and_nothing_write() {
        let permitted = |method, path| is_permitted(",read-only", method, path);
        assert!(!permitted("POST", "/files/git-upload-pack?content=x"));
        assert!(permitted("GET", "/") && permitted("HEAD", "/x") && permitted("POST", "/r.git/git-upload-pack"));
        assert!(
            !permitted("POST", "/r.git/git-receive-pack")
                && !permitted("POST", "/x?/git-upload-pack")
                && !permitted("get", "/")
        );
        assert!(
            !permitted("POST", "/x;/git-upload-pack")
                && !permitted("DELETE", "/git-upload-pack")
                && !permitted("GET", "/?%5Fmethod=PUT")
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_permitted_path_leaves_its_folder_however_it_is_decoded(path in r"/ok(/|\.|%2e|%2f|%25|%5c|;|a){0,8}") {
            let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().replace('\\', "/");
            let twice = decoded(&decoded(&path));
            let stays = format!("{twice}/").starts_with("/ok/") && !twice.split('/').any(|it| it == "..");
            prop_assert!(!is_permitted("/ok", "GET", &path) || stays);
        }
    }
}
