//! The MCP servers in reeboot's config.

use std::path::Path;

use cofferdam_base::error::{Error, Result};

use super::dialect::read_text;
use super::tree::Node;
use super::{EnvRule, GlobalSandboxOptions, McpProfile, Sourced};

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
        let root = Node::parse_json(file, text)?;
        let mut known = Vec::new();
        for server in root.list_at("mcp.servers")? {
            let found = required(server, "name")?;
            if found == name {
                return Self::read(server);
            }
            known.push(found);
        }
        let remedy = match known.as_slice() {
            [] => "add it to mcp.servers there, or give its command after --".to_owned(),
            _ => format!("use one of: {}", known.join(", ")),
        };
        Err(Error::invalid(format_args!("there is no server {name:?} in {}", file.display()), remedy))
    }

    fn read(server: &Node) -> Result<Self> {
        let arguments = server.list_at("args")?.iter();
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
    let missing = || server.locate(Error::invalid(format_args!("this server has no {key}"), "add one"));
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
