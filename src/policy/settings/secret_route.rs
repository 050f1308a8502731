//! Which secret goes to which host, and how that is spelt.

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::str::FromStr;

use cofferdam_base::error::{Error, Result};
use cofferdam_os::os_path;
use serde::{Deserialize, Serialize};

use super::network::Hosts;
use super::{Domain, Host, HostName, Secret};

const HTTPS_PORT: u16 = 443;
const READ_ONLY_METHODS: [&str; 3] = ["GET", "HEAD", "OPTIONS"];
const MAX_ITEMS: usize = 64;
const MAX_TEXT_BYTES: usize = 2048;
/// Names below these domains belong to many customers, though the public suffix list has only deeper names.
const MULTI_TENANT_DOMAINS: [&str; 6] =
    ["amazonaws.com", "azure.com", "windows.net", "googleusercontent.com", "aliyuncs.com", "oraclecloud.com"];
/// These headers decide where a request goes or how it is read.
const RESERVED_HEADERS: [&str; 8] =
    ["host", "content-length", "transfer-encoding", "connection", "upgrade", "te", "accept-encoding", "expect"];
const SYNTAX_REMEDY: &str =
    "write NAME@HOST[:PORT][/PATH], and then any of ,read-only ,method=M ,path=/P ,header=H and ,user=U";

