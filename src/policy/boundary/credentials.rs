//! What commands need in order to use secrets and the ssh agent, and what they must not have.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::files::{read_limited, unless_out_of_reach};
use cofferdam_os::portable::OsStrExt;
use cofferdam_protocol::{SSH_AGENT, SSH_AGENT_NAME, SUPPORT};

use super::git::{GlobalConfig, signing};
use super::model::Credentials;
use super::rules::{Effect, Rank, Rule};
use super::variables::{CA_VARIABLES, Variables};
use super::{Boundary, Draft, FileDenial, Seed, scripts};
use crate::settings::{Domain, ExecutionPolicy, Host, Hosts, SecretRoute, SecretSource, Sourced, SshAgent};

// Names of files in the support folder.
const BUNDLE: &str = "authorities.pem";
const JAVA_STORE: &str = "authorities.p12";
const WGET_SETTINGS: &str = "wgetrc";
const KNOWN_HOSTS: &str = "known_hosts";
/// The wrapper around ssh. Git tells from this name which options the program takes.
pub(super) const SSH: &str = "ssh";
const FOLDER_VARIABLES: [&str; 2] = ["GIT_SSL_CAPATH", "SSL_CERT_DIR"];
const SSH_PORT: u16 = 22;
const MAX_KNOWN_HOSTS_BYTES: u64 = 16 << 20;
/// The user name that goes with a token. GitHub wants this one, and most other servers take any.
const GIT_USER: &str = "x-access-token";

/// The files of authorities' certificates that the caller's variables name.
pub fn trusted_files(host: &Host) -> Vec<PathBuf> {
    let mut files: Vec<_> = CA_VARIABLES
        .into_iter()
        .filter(|name| !FOLDER_VARIABLES.contains(name))
        .filter_map(|name| host.path(name))
        .collect();
    files.sort();
    files.dedup();
    files
}

pub(super) fn deny_sources(draft: &mut Draft<'_>, policy: &ExecutionPolicy) -> Result<()> {
    for route in &policy.secrets {
        match &route.value.source {
            SecretSource::File(path) => {
                draft.deny(path, &Rule::default(Effect::Forbid, "it holds a secret").ranked(Rank::Fixed))?
            }
            SecretSource::Command(line) => scripts::protect_programs(draft, line.as_bytes(), &[Path::new("/")])?,
            SecretSource::Variable | SecretSource::Given => {}
        }
    }
    if let Some(SshAgent::On(Some(socket))) = policy.used_ssh_agent().map(|given| &given.value)
        && draft.rules.exposure(&super::path::resolve(socket)?.real).shows_host()
    {
        draft.deny(socket, &Rule::default(Effect::Forbid, "it would let commands add and remove your ssh keys"))?;
    }
    Ok(())
}

pub(super) fn set_up(draft: &mut Draft<'_>, policy: &ExecutionPolicy, global: &GlobalConfig) -> Result<Credentials> {
    let Some(given) = policy.used_ssh_agent() else { return Ok(Credentials::default()) };
    let SshAgent::On(Some(socket)) = &given.value else {
        let message = format_args!("{} needs an ssh agent, and SSH_AUTH_SOCK names none", given.origin);
        return Err(Error::invalid(message, "start one with `eval $(ssh-agent)`, and give it a key with `ssh-add`"));
    };
    let file = draft.settings.host.home().map(|home| home.join(".ssh/known_hosts"));
    if let Some(file) = file.filter(|file| !draft.rules.has_chosen_denial(file))
        && let Some(content) = unless_out_of_reach(read_limited(&file, MAX_KNOWN_HOSTS_BYTES)).on("read", &file)?
    {
        // The private home may be older than this sandbox, so git's ssh also gets the known hosts by an option.
        let script = format!(
            "#!/bin/sh\nexec ssh -o \"GlobalKnownHostsFile=\\\"${{0%/*}}/{KNOWN_HOSTS}\\\" /etc/ssh/ssh_known_hosts\" \"$@\"\n"
        );
        draft.support_files.extend([(KNOWN_HOSTS, content.clone()), (SSH, script.into_bytes())]);
        draft.seeds.push(Seed::File { name: ".ssh/known_hosts".into(), content });
        draft.set("GIT_SSH", Path::new(SUPPORT).join(SSH));
    }
    draft.set(
        "SSH_AUTH_SOCK",
        if draft.has_mounts { SSH_AGENT.into() } else { Path::new(SUPPORT).join(SSH_AGENT_NAME) },
    );
    let git_settings = signing::settings(global, &draft.settings.top)?;
    Ok(Credentials {
        ssh_agent: Some(socket.clone()),
        signs: !git_settings.is_empty(),
        placeholders: Vec::new(),
        git_settings,
    })
}

/// The authorities that commands trust, the session's own among them.
#[derive(Clone)]
pub struct TrustBundles {
    pub pem: Vec<u8>,
    /// The same in PKCS #12, for Java.
    pub pkcs12: Vec<u8>,
}

