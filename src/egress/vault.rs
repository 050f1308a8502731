//! A session's secrets, each with its placeholder.

use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::tasks::locked;
use cofferdam_policy::settings::{Host, Hosts, Secret, SecretRoute, Sourced};

use super::authority::Authority;
use super::keyring::{Credential, Keyring, Kind, Renew};
use super::placeholder;
use super::roots::Roots;

/// The limit on a session's secret values, and on its cached certificate authorities.
const MAX_KEPT: usize = 1024;

/// All the secrets of a session.
#[derive(Default)]
pub struct Vault {
    /// Each value with its placeholder.
    values: Mutex<Vec<(Secret, String)>>,
    /// One for the session, and one for each other set of hosts that a command has asked for.
    authorities: Mutex<Vec<(Vec<Hosts>, Arc<Authority>)>>,
    roots: OnceLock<Roots>,
}

impl Vault {
    /// The placeholder for `value`, which stays the same all through the session.
    pub fn placeholder(&self, value: &Secret) -> Result<String> {
        let mut values = locked(&self.values);
        if let Some((_, known)) = values.iter().find(|(known, _)| known == value) {
            return Ok(known.clone());
        }
        if values.len() >= MAX_KEPT {
            return Err(Error::invalid(
                format_args!("the session has had {MAX_KEPT} different secrets"),
                "start a new one",
            ));
        }
        let made = placeholder::random_for(value.expose()).on("make", Path::new("a placeholder"))?;
        values.push((value.clone(), made.clone()));
        Ok(made)
    }

    /// Puts placeholders where `text` has values, as when the user's shell has expanded one in a command.
    pub fn conceal(&self, text: &mut [u8]) {
        for (value, placeholder) in locked(&self.values).iter() {
            let value = value.expose();
            let mut from = 0;
            while let Some(at) = text[from..].windows(value.len()).position(|piece| piece == value) {
                text[from + at..][..value.len()].copy_from_slice(placeholder.as_bytes());
                from += at + value.len();
            }
        }
    }

    pub fn concealed(&self, text: String) -> String {
        let mut bytes = text.into_bytes();
        self.conceal(&mut bytes);
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Builds the keyring of a sandbox with these routes, whose values have been checked. This blocks.
    pub fn keyring(&self, routes: Vec<(Sourced<SecretRoute>, Secret)>, host: &Host, renew: Renew) -> Result<Keyring> {
        let mut credentials = Vec::new();
        for (route, value) in routes {
            credentials.push(Credential { placeholder: self.placeholder(&value)?, route, value, kind: Kind::Given });
        }
        let authority = self.authority(credentials.iter().map(|it| it.route.value.domain.hosts.clone()).collect())?;
        let roots = match self.roots.get() {
            Some(roots) => roots,
            None => {
                let loaded = Roots::load(host)?;
                self.roots.get_or_init(|| loaded)
            }
        };
        Keyring::new(credentials, authority, roots, renew).on("prepare", Path::new("the secrets"))
    }

    fn authority(&self, hosts: Vec<Hosts>) -> Result<Arc<Authority>> {
        let mut known = locked(&self.authorities);
        if let Some((_, authority)) = known.iter().find(|(names, _)| *names == hosts) {
            return Ok(authority.clone());
        }
        let authority = Arc::new(Authority::new(&hosts).on("make", Path::new("the session's authority"))?);
        known.truncate(MAX_KEPT);
        known.push((hosts, authority.clone()));
        Ok(authority)
    }
}