/// Lets commands use a token with one host over HTTPS, without having it. They get a placeholder in the variable
/// `NAME`, which the host replaces in their requests.
///
/// Parses from `NAME@HOST[:PORT][/PATH]`, followed by any of `,read-only`, `,method=M`, `,path=/P`, `,header=H` and
/// `,user=U`. The value is that of the caller's variable `NAME`, unless it is given another source.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SecretRoute {
    #[doc(hidden)]
    pub name: String,
    #[doc(hidden)]
    pub domain: Domain,
    #[doc(hidden)]
    pub source: SecretSource,
    /// A header, in lower case, that may carry the placeholder besides the usual headers.
    #[doc(hidden)]
    pub header: Option<String>,
    /// The user name for git, where a URL has none.
    #[doc(hidden)]
    pub user: Option<String>,
    /// An empty list allows any method. The same goes for `paths`.
    #[doc(hidden)]
    pub methods: Vec<String>,
    #[doc(hidden)]
    pub paths: Vec<String>,
    #[serde(skip)]
    #[doc(hidden)]
    pub value: Option<Secret>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SecretSource {
    Variable,
    File(#[serde(with = "os_path")] PathBuf),
    Command(String),
    /// A library caller gave the value, which is lost when the route is serialised.
    Given,
}

impl SecretRoute {
    /// Takes the value from the file at this absolute path, which commands then cannot read.
    pub fn file(self, path: impl Into<PathBuf>) -> Self {
        Self { source: SecretSource::File(path.into()), value: None, ..self }
    }

    /// Takes the value from what this shell line prints. It runs on the host, in `/`, once for a session.
    pub fn command(self, line: impl Into<String>) -> Self {
        Self { source: SecretSource::Command(line.into()), value: None, ..self }
    }

    /// Gives the value itself. That works for a `Session`, and cannot reach a
    /// `NamedSession`.
    pub fn value(self, value: Secret) -> Self {
        Self { source: SecretSource::Given, value: Some(value), ..self }
    }

    #[doc(hidden)]
    pub fn new(name: &str, host: &str) -> Result<Self> {
        let is_name = name.len() <= MAX_TEXT_BYTES && name.starts_with(|c: char| !c.is_ascii_digit());
        let is_token = name.split('_').any(|word| word.len() >= 24 && word.contains(|c: char| c.is_ascii_lowercase()));
        // The user's shell may have put the token in the name's place, so the error does not quote the name.
        if !is_name || is_token || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(Error::invalid("a secret needs the name of a variable, and not its value", SYNTAX_REMEDY));
        }
        let domain: Domain = host.parse()?;
        match &domain.hosts {
            Hosts::One(_) => {}
            Hosts::Below(parent)
                if registered_domain(parent).is_some()
                    && registered_domain(&format!("a.{parent}")) == registered_domain(parent) => {}
            Hosts::Below(_) | Hosts::All => {
                let message =
                    format_args!("the secret {name} cannot go to {domain}, which is more than one organisation's");
                return Err(Error::invalid(message, "name the host, or a domain that is yours alone"));
            }
        }
        Ok(Self {
            name: name.into(),
            domain,
            source: SecretSource::Variable,
            header: None,
            user: None,
            methods: Vec::new(),
            paths: Vec::new(),
            value: None,
        })
    }

    /// Sets one option, such as `method` to `GET`.
    #[doc(hidden)]
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let is_word = !value.is_empty() && value.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if value.len() > MAX_TEXT_BYTES || self.methods.len() + self.paths.len() > MAX_ITEMS {
            return Err(Error::invalid(
                "a secret is over the limit of 64 methods and paths, of 2 KiB each",
                "name fewer",
            ));
        }
        let lower = value.to_ascii_lowercase();
        match key {
            "read-only" if value.is_empty() => self.methods.extend(READ_ONLY_METHODS.map(str::to_owned)),
            "method" if is_word => self.methods.push(value.to_ascii_uppercase()),
            "path" if is_path(value) => self.paths.push(value.to_owned()),
            "header" if is_word && !RESERVED_HEADERS.contains(&lower.as_str()) => self.header = Some(lower),
            "user" if !value.is_empty() && value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@+".contains(c)) => {
                self.user = Some(value.to_owned())
            }
            "path" => {
                return Err(Error::invalid(
                    format_args!("{value:?} is not a path for a secret"),
                    "write /a/b, with * for one step, and no dots or query",
                ));
            }
            _ => return Err(Error::invalid(format_args!("a secret takes no {key} {value:?}"), SYNTAX_REMEDY)),
        }
        Ok(())
    }

    /// Fixes the value to what the variable holds for `host`, so that a later caller's value is not used.
    pub(super) fn pin(&mut self, host: &Host) {
        if self.source == SecretSource::Variable && self.value.is_none() {
            self.value = host.variable(&self.name).map(|value| Secret::new(value.as_encoded_bytes()));
        }
    }

    /// Whether `weaker` is the same secret for the same host.
    pub(super) fn replaces(&self, weaker: &Self) -> bool {
        self.name == weaker.name && self.domain.hosts == weaker.domain.hosts && self.port() == weaker.port()
    }

    #[doc(hidden)]
    pub fn port(&self) -> u16 {
        self.domain.port.unwrap_or(HTTPS_PORT)
    }

    /// Whether the secret may go to `host`. The port is ignored.
    #[doc(hidden)]
    pub fn covers(&self, host: &HostName) -> bool {
        match (&self.domain.hosts, host) {
            // A deeper name may belong to another organisation.
            (Hosts::Below(parent), HostName::Name(name)) => {
                self.domain.covers(host) && registered_domain(name) == registered_domain(parent)
            }
            _ => self.domain.covers(host),
        }
    }

    /// Completes "it would …".
    #[doc(hidden)]
    pub fn in_words(&self) -> String {
        let source = match &self.source {
            SecretSource::Variable => format!("your variable {}", self.name),
            SecretSource::File(path) => format!("the content of {}, as {},", path.display(), self.name),
            SecretSource::Command(line) => {
                format!("what {line:?} prints on this machine, outside the sandbox, as {},", self.name)
            }
            SecretSource::Given => format!("the secret {}", self.name),
        };
        let header = self.header.as_ref().map(|header| format!(", also in the header {header}")).unwrap_or_default();
        format!("let commands send {source} to {}{}{header}", self.domain, self.limits())
    }

    /// The allowed methods and paths, as a clause that starts with a comma. Empty if all are allowed.
    #[doc(hidden)]
    pub fn limits(&self) -> String {
        let clause = |word: &str, items: &[String]| {
            if items.is_empty() { String::new() } else { format!(", only {word} {}", items.join(" or ")) }
        };
        clause("with", &self.methods) + &clause("at", &self.paths)
    }
}