impl Boundary {
    /// Gives commands each route's placeholder, and the authorities to trust: as PEM, and as a store for Java.
    pub fn add_placeholders<'a>(
        &mut self,
        routes: impl Iterator<Item = (&'a SecretRoute, &'a str)>,
        authorities: TrustBundles,
    ) {
        self.support_files.extend([(BUNDLE, authorities.pem), (JAVA_STORE, authorities.pkcs12)]);
        let files = CA_VARIABLES.into_iter().filter(|name| !FOLDER_VARIABLES.contains(name));
        self.variables.extend(files.map(|name| (name.into(), Path::new(SUPPORT).join(BUNDLE).into())));
        // Built with GnuTLS, wget reads none of those.
        if self.abilities.denies == FileDenial::Mounts {
            self.support_files.push((WGET_SETTINGS, format!("ca_certificate = {SUPPORT}/{BUNDLE}\n").into_bytes()));
            self.variables.push(("SYSTEM_WGETRC".into(), Path::new(SUPPORT).join(WGET_SETTINGS).into()));
        }
        let mut helpers = Vec::new();
        for (route, placeholder) in routes {
            self.use_https_for_ssh(route);
            self.credentials.placeholders.push((route.name.clone(), placeholder.to_owned()));
            helpers.extend(git_addresses(route).into_iter().map(|address| (address, route, placeholder)));
        }
        // Git asks the first helper that matches, so addresses with a path go first.
        helpers.sort_by_key(|(address, ..)| !address.has_path);
        for (address, route, placeholder) in &helpers {
            let url = &address.url;
            let helper = format!("!f() {{ test \"$1\" != get || echo password={placeholder}; }}; f");
            self.credentials.git_settings.push((format!("credential.{url}.helper"), helper));
            // Git takes the last user name that matches, so these go in reverse order.
            let user = route.user.as_deref().unwrap_or(GIT_USER).to_owned();
            self.credentials.git_settings.insert(0, (format!("credential.{url}.username"), user));
        }
    }
}

impl Boundary {
    /// Has git reach a remote that is written for ssh with the route's token, unless ssh itself can get there.
    fn use_https_for_ssh(&mut self, route: &SecretRoute) {
        let Hosts::One(host) = &route.domain.hosts else { return };
        let opens_ssh = |entry: &Sourced<Domain>| entry.value.covers(host) && entry.value.port == Some(SSH_PORT);
        if self.credentials.ssh_agent.is_some() || self.connections.allowed.iter().any(opens_ssh) {
            return;
        }
        for start in [format!("git@{host}:"), format!("ssh://git@{host}/")] {
            let setting = (format!("url.https://{}/.insteadOf", route.domain), start);
            if !self.credentials.git_settings.contains(&setting) {
                self.credentials.git_settings.push(setting);
            }
        }
    }
}

/// An address as git's `credential.<url>` settings take it.
struct GitAddress {
    url: String,
    /// Whether the address covers only a part of its host.
    has_path: bool,
}

fn git_addresses(route: &SecretRoute) -> Vec<GitAddress> {
    let hosts = match &route.domain.hosts {
        Hosts::One(host) => vec![host.to_string()],
        // Git's star stands for one label.
        Hosts::Below(parent) => (1..4).map(|labels| format!("{}{parent}", "*.".repeat(labels))).collect(),
        Hosts::All => Vec::new(),
    };
    let starts = route.paths.iter().map(|path| path.split('*').next().unwrap_or_default().trim_end_matches('/'));
    let paths: Vec<_> = starts.chain([""]).collect();
    let mut addresses = Vec::new();
    for host in &hosts {
        for path in &paths {
            let url = format!("https://{host}:{}{path}", route.port());
            addresses.push(GitAddress { url, has_path: !path.is_empty() });
        }
    }
    addresses
}

impl Credentials {
    /// Must be called last, so that no other option can replace a placeholder with the real value.
    pub(super) fn add_to(&self, variables: &mut Variables) {
        variables.extend(self.placeholders.iter().rev().map(|(name, placeholder)| (name.into(), placeholder.into())));
        let mut append = |name: &str, words: String| {
            let value: &mut OsString = variables.entry(name.into()).or_default();
            value.push(if value.as_bytes().is_empty() { words } else { format!(" {words}") });
        };
        for (key, value) in &self.git_settings {
            append("GIT_CONFIG_PARAMETERS", format!("'{}'", format!("{key}={value}").replace('\'', r"'\''")));
        }
        if !self.placeholders.is_empty() {
            append(
                "JAVA_TOOL_OPTIONS",
                format!("-Djavax.net.ssl.trustStore={SUPPORT}/{JAVA_STORE} -Djavax.net.ssl.trustStoreType=PKCS12"),
            );
        }
    }
}
