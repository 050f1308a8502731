//! Judging a request to a secret's host, and putting the secret in place of its placeholder. Nothing here touches the network.

use cofferdam_policy::settings::{HostName, SecretRoute, Sourced};
use hyper::Version;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use percent_encoding::percent_decode_str;

use super::Target;
use super::keyring::Credential;
use super::login::Login;
use super::scrub::Replacement;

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
    /// The credentials that are now in the request.
    pub(super) used: Vec<&'a Credential>,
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
        let Some(mut login) = Login::read(&name, &given) else {
            swapped.foreign = Some(name);
            continue;
        };
        let named: Vec<_> = credentials
            .iter()
            .copied()
            .filter(|it| may_carry(&name, &it.route.value) && login.holds(&it.placeholder))
            .collect();
        if named.is_empty() || !login.holds_nothing_but(named.iter().map(|it| it.placeholder.as_str())) {
            swapped.foreign = Some(name);
            continue;
        }
        let permitted = permitted_of(&named, request)?;
        for credential in &permitted {
            login.put_in(&credential.placeholder, credential.value.expose());
        }
        if request.headers.contains_key(&name) {
            continue;
        }
        let Some((value, basic_form)) = login.write() else { continue };
        request.headers.insert(name, value);
        swapped.basic_forms.extend(basic_form);
        for credential in permitted {
            // Some clients send one key in two headers.
            if !swapped.used.iter().any(|used| used.placeholder == credential.placeholder) {
                swapped.used.push(credential);
            }
        }
    }
    request.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    request.headers.remove("grpc-accept-encoding");
    Ok(swapped)
}

/// For each placeholder among `named`, a credential whose limits allow the request.
fn permitted_of<'a>(named: &[&'a Credential], request: &Parts) -> Result<Vec<&'a Credential>, Refusal<'a>> {
    let mut permitted: Vec<&Credential> = Vec::new();
    for credential in named.iter().filter(|it| permits(&it.route.value, request)) {
        if !permitted.iter().any(|other| other.placeholder == credential.placeholder) {
            permitted.push(credential);
        }
    }
    match named.iter().find(|it| !permitted.iter().any(|other| other.placeholder == it.placeholder)) {
        Some(refused) => Err(Refusal::Limits(&refused.route)),
        None => Ok(permitted),
    }
}

fn may_carry(name: &HeaderName, route: &SecretRoute) -> bool {
    name == header::AUTHORIZATION
        || KEY_HEADERS.contains(&name.as_str())
        || route.header.as_deref() == Some(name.as_str())
}

fn is_addressed_to(request: &Parts, target: &Target) -> bool {
    let mut named: Vec<&str> =
        request.headers.get_all(header::HOST).iter().map(|host| host.to_str().unwrap_or_default()).collect();
    match request.uri.authority() {
        Some(authority) if request.version == Version::HTTP_2 => named.push(authority.as_str()),
        None if named.len() == 1 => {}
        _ => return false,
    }
    named.into_iter().all(|text| match HostName::parse_with_port(text) {
        // The loopback has several names.
        Some((host, port)) if host.is_local() && target.host.is_local() => port.is_none() || port == target.port,
        Some((host, port)) => host == target.host && port.or(Some(443)) == target.port,
        None => false,
    })
}

fn take_credentials(headers: &mut HeaderMap, credentials: &[&Credential]) -> Vec<(HeaderName, HeaderValue)> {
    let is_credential = |name: &HeaderName| credentials.iter().any(|it| may_carry(name, &it.route.value));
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
