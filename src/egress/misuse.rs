//! Telling why a request went without its secret. Nothing here touches the network.

use cofferdam_base::notice::{Goal, Notice};
use cofferdam_base::remedy::Remedy;
use hyper::header::{self, HeaderName};
use hyper::http::request::Parts;

use super::Target;
use super::keyring::Credential;

/// In lower case. Any of these in `Authorization`, or in a query, shows that a key has signed the request.
const SIGNATURE_SIGNS: [&str; 6] = ["signature=", "hmac", "aws ", "digest ", "sharedkey", "hawk "];

/// Why a secret was not put into a request.
#[derive(Debug, PartialEq)]
pub(super) enum Misuse {
    Signed,
    InAddress,
    InHeader(HeaderName),
    InBody,
}

fn holds(text: &[u8], credential: &Credential) -> bool {
    text.windows(credential.placeholder.len()).any(|piece| piece == credential.placeholder.as_bytes())
}

/// For a request as the command sent it, into which no secret could be put. Also returns the secret concerned.
pub(super) fn find<'a>(head: &Parts, body: &[u8], credentials: &[&'a Credential]) -> Option<(Misuse, &'a Credential)> {
    let address = head.uri.to_string();
    let authorization = head.headers.get(header::AUTHORIZATION).and_then(|it| it.to_str().ok());
    let signed = authorization.unwrap_or_default().to_ascii_lowercase();
    let has_signed_address = address.to_ascii_lowercase().contains("signature=");
    let held_by = |text: &[u8]| credentials.iter().copied().find(|credential| holds(text, credential));
    if SIGNATURE_SIGNS.iter().any(|sign| signed.contains(sign)) {
        return Some((Misuse::Signed, credentials.first()?));
    }
    if let Some(credential) = held_by(address.as_bytes()) {
        return Some((if has_signed_address { Misuse::Signed } else { Misuse::InAddress }, credential));
    }
    for (name, value) in &head.headers {
        if let Some(credential) = held_by(value.as_bytes()) {
            return Some((Misuse::InHeader(name.clone()), credential));
        }
    }
    Some((Misuse::InBody, held_by(body)?))
}

impl Misuse {
    pub(super) fn hint(&self, secret: &str, target: &Target) -> Notice {
        let outside = "or run this outside the sandbox";
        let (cause, remedy) = match self {
            Self::Signed => (
                "the request is signed with it, and commands have only a stand-in".to_owned(),
                format!("use a bearer token, {outside}"),
            ),
            Self::InAddress => {
                ("it is in the URL, where no secret is put".to_owned(), format!("send it in a header, {outside}"))
            }
            Self::InBody => (
                "it is in the request's body, where no secret is put".to_owned(),
                format!("send it in a header, {outside}"),
            ),
            Self::InHeader(name) if name == header::AUTHORIZATION || name == header::COOKIE => (
                format!("its {name} header could hold another login too"),
                format!("send the token alone, after its scheme, {outside}"),
            ),
            Self::InHeader(name) => {
                (format!("the header {name} is not known to carry a key"), format!("add ,header={name} to the secret"))
            }
        };
        Notice::hint(format_args!("{target} did not get {secret}: {cause}"))
            .with_remedy(Goal::Unstated, Remedy::words(remedy))
    }
}
