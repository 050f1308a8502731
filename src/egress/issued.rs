//! Finding the credentials that a host issues in reply to a secret. Nothing here touches the network.
//!
//! A reply may also hold a `token` that is only data, and which must arrive as it is. So a field counts only if the
//! request's path, or an expiry beside the field, says that it is a credential.

use std::io;

use cofferdam_base::notice::Notice;
use hyper::header::{self, HeaderMap};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use super::{Target, placeholder};

/// A longer body is not searched.
pub(super) const MAX_BODY: usize = 64 << 10;
const MIN_TOKEN: usize = 16;
const MAX_TOKEN: usize = 8 << 10;
/// In lower case, and without `_` and `-`.
const FIELDS: [&str; 11] = [
    "token",
    "accesstoken",
    "idtoken",
    "refreshtoken",
    "authtoken",
    "bearertoken",
    "sessiontoken",
    "clienttoken",
    "access",
    "refresh",
    "jwt",
];
/// Fields whose object may hold those.
const WRAPPERS: [&str; 5] = ["data", "auth", "result", "status", "credentials"];
const SIGNS_IN_FIELDS: [&str; 4] = ["expires", "expiration", "tokentype", "leaseduration"];
/// A word of the path ends with one of these, as `issueToken` and `oauth2` do.
const SIGNS_IN_PATH: [&str; 10] =
    ["token", "tokens", "auth", "oauth2", "authenticate", "login", "signin", "session", "sessions", "jwt"];
const HEADERS: [&str; 4] = ["authorization", "x-auth-token", "x-access-token", "x-subject-token"];

/// How to search one reply's body.
#[derive(Clone, Copy)]
pub(super) struct Search {
    format: Format,
    /// Whether the request's path is one at which hosts issue credentials.
    pub(super) is_login_path: bool,
}

#[derive(Clone, Copy)]
enum Format {
    Json,
    Form,
    /// The body may be a JSON Web Token.
    Bare,
}

impl Search {
    /// None if such a reply issues nothing in its body.
    pub(super) fn of(request_path: &str, reply: &HeaderMap) -> Option<Self> {
        let is_login_path = is_login_path(request_path);
        let content_type = reply.get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok()).unwrap_or_default();
        let format = if content_type.contains("json") {
            Format::Json
        } else if content_type.contains("x-www-form-urlencoded") {
            Format::Form
        } else if is_login_path && !content_type.contains("event-stream") {
            Format::Bare
        } else {
            return None;
        };
        Some(Self { format, is_login_path })
    }

    /// The credentials in a body that starts with `start`. None while more of it is needed.
    pub(super) fn tokens(self, start: &[u8], has_ended: bool) -> Option<Vec<String>> {
        let start = start.strip_prefix(b"\xef\xbb\xbf").unwrap_or(start).trim_ascii();
        let needs_more = || if has_ended || start.len() > MAX_BODY { Some(Vec::new()) } else { None };
        if start.is_empty() {
            return needs_more();
        }
        if start.starts_with(b"{") {
            // A stream of objects may never end, so the first one decides.
            return match serde_json::Deserializer::from_slice(start).into_iter().next() {
                Some(Ok(fields)) => Some(self.in_object(&fields)),
                Some(Err(error)) if error.is_eof() => needs_more(),
                Some(Err(_)) | None => Some(Vec::new()),
            };
        }
        let text = String::from_utf8_lossy(start);
        let bare = text.trim_matches('"');
        match self.format {
            Format::Form if has_ended => Some(self.in_object(&form_fields(&text))),
            Format::Form => needs_more(),
            _ if !self.is_login_path || !bare.bytes().zip(*b"eyJ").all(|(found, wanted)| found == wanted) => {
                Some(Vec::new())
            }
            _ if has_ended && is_token(bare) => Some(vec![bare.to_owned()]),
            _ => needs_more(),
        }
    }

    fn in_object(self, object: &Map<String, Value>) -> Vec<String> {
        let wrapped = WRAPPERS.iter().filter_map(|name| object.get(*name)?.as_object());
        let fields: Vec<(String, &Value)> = wrapped
            .chain([object])
            .flatten()
            .map(|(name, value)| (name.to_ascii_lowercase().replace(['_', '-'], ""), value))
            .collect();
        let has_sign = fields.iter().any(|(name, _)| SIGNS_IN_FIELDS.iter().any(|sign| name.starts_with(sign)));
        if !has_sign && !self.is_login_path {
            return Vec::new();
        }
        // Django's logins call their token `key`.
        let is_lone_key = |name: &str| name == "key" && self.is_login_path && fields.len() == 1;
        let named = fields.iter().filter(|(name, _)| FIELDS.contains(&name.as_str()) || is_lone_key(name));
        named.filter_map(|(_, value)| value.as_str()).filter(|text| is_token(text)).map(str::to_owned).collect()
    }
}

