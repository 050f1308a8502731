//! The two profiles for MCP servers, which reeboot named, and the servers in its config.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use cofferdam_base::error::{Error, Result};
use cofferdam_base::notice::Notice;

use super::dialect::read_text;
use super::options::Sources;
use super::tree::Node;
use super::{
    Connections, EnvRule, ExecutionPolicy, GlobalSandboxOptions, Layer, ListAllowRules, Network, Origin, PathEffect,
    PathRule, ProviderChoice, ProviderKind, Settings, Sourced,
};

const FLAG: &str = "--profile";
const HOST_IMAGE: &str = "host";
/// The caller's variables that a server gets.
const SAFE_VARIABLES: [&str; 7] = ["LANG", "LC_ALL", "LC_CTYPE", "PATH", "SHELL", "TERM", "TZ"];
/// The sandbox gives these values of its own, or none.
const OWN_VARIABLES: [&str; 7] = ["HOME", "LOGNAME", "PWD", "SANDBOX", "TMPDIR", "USER", "XDG_CACHE_HOME"];
const PROXY_VARIABLES: [&str; 4] = ["ALL_PROXY", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"];

/// A boundary for an MCP server: it reads everything but the usual secrets and the host's sockets,
/// and writes only its own `/tmp`.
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
    /// The work of [`Self::confine`].
    pub(crate) fn apply(
        self,
        mut options: GlobalSandboxOptions,
        list: ListAllowRules,
    ) -> Result<(GlobalSandboxOptions, Vec<Notice>)> {
        let is_off = |provider: &&Sourced<_>| provider.value == ProviderChoice::Only(ProviderKind::None);
        let unsafe_names = options.host.variables.keys().filter(|name| !reaches_server(name));
        let removals = unsafe_names.map(|name| Sourced::option(FLAG, EnvRule::Remove(name.clone())));
        options.given.policy.env.splice(..0, removals);
        if options.given.provider.as_ref().filter(is_off).is_some() {
            return Ok((options, Vec::new()));
        }
        if options.given.policy.chosen_network().is_none() {
            let network = if self == Self::Network { Network::Open } else { Network::None };
            options.given.policy.network = Some(Sourced::option(FLAG, network));
        }

        let Settings { mut values, notices, .. } = Settings::resolve(&options, list)?;
        if let Some(off) = values.provider.as_ref().filter(is_off) {
            return Err(Error::unenforceable(
                format_args!("{} switches the sandbox off, so the server was not started", off.origin),
                "choose a sandbox with --provider, or pass --provider none to run the server unconfined",
            ));
        }
        values.policy = with_denials(options.given.policy, values.policy);
        values.policy.read_only = Some(Sourced::option(FLAG, true));
        // The rules in them have been read already.
        values.policy_paths.clear();
        // A server lives as long as its client wants it.
        values.timeout = options.given.timeout;
        choose_tools(&mut values, options.given.image);
        // The host's system folders would hide an image's.
        let has_image = values.image.as_ref().is_some_and(|image| image.value != HOST_IMAGE);
        for path in (!has_image).then(|| PathBuf::from("/")).into_iter().chain(options.host.home()) {
            let origin = Origin::Option(FLAG.to_owned());
            values.policy.paths.push(PathRule { origin, ..PathRule::new(PathEffect::AllowRead, path) });
        }
        options.host.variables.remove(OsStr::new("SEATBELT_PROFILE"));
        let settled =
            GlobalSandboxOptions { given: values, sources: Sources::OptionsOnly, settings_file: None, ..options };
        Ok((settled, notices))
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
    (values.build, values.bashrc, values.image) = (Default::default(), None, image);
    if values.image.is_some() {
        return;
    }
    match values.provider.as_ref().map_or(ProviderChoice::Auto, |given| given.value) {
        ProviderChoice::Auto => values.provider = Some(Sourced::option(FLAG, ProviderChoice::Os)),
        _ => values.image = Some(Sourced { value: HOST_IMAGE.to_owned(), origin: Origin::Default }),
    }
}

/// An entry of `mcp.servers` in `~/.reeboot/config.json`.
#[derive(Clone)]
#[non_exhaustive]
pub struct McpServer {
    /// Its `command`.
    pub program: String,
    /// Its `args`.
    pub arguments: Vec<String>,
    /// Its `env`.
    pub variables: Vec<(String, String)>,
    /// What its `permissions` choose.
    pub profile: McpProfile,
}

/// Leaves the variables out: they hold secrets.
impl std::fmt::Debug for McpServer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("McpServer").field("program", &self.program).finish_non_exhaustive()
    }
}