/// The domain that one organisation has registered.
fn registered_domain(name: &str) -> Option<String> {
    if MULTI_TENANT_DOMAINS.contains(&name) {
        return None;
    }
    psl::domain_str(name).map(str::to_owned)
}

fn is_path(text: &str) -> bool {
    let is_segment = |part: &str| !["", ".", ".."].contains(&part) && (part == "*" || !part.contains('*'));
    let Some(rest) = text.strip_prefix('/') else { return false };
    let segments = rest.strip_suffix('/').unwrap_or(rest);
    text.chars().all(|c| c.is_ascii_graphic() && !"?#\\,;'\"=".contains(c))
        && (segments.is_empty() || segments.split('/').all(is_segment))
}

impl FromStr for SecretRoute {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.split(',').map(str::trim);
        let (name, place) = parts
            .next()
            .and_then(|it| it.split_once('@'))
            .ok_or_else(|| Error::invalid("a secret needs a name and a host", SYNTAX_REMEDY))?;
        if place.contains("://") {
            return Err(Error::invalid("a secret goes over HTTPS alone, so its host takes no scheme", SYNTAX_REMEDY));
        }
        let (host, path) = place.split_at(place.find('/').unwrap_or(place.len()));
        let mut route = Self::new(name, host)?;
        if !path.is_empty() {
            route.set("path", path)?;
        }
        for part in parts {
            let (key, value) = part.split_once('=').unwrap_or((part, ""));
            route.set(key, value)?;
        }
        Ok(route)
    }
}

/// The form that `from_str` reads. The source is left out.
impl Display for SecretRoute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.name, self.domain)?;
        let options = [
            ("method", &self.methods[..]),
            ("path", &self.paths),
            ("header", self.header.as_slice()),
            ("user", self.user.as_slice()),
        ];
        for (key, values) in options {
            for value in values {
                write!(f, ",{key}={value}")?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for SecretRoute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SecretRoute").field(&self.to_string()).field(&self.source).finish()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_wildcard_stays_within_one_organisation() {
        for host in
            ["*", "*.com", "*.co.uk", "*.github.io", "*.amazonaws.com", "*.s3.amazonaws.com", "*.compute.amazonaws.com"]
        {
            assert!(format!("T@{host}").parse::<SecretRoute>().is_err(), "{host}");
        }
        let covers = |route: &str, host| route.parse::<SecretRoute>().unwrap().covers(&HostName::parse(host).unwrap());
        assert!(covers("T@*.example.co.uk", "API.example.co.uk.") && covers("T@me.github.io", "me.github.io"));
        assert!(covers("T@*.fastly.net", "api.fastly.net") && !covers("T@*.fastly.net", "other.global.ssl.fastly.net"));
    }

    #[test]
    fn a_value_is_neither_shown_nor_stored() {
        let route = "T@a.test".parse::<SecretRoute>().unwrap().value(Secret::new("hunter2hunter2"));
        let all = format!("{route} {route:?} {} {}", route.in_words(), serde_json::to_string(&route).unwrap());
        assert!(
            !all.contains("hunter2") && !postcard::to_stdvec(&route).unwrap().windows(7).any(|it| it == b"hunter2")
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_route_reads_back_as_it_is_shown(text in r"[A_é1]{0,2}@(\*\.)?a\.test(:8)?([/a.*%=,]|,read-only|,method=|,path=/|,header=|,user=){0,6}") {
            if let Ok(route) = text.parse::<SecretRoute>() {
                prop_assert_eq!(route.to_string().parse(), Ok(route));
            }
        }
    }
}