fn is_login_path(path: &str) -> bool {
    let path = percent_decode_str(path).decode_utf8_lossy().to_ascii_lowercase();
    let last_segments = path.rsplit('/').filter(|segment| !matches!(*segment, "" | ".")).take(2);
    let mut words = last_segments.flat_map(|segment| segment.split(|character: char| !character.is_alphanumeric()));
    words.any(|word| SIGNS_IN_PATH.iter().any(|sign| word.ends_with(sign)))
}

fn form_fields(text: &str) -> Map<String, Value> {
    let pairs = text.split('&').filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| (name.to_owned(), percent_decode_str(value).decode_utf8_lossy().into())).collect()
}

fn is_token(text: &str) -> bool {
    (MIN_TOKEN..=MAX_TOKEN).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic())
}

pub(super) fn in_headers(reply: &HeaderMap) -> Vec<String> {
    let values = HEADERS.iter().filter_map(|name| reply.get(*name)?.to_str().ok());
    let tokens = values.map(|value| value.strip_prefix("Bearer ").unwrap_or(value));
    tokens.filter(|token| is_token(token)).map(str::to_owned).collect()
}

/// Without it, a token that a command stores or passes on would fail for no visible reason.
pub(super) fn notice(issuer: &Target, secret: &str) -> Notice {
    Notice::hint(format_args!(
        "{issuer} issued a token: commands get a placeholder, which works only where {secret} does"
    ))
}

/// A signed JSON Web Token loses only its signature, since clients read its expiry.
pub(super) fn placeholder_for(token: &str) -> io::Result<String> {
    let is_signed = token.starts_with("eyJ") && token.matches('.').count() == 2;
    match token.rsplit_once('.') {
        Some((claims, signature)) if is_signed && signature.len() >= MIN_TOKEN => {
            Ok(format!("{claims}.{}", placeholder::random_for(signature.as_bytes())?))
        }
        _ => placeholder::random_for(token.as_bytes()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const TOKEN: &str = "eyJhbGciOi.eyJleHAiOjF9.c2lnbmF0dXJlLXNpZ25hdHVyZQ";

    fn search(path: &str, content_type: &str) -> Option<Search> {
        Search::of(path, &HeaderMap::from_iter([(header::CONTENT_TYPE, content_type.parse().unwrap())]))
    }

    fn finds(path: &str, content_type: &str, body: &str) -> bool {
        let body = body.replace("TOKEN", TOKEN);
        search(path, content_type).is_some_and(|it| it.tokens(body.as_bytes(), true).unwrap() == [TOKEN])
    }

    #[test]
    fn credentials_are_found_and_data_is_left() {
        assert!(finds("/v2/x", "application/json", r#"{"token": "TOKEN", "expires_in": 300}"#));
        assert!(finds("/oauth/token", "application/json", r#"{"accessToken": "TOKEN"}"#));
        assert!(finds("/v1/auth/approle/login", "application/json", r#"{"auth": {"client_token": "TOKEN"}}"#));
        assert!(finds("/x", "application/x-www-form-urlencoded", "access_token=TOKEN&token_type=bearer"));
        assert!(finds("/sts/issueToken", "text/plain", "TOKEN\n"));
        assert!(finds("/api/%6cogin/.//", "application/json", r#"{"refresh": "TOKEN"}"#));
        assert!(finds("/dj-rest-auth/login/", "application/json", r#"{"key": "TOKEN"}"#));
        assert!(!finds("/sessions/7", "application/json", r#"{"key": "TOKEN", "value": 1}"#));
        assert!(!finds("/authors/7", "application/json", r#"{"token": "TOKEN"}"#));
        assert!(!finds("/items/7", "application/json", r#"{"token": "TOKEN"}"#));
        assert!(!finds("/token", "application/json", r#"{"next_token": "TOKEN", "items": [{"token": "TOKEN"}]}"#));
        assert!(!finds("/raw/fixture.json", "text/plain", r#"{"token": "TOKEN", "expires_in": 300}"#));
    }

    #[test]
    fn a_stream_is_held_back_only_until_its_first_object_ends() {
        let search = search("/watch", "application/json").unwrap();
        assert_eq!(search.tokens(br#"{"type": "ADD"#, false), None);
        assert_eq!(search.tokens(br#"{"type": "ADDED"} {"ty"#, false), Some(Vec::new()));
        assert_eq!(search.tokens(br#"[{"text": "#, false), Some(Vec::new()));
    }

    #[test]
    fn a_web_token_keeps_its_claims() {
        let placeholder = placeholder_for(TOKEN).unwrap();
        assert!(placeholder.starts_with("eyJhbGciOi.eyJleHAiOjF9.") && placeholder != TOKEN);
        assert_eq!(placeholder.len(), TOKEN.len());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_start_of_a_body_is_passed_on_before_its_token_is_known(before in "[a-z]{0,8}", cut in 0..200usize) {
            let body = format!(r#" {{"x{before}": [1.5, true, "é"], "token": "{TOKEN}", "expires_in": 1}}"#);
            let start = &body.as_bytes()[..cut.min(body.len())];
            let found = search("/x", "application/json").unwrap().tokens(start, false);
            prop_assert!(found.is_none_or(|tokens| tokens == [TOKEN]));
        }
    }
}