impl McpServer {
    /// Reads the server of that name. Only the variables in `options` matter.
    pub fn named(name: &str, options: &GlobalSandboxOptions) -> Result<Self> {
        let file = options.host.home().unwrap_or_else(|| "/".into()).join(".reeboot/config.json");
        Self::find(name, &file, &read_text(&file)?.unwrap_or_default())
    }

    fn find(name: &str, file: &Path, text: &str) -> Result<Self> {
        let (root, mut known) = (Node::parse_json(file, text)?, Vec::new());
        for server in root.get("mcp.servers")?.map_or(Ok(&[][..]), Node::list)? {
            match required(server, "name")? {
                found if found == name => return Self::read(server),
                other => known.push(other),
            }
        }
        let remedy = match known.as_slice() {
            [] => "add it to mcp.servers there, or give its command after --".to_owned(),
            _ => format!("use one of: {}", known.join(", ")),
        };
        Err(Error::invalid(format_args!("there is no server {name:?} in {}", file.display()), remedy))
    }

    fn read(server: &Node) -> Result<Self> {
        let arguments = server.get("args")?.map_or(Ok(&[][..]), Node::list)?.iter();
        let variables = server.get("env")?.map_or(Ok(Vec::new()), Node::unique_fields)?.into_iter();
        let has_network = server.get("permissions.network")?.map_or(Ok(false), Node::flag)?;
        Ok(Self {
            program: required(server, "command")?.to_owned(),
            arguments: arguments.map(|word| word.scalar().map(str::to_owned)).collect::<Result<_>>()?,
            variables: variables
                .map(|(name, value)| Ok((name.into(), value.scalar()?.into())))
                .collect::<Result<_>>()?,
            profile: if has_network { McpProfile::Network } else { McpProfile::Restricted },
        })
    }

    /// Adds the server's variables to `options`, beneath those that are set there.
    pub fn with_variables(&self, mut options: GlobalSandboxOptions) -> GlobalSandboxOptions {
        let set =
            |(name, value): &(String, String)| Sourced::option("--server", EnvRule::Set(name.into(), value.into()));
        options.given.policy.env.splice(..0, self.variables.iter().map(set));
        options
    }
}

fn required<'a>(server: &'a Node, key: &str) -> Result<&'a str> {
    let missing = || server.blame(Error::invalid(format_args!("this server has no {key}"), "add one"));
    server.get(key)?.ok_or_else(missing)?.text()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_server_is_read_or_refused_with_its_place(
            key in "command|args|env|permissions",
            value in r#"null|1|"x"|\[1\]|\[\[\]\]|\{"network":(true|1|\[\])\}"#,
        ) {
            let text = format!(r#"{{"mcp": {{"servers": [{{"name": "a", "command": "c", "{key}": {value}}}]}}}}"#);
            match McpServer::find("a", Path::new("/s"), &text) {
                Ok(server) => {
                    let is_asked = key == "permissions" && value.contains("true");
                    prop_assert_eq!(server.profile == McpProfile::Network, is_asked);
                }
                Err(error) => prop_assert!(error.to_string().starts_with("/s:1: mcp.servers")),
            }
        }
    }
}
