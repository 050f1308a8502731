//! Which network a provider is to attach, and what goes through the relay instead.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use cofferdam_base::error::{Error, Result};
use cofferdam_base::notice::Notice;
use cofferdam_protocol::Environment;

use super::{Abilities, Boundary, Relay, RootPowers};
use crate::settings::{ExecutionPolicy, Network, Origin, Settings, Sourced};

/// Above the ports that the kernel hands out by itself.
const PROXY: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 61080));
const PROXY_VARIABLES: [&str; 3] = ["http_proxy", "https_proxy", "all_proxy"];

pub(super) fn choose(
    settings: &Settings,
    policy: &ExecutionPolicy,
    abilities: &Abilities,
) -> Result<(Network, Option<Relay>)> {
    let network = policy.chosen_network().unwrap_or(Sourced { value: Network::None, origin: Origin::Default });
    let has_proxy_command = settings.values.proxy_command.is_some();
    // Only the relay can deny a host or add a secret.
    let needs_relay =
        policy.connections.denied.first().map(|it| &it.origin).or(policy.secrets.first().map(|it| &it.origin));
    let provider = abilities.name;
    let cannot = |what: &Origin, remedy| {
        Err(Error::unenforceable(
            format_args!("{what} cannot be enforced with the provider {provider} and the network {}", network.value),
            remedy,
        ))
    };
    if !abilities.confines() {
        return Ok((Network::Host, None));
    }
    if !abilities.own_loopback
        && let Some(route) = policy.secrets.iter().find(|route| route.value.domain.local_host().is_some())
    {
        let message = format_args!("the provider {provider} cannot add a secret on the loopback ({})", route.origin);
        return Err(Error::unenforceable(message, "use --provider docker"));
    }
    let has_upstream =
        has_proxy_command || PROXY_VARIABLES.iter().any(|name| settings.host.proxy_variable(name).is_some());
    match (&network.value, needs_relay) {
        (Network::Host | Network::Named(_), Some(origin)) => cannot(origin, "use the network open or allowlist"),
        (Network::Open, None) if !has_upstream && abilities.open_network => Ok((Network::Open, None)),
        (Network::Open | Network::Allowlist, _) => {
            Ok((Network::None, Some(Relay { network, proxy: PROXY, has_proxy_command })))
        }
        // Even with no network, a relay refuses at once and by name, and `cofferdam allow` can widen it.
        (Network::None, _) if abilities.own_loopback => {
            Ok((Network::None, Some(Relay { network, proxy: PROXY, has_proxy_command })))
        }
        (other, _) => Ok((other.clone(), None)),
    }
}

/// What the user should know about the chosen network.
pub(super) fn notices(
    settings: &Settings,
    abilities: &Abilities,
    network: &Network,
    relay: Option<&Relay>,
) -> Vec<Notice> {
    let mut notices = Vec::new();
    if let Some(relay) = relay
        && let Some(warning) = unusable_proxy(settings, relay)
    {
        notices.push(warning);
    }
    if *network == Network::Host && abilities.confines() {
        notices.push(Notice::warning(
            "the sandbox shares the host's network: commands reach every service on its loopback",
        ));
        if abilities.root == RootPowers::IsTheCaller {
            notices.push(Notice::info(
                "to rootless Docker the host may be a network of its own; to reach a service on this machine's \
                 loopback, use --network open with --allow-host-port",
            ));
        }
    }
    notices
}

/// A warning, where the relay would have to go through a proxy that it cannot talk to.
fn unusable_proxy(settings: &Settings, relay: &Relay) -> Option<Notice> {
    if relay.network.value == Network::None || relay.has_proxy_command {
        return None;
    }
    for name in PROXY_VARIABLES {
        let Some(address) = settings.host.proxy_variable(name) else { continue };
        let Some((scheme, _)) = address.split_once("://") else { continue };
        let scheme = scheme.to_ascii_lowercase();
        if !["http", "socks5", "socks5h"].contains(&scheme.as_str()) {
            return Some(Notice::warning(format_args!(
                "connections through {name} will fail, since Cofferdam cannot use a proxy of the kind {scheme}: name an http or socks5 one"
            )));
        }
    }
    None
}

/// Whether `name` steers tools to a proxy. The host's proxy means nothing in another network.
pub(super) fn is_proxy_variable(name: &std::ffi::OsStr) -> bool {
    PROXY_VARIABLES.iter().chain(&["no_proxy", "ftp_proxy", "grpc_proxy"]).any(|known| name.eq_ignore_ascii_case(known))
}

impl Boundary {
    pub fn has_own_loopback(&self) -> bool {
        self.abilities.own_loopback && self.network != Network::Host
    }

    /// Whether no host is allowed, as the sandbox starts.
    pub fn is_offline(&self) -> bool {
        self.network == Network::None && self.relay.as_ref().is_none_or(|relay| relay.network.value == Network::None)
    }

    /// `policy` has the hosts that have been allowed since the start.
    pub(super) fn proxy_variables(&self, policy: &ExecutionPolicy) -> Environment {
        let Some(relay) = &self.relay else { return Vec::new() };
        if self.is_offline() && policy.effective_network() == Network::None {
            return Vec::new();
        }
        let proxies = PROXY_VARIABLES.map(|name| (name, format!("http://{}", relay.proxy)));
        let all = proxies.into_iter().chain([("no_proxy", "localhost,127.0.0.1,::1".to_owned())]);
        all.flat_map(|(name, value)| [(name.into(), value.clone().into()), (name.to_uppercase().into(), value.into())])
            .collect()
    }

    /// The files of `/etc` that name resolution needs from us.
    pub(super) fn resolver_files(&self) -> Vec<(&'static str, Vec<u8>)> {
        let read_host_file = |name| std::fs::read(format!("/etc/{name}")).unwrap_or_default();
        let mut hosts = Vec::new();
        // Under the relay an alias is for the host to dial, and the name must lead to the relay.
        if self.relay.is_none() || self.is_offline() {
            for alias in &self.connections.aliases {
                hosts.extend(format!("{} {}\n", alias.value.address, alias.value.name).into_bytes());
            }
        }
        hosts.extend(b"127.0.0.1 localhost cofferdam\n::1 localhost\n");
        let resolver = match &self.relay {
            Some(_) => Some(format!("nameserver {}\n", Relay::RESOLVER.ip()).into_bytes()),
            // The host's file is often a link into /run, which is out of view.
            None if self.network == Network::Host && !self.abilities.is_container => {
                Some(read_host_file("resolv.conf"))
            }
            None => None,
        };
        if self.network == Network::Host {
            hosts.extend(read_host_file("hosts"));
        }
        let mut files = vec![("hosts", hosts)];
        if let Some(text) = resolver {
            files.push(("resolv.conf", text));
        }
        files
    }
}
