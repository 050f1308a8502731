//! The credentials that one sandbox may use. They change as hosts issue new ones, and as expired ones are renewed.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::tasks::locked;
use cofferdam_policy::boundary::TrustBundles;
use cofferdam_policy::settings::{Secret, SecretRoute, SecretSource, Sourced};
use futures::future::BoxFuture;
use rustls::ClientConfig;

use super::authority::Authority;
use super::roots::Roots;
use super::scrub::{self, Replacement, Scrubber};
use super::{Target, issued};

/// Past this many issued or expired credentials, the oldest are forgotten.
const MAX_LEARNT: usize = 64;
/// A command can bring about a 401 at will. So after each renewal the next one waits, and longer if this one was in vain.
const MIN_RENEWAL_PAUSE: Duration = Duration::from_secs(1);
const MAX_RENEWAL_PAUSE: Duration = Duration::from_secs(60);

/// Gets a secret's value from its source again.
pub type Renew = Box<dyn Fn(SecretRoute) -> BoxFuture<'static, Result<Secret>> + Send + Sync>;

/// A route with its value.
#[derive(Clone)]
pub(super) struct Credential {
    pub(super) route: Sourced<SecretRoute>,
    pub(super) value: Secret,
    pub(super) placeholder: String,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// By the user.
    Given,
    /// By a host, in reply to another credential, whose routes it has.
    Issued,
    /// It is never sent, but still taken out of replies.
    Expired,
}

/// The credentials at one moment.
pub(super) struct Keys {
    credentials: Vec<Credential>,
    pub(super) scrubber: Arc<Scrubber>,
}

struct Pause {
    until: Instant,
    length: Duration,
}

pub struct Keyring {
    keys: Mutex<Arc<Keys>>,
    placeholders: Vec<(SecretRoute, String)>,
    renew: Renew,
    /// Held during a renewal.
    pause: tokio::sync::Mutex<Pause>,
    pub(super) authority: Arc<Authority>,
    pub(super) client: Arc<ClientConfig>,
    /// The certificates that commands are to trust: as PEM, and as a PKCS#12 store for Java.
    pub bundles: TrustBundles,
}

impl Credential {
    pub(super) fn is_renewable(&self) -> bool {
        self.kind == Kind::Given && matches!(self.route.value.source, SecretSource::Command(_) | SecretSource::File(_))
    }
}

fn leads_to(route: &SecretRoute, target: &Target) -> bool {
    route.covers(&target.host) && target.port == Some(route.port())
}

impl Keys {
    pub(super) fn new(mut credentials: Vec<Credential>) -> io::Result<Self> {
        let mut learnt: Vec<Secret> =
            credentials.iter().filter(|it| it.kind != Kind::Given).map(|it| it.value.clone()).collect();
        learnt.dedup();
        let forgotten = &learnt[..learnt.len().saturating_sub(MAX_LEARNT)];
        credentials.retain(|it| it.kind == Kind::Given || !forgotten.contains(&it.value));
        let scrubber = Scrubber::new(forms(&credentials))?.into();
        Ok(Self { credentials, scrubber })
    }

    /// The credentials that may go to `target`.
    pub(super) fn for_target(&self, target: &Target) -> Vec<&Credential> {
        self.credentials.iter().filter(|it| it.kind != Kind::Expired && leads_to(&it.route.value, target)).collect()
    }

    pub(super) fn has_issued(&self) -> bool {
        self.credentials.iter().any(|it| it.kind == Kind::Issued)
    }

    /// A scrubber that knows `more` texts too.
    pub(super) fn scrubber_with(&self, more: &[Replacement]) -> io::Result<Arc<Scrubber>> {
        if more.is_empty() {
            return Ok(self.scrubber.clone());
        }
        Ok(Scrubber::new([more.to_vec(), forms(&self.credentials)].concat())?.into())
    }
}

fn forms(credentials: &[Credential]) -> Vec<Replacement> {
    credentials.iter().flat_map(|it| scrub::forms(it.value.expose(), it.placeholder.as_bytes())).collect()
}

