//! What commands need in order to use secrets and the ssh agent, and what they must not have.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::files::{read_limited, unless_out_of_reach};
use cofferdam_os::portable::OsStrExt;
use cofferdam_protocol::{SSH_AGENT, SSH_AGENT_NAME, SUPPORT};

use super::git::{Global, signing};
use super::model::Credentials;
use super::rules::{Effect, Rank, Rule};
use super::variables::{AUTHORITIES, Variables};
use super::{Boundary, Draft, Seed, leads};
use crate::settings::{ExecutionPolicy, Host, Hosts, SecretRoute, SecretSource, SshAgent};

/// In the support folder.
const BUNDLE: &str = "authorities.pem";
const JAVA_STORE: &str = "authorities.p12";
const KNOWN_HOSTS: &str = "known_hosts";
/// Git tells from this name which options it takes.
pub(super) const SSH: &str = "ssh";
const FOLDERS: [&str; 2] = ["GIT_SSL_CAPATH", "SSL_CERT_DIR"];
const MAX_KNOWN_HOSTS: u64 = 16 << 20;
/// GitHub wants this one, and most others take any.
const GIT_USER: &str = "x-access-token";

/// The files of authorities' certificates that the caller's variables name.
pub fn trusted_files(host: &Host) -> Vec<PathBuf> {
    let mut files: Vec<_> =
        AUTHORITIES.into_iter().filter(|name| !FOLDERS.contains(name)).filter_map(|name| host.path(name)).collect();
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
            SecretSource::Command(line) => leads::protect_programs(draft, line.as_bytes(), &[Path::new("/")])?,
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

pub(super) fn set_up(draft: &mut Draft<'_>, policy: &ExecutionPolicy, global: &Global) -> Result<Credentials> {
    let Some(given) = policy.used_ssh_agent() else { return Ok(Credentials::default()) };
    let SshAgent::On(Some(socket)) = &given.value else {
        let message = format_args!("{} needs an ssh agent, and SSH_AUTH_SOCK names none", given.origin);
        return Err(Error::invalid(message, "start one with `eval $(ssh-agent)`, and give it a key with `ssh-add`"));
    };
    let file = draft.settings.host.home().map(|home| home.join(".ssh/known_hosts"));
    if let Some(file) = file.filter(|file| !draft.rules.has_chosen_denial(file))
        && let Some(content) = unless_out_of_reach(read_limited(&file, MAX_KNOWN_HOSTS)).on("read", &file)?
    {
        // The private home may be older than this sandbox, so git's ssh also gets them by an option.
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

impl Boundary {
    /// Gives commands each route's placeholder, and the authorities to trust: as PEM, and as a store for Java.
    pub fn add_placeholders<'a>(
        &mut self,
        routes: impl Iterator<Item = (&'a SecretRoute, &'a str)>,
        (bundle, store): (Vec<u8>, Vec<u8>),
    ) {
        self.support_files.extend([(BUNDLE, bundle), (JAVA_STORE, store)]);
        let files = AUTHORITIES.into_iter().filter(|name| !FOLDERS.contains(name));
        self.variables.extend(files.map(|name| (name.into(), Path::new(SUPPORT).join(BUNDLE).into())));
        let mut helpers = Vec::new();
        for (route, placeholder) in routes {
            self.credentials.placeholders.push((route.name.clone(), placeholder.to_owned()));
            helpers.extend(git_addresses(route).into_iter().map(|address| (address, route, placeholder)));
        }
        // Git asks the first that matches.
        helpers.sort_by_key(|((_, is_narrow), ..)| !is_narrow);
        for ((address, _), route, placeholder) in &helpers {
            let helper = format!("!f() {{ test \"$1\" != get || echo password={placeholder}; }}; f");
            self.credentials.git_settings.push((format!("credential.{address}.helper"), helper));
            // Of these the last holds, so they go in front.
            let user = route.user.as_deref().unwrap_or(GIT_USER).to_owned();
            self.credentials.git_settings.insert(0, (format!("credential.{address}.username"), user));
        }
    }
}

/// Each with whether it is a part of its host.
fn git_addresses(route: &SecretRoute) -> Vec<(String, bool)> {
    let host = match &route.domain.hosts {
        Hosts::One(host) => vec![host.to_string()],
        // Git's star stands for one label.
        Hosts::Below(parent) => (1..4).map(|labels| format!("{}{parent}", "*.".repeat(labels))).collect(),
        Hosts::All => Vec::new(),
    };
    let starts = route.paths.iter().map(|path| path.split('*').next().unwrap_or_default().trim_end_matches('/'));
    let paths: Vec<_> = starts.chain([""]).collect();
    let addresses = host.iter().flat_map(|host| {
        paths.iter().map(move |path| (format!("https://{host}:{}{path}", route.port()), !path.is_empty()))
    });
    addresses.collect()
}

impl Credentials {
    /// Last, so that no other option hands over a value in a placeholder's place.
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
