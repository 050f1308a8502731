//! The two sandbox profiles for MCP servers, under the names that reeboot gave them.

use std::ffi::OsStr;
use std::str::FromStr;

use cofferdam_base::error::{Error, Result};
use cofferdam_base::notice::Notice;

use super::options::Sources;
use super::{
    Connections, EnvRule, ExecutionPolicy, GlobalSandboxOptions, Layer, ListAllowRules, Network, Origin,
    ProviderChoice, ProviderKind, Settings, Sourced,
};

const FLAG: &str = "--profile";
const HOST_IMAGE: &str = "host";
/// The caller's variables that a server gets.
const SAFE_VARIABLES: [&str; 7] = ["LANG", "LC_ALL", "LC_CTYPE", "PATH", "SHELL", "TERM", "TZ"];
/// The sandbox gives these values of its own, or none.
const OWN_VARIABLES: [&str; 7] = ["HOME", "LOGNAME", "PWD", "SANDBOX", "TMPDIR", "USER", "XDG_CACHE_HOME"];
const PROXY_VARIABLES: [&str; 4] = ["ALL_PROXY", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"];

/// A boundary for an MCP server: it reads what a command does, and writes only its own home and `/tmp`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum McpProfile {
    /// `mcp-restricted`: with no network.
    #[default]
    Restricted,
    /// `mcp-network`: with an open network.
    Network,
}

impl FromStr for McpProfile {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "mcp-restricted" => Ok(Self::Restricted),
            "mcp-network" => Ok(Self::Network),
            _ => Err(Error::invalid(format_args!("there is no profile {name:?}"), "use mcp-restricted or mcp-network")),
        }
    }
}

impl McpProfile {
    /// Implements [`Self::confine`].
    pub(crate) fn apply(
        self,
        mut options: GlobalSandboxOptions,
        list_allow_rules: ListAllowRules,
    ) -> Result<(GlobalSandboxOptions, Vec<Notice>)> {
        let switches_off =
            |provider: &Sourced<ProviderChoice>| provider.value == ProviderChoice::Only(ProviderKind::None);
        let unsafe_names = options.host.variables.keys().filter(|name| !reaches_server(name));
        let removals = unsafe_names.map(|name| Sourced::option(FLAG, EnvRule::Remove(name.clone())));
        options.given.policy.env.splice(..0, removals);
        if options.given.provider.as_ref().is_some_and(switches_off) {
            return Ok((options, Vec::new()));
        }
        if options.given.policy.chosen_network().is_none() {
            let network = if self == Self::Network { Network::Open } else { Network::None };
            options.given.policy.network = Some(Sourced::option(FLAG, network));
        }

        let Settings { mut values, notices, .. } = Settings::resolve(&options, list_allow_rules)?;
        if let Some(off) = &values.provider
            && switches_off(off)
        {
            return Err(Error::unenforceable(
                format_args!("{} switches the sandbox off, so the server was not started", off.origin),
                "choose a sandbox with --provider, or pass --provider none to run the server unconfined",
            ));
        }
        values.policy = with_denials(options.given.policy, values.policy);
        values.policy.read_only = Some(Sourced::option(FLAG, true));
        // The rule files have been read already.
        values.policy_paths.clear();
        // A server lives as long as its client wants it.
        values.timeout = options.given.timeout;
        choose_tools(&mut values, options.given.image);
        options.host.variables.remove(OsStr::new("SEATBELT_PROFILE"));
        let confined =
            GlobalSandboxOptions { given: values, sources: Sources::OptionsOnly, settings_file: None, ..options };
        Ok((confined, notices))
    }
}

fn reaches_server(name: &OsStr) -> bool {
    // Such a name cannot be set, so no rule may mention it.
    let is_malformed = name.is_empty() || name.as_encoded_bytes().contains(&b'=');
    is_malformed
        || SAFE_VARIABLES.iter().chain(&OWN_VARIABLES).any(|known| name == *known)
        || PROXY_VARIABLES.iter().any(|known| name.eq_ignore_ascii_case(known))
}

/// `given`, with what `all` denies.
fn with_denials(mut given: ExecutionPolicy, all: ExecutionPolicy) -> ExecutionPolicy {
    given.paths.retain(|rule| rule.effect.is_grant());
    given.paths.extend(all.paths.into_iter().filter(|rule| !rule.effect.is_grant()));
    let connections = Connections { denied: all.connections.denied, ..given.connections };
    ExecutionPolicy { gitignored: all.gitignored, connections, ..given }
}

/// A server is a program of this machine, so an image or start-up script for commands is not for it.
fn choose_tools(values: &mut Layer, image: Option<Sourced<String>>) {
    values.build = Default::default();
    values.bashrc = None;
    values.image = image;
    if values.image.is_some() {
        return;
    }
    match values.provider.as_ref().map_or(ProviderChoice::Auto, |given| given.value) {
        ProviderChoice::Auto => values.provider = Some(Sourced::option(FLAG, ProviderChoice::Os)),
        _ => values.image = Some(Sourced { value: HOST_IMAGE.to_owned(), origin: Origin::Default }),
    }
}