impl Keyring {
    pub(super) fn new(
        credentials: Vec<Credential>,
        authority: Arc<Authority>,
        roots: &Roots,
        renew: Renew,
    ) -> io::Result<Self> {
        Ok(Self {
            placeholders: credentials.iter().map(|it| (it.route.value.clone(), it.placeholder.clone())).collect(),
            keys: Mutex::new(Arc::new(Keys::new(credentials)?)),
            renew,
            pause: Pause { until: Instant::now(), length: MIN_RENEWAL_PAUSE }.into(),
            bundles: roots.bundles(&authority.certificate),
            authority,
            client: roots.client.clone(),
        })
    }

    /// Those of the secrets that the user gave.
    pub fn placeholders(&self) -> impl Iterator<Item = (&SecretRoute, &str)> {
        self.placeholders.iter().map(|(route, placeholder)| (route, placeholder.as_str()))
    }

    pub(super) fn goes_to(&self, target: &Target) -> bool {
        self.placeholders().any(|(route, _)| leads_to(route, target))
    }

    /// The secret's host at this port of the host's loopback, if there is one.
    pub fn local_target(&self, port: u16) -> Option<Target> {
        let mut routes = self.placeholders().map(|(route, _)| route).filter(|route| route.port() == port);
        let host = routes.find_map(|route| route.domain.local_host())?;
        Some(Target { host: host.clone(), port: Some(port) })
    }

    pub(super) fn keys(&self) -> Arc<Keys> {
        locked(&self.keys).clone()
    }

    /// Gives each of `tokens`, which a host has issued in reply to `parent`, a placeholder and that secret's routes.
    pub(super) fn learn(&self, tokens: &[String], parent: &Credential) -> io::Result<Arc<Keys>> {
        let mut keys = locked(&self.keys);
        let mut credentials = keys.credentials.clone();
        let is_sibling = |it: &&Credential| it.kind != Kind::Expired && it.placeholder == parent.placeholder;
        for token in tokens {
            let value = Secret::new(token);
            if credentials.iter().any(|known| known.value == value) {
                continue;
            }
            // A token's claims may quote the secret.
            let placeholder = keys.scrubber.scrub_all(issued::placeholder_for(token)?.as_bytes());
            let placeholder = String::from_utf8_lossy(&placeholder).into_owned();
            let mut routes: Vec<_> = keys.credentials.iter().filter(is_sibling).map(|it| it.route.clone()).collect();
            // An issued parent may have been forgotten meanwhile.
            if routes.is_empty() {
                routes.push(parent.route.clone());
            }
            for route in routes {
                credentials.push(Credential {
                    route,
                    value: value.clone(),
                    placeholder: placeholder.clone(),
                    kind: Kind::Issued,
                });
            }
        }
        if credentials.len() > keys.credentials.len() {
            *keys = Arc::new(Keys::new(credentials)?);
        }
        Ok(keys.clone())
    }

    /// After a host has turned `rejected` down. Returns whether its placeholder now stands for another value.
    pub(super) async fn renew(&self, rejected: &Credential) -> Result<bool> {
        let mut pause = self.pause.lock().await;
        let is_rejected = |it: &Credential| {
            it.kind == Kind::Given && it.value == rejected.value && it.route.value.source == rejected.route.value.source
        };
        if !self.keys().credentials.iter().any(is_rejected) {
            return Ok(true);
        }
        if Instant::now() < pause.until {
            return Ok(false);
        }
        let renewed = (self.renew)(rejected.route.value.clone()).await;
        let is_new = renewed.as_ref().is_ok_and(|value| *value != rejected.value);
        pause.length = if is_new { MIN_RENEWAL_PAUSE } else { MAX_RENEWAL_PAUSE.min(pause.length * 2) };
        pause.until = Instant::now() + pause.length;
        let value = renewed?;
        if !is_new {
            return Ok(false);
        }
        let mut keys = locked(&self.keys);
        let mut credentials = keys.credentials.clone();
        for credential in credentials.iter_mut().filter(|it| is_rejected(it)) {
            credential.value = value.clone();
        }
        credentials.push(Credential { kind: Kind::Expired, ..rejected.clone() });
        *keys = Arc::new(Keys::new(credentials).on("renew", rejected.route.value.name.as_ref())?);
        Ok(true)
    }
}
