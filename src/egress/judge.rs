//! Deciding which hosts a sandbox may reach. Nothing here touches the network.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use cofferdam_base::remedy::{Key, Remedy};
use cofferdam_policy::settings::{Connections, Domain, HostName, Network, Origin, Sourced};

/// The ports on which clients that ignore the proxy variables can always reach an allowed name.
const DEFAULT_PORTS: [u16; 3] = [22, 80, 443];

/// A host, and a port unless only the name was asked about.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub host: HostName,
    pub port: Option<u16>,
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.host.fmt(f)?;
        if let Some(port) = self.port {
            write!(f, ":{port}")?;
        }
        Ok(())
    }
}

/// The rule that decided.
#[derive(Clone, Debug, PartialEq)]
pub struct Ruling {
    pub rule: String,
    pub origin: Origin,
    pub answer: Answer,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Allowed,
    Refused { remedy: Remedy },
}

impl Ruling {
    /// How to lift the refusal, or `None` if the target is allowed.
    pub fn remedy(&self) -> Option<&Remedy> {
        match &self.answer {
            Answer::Allowed => None,
            Answer::Refused { remedy } => Some(remedy),
        }
    }
}

/// A sandbox's network policy.
#[derive(Clone, Debug)]
pub struct Judge {
    pub network: Sourced<Network>,
    pub lists: Connections,
}

impl Judge {
    /// Decides on `target` as the client named it, before any name is resolved.
    pub fn by_name(&self, target: &Target) -> Ruling {
        let ruling = |rule: String, origin: &Origin, answer| Ruling { rule, origin: origin.clone(), answer };
        if let Some(denial) = self.denial(target) {
            return denial;
        }
        let Sourced { value: network, origin } = &self.network;
        let is_local = target.host.is_local();
        let host_port = self.lists.host_ports.iter().find(|port| is_local && target.port == Some(port.value.get()));
        let entry = self.lists.allowed.iter().find(|entry| {
            entry.value.covers(&target.host) && (target.port.is_none() || matches_port(&entry.value, target))
        });
        let remedy = match target.port {
            Some(port) if is_local => Remedy::set(Key::AllowHostPort, port),
            Some(port) if !DEFAULT_PORTS.contains(&port) => Remedy::set(Key::AllowDomain, target),
            _ => Remedy::set(Key::AllowDomain, &target.host),
        };
        match (network, host_port, entry) {
            (_, Some(port), _) => ruling("it is an allowed port of the host".into(), &port.origin, Answer::Allowed),
            (Network::None, ..) => ruling("the network is off".into(), origin, Answer::Refused { remedy }),
            (_, _, Some(entry)) => {
                ruling(format!("it matches the allowed domain {}", entry.value), &entry.origin, Answer::Allowed)
            }
            (Network::Allowlist, ..) => ruling("it is not on the allowlist".into(), origin, Answer::Refused { remedy }),
            (Network::Open, ..) if is_local => {
                ruling("the host's loopback is closed".into(), &Origin::Default, Answer::Refused { remedy })
            }
            _ => ruling(format!("the network is {network}"), origin, Answer::Allowed),
        }
    }

    /// The allowlist entry that would let a refused `target` through, or `None` if an entry would not be enough.
    pub fn allowlist_entry_for(&self, target: &Target) -> Option<Domain> {
        let is_special = match &target.host {
            HostName::Name(name) => name == "localhost",
            HostName::Address(address) => special_kind(address.to_canonical()).is_some(),
        };
        if is_special || self.denial(target).is_some() || self.by_name(target).answer == Answer::Allowed {
            return None;
        }
        let port = target.port.filter(|port| !DEFAULT_PORTS.contains(port));
        let entry = Target { host: target.host.clone(), port };
        entry.to_string().parse().ok()
    }

    /// Adds allowed domains. A network that was off opens to these domains alone.
    pub fn allowing(mut self, domains: &[Sourced<Domain>]) -> Self {
        if let (Network::None, Some(first)) = (&self.network.value, domains.first()) {
            self.network = Sourced { value: Network::Allowlist, origin: first.origin.clone() };
            self.lists.allowed.clear();
        }
        self.lists.allowed.extend_from_slice(domains);
        self
    }

    fn denial(&self, target: &Target) -> Option<Ruling> {
        let entry = self
            .lists
            .denied
            .iter()
            .find(|entry| entry.value.covers(&target.host) && matches_port(&entry.value, target))?;
        Some(Ruling {
            rule: format!("it matches the denied domain {}", entry.value),
            origin: entry.origin.clone(),
            answer: Answer::Refused {
                remedy: Remedy::words(format_args!(
                    "drop {} from {}, since deny beats allow",
                    entry.value, entry.origin
                )),
            },
        })
    }

    /// Why an allowed name may not be dialled at `address`, if it may not.
    pub(super) fn by_address(
        &self,
        target: &Target,
        address: IpAddr,
        is_own_address: impl Fn(IpAddr) -> bool,
    ) -> Option<Ruling> {
        let address = address.to_canonical();
        let literal = Target { host: HostName::Address(address), port: target.port };
        // Skip `*`: it applies to names that no other entry allows, and this name is already allowed.
        let is_named = |entry: &Sourced<Domain>| {
            !entry.value.is_everything() && entry.value.covers(&literal.host) && matches_port(&entry.value, &literal)
        };
        if self.lists.denied.iter().any(is_named) {
            return self.denial(&literal);
        }
        let is_listed = self.lists.allowed.iter().any(is_named)
            || self.alias(&target.host) == Some(address)
            || (address.is_loopback()
                && self.lists.host_ports.iter().any(|port| target.port == Some(port.value.get())));
        let kind = match special_kind(address) {
            Some(kind) => kind,
            None if is_own_address(address) => "one of the host's own",
            None => return None,
        };
        if is_listed {
            return None;
        }
        Some(Ruling {
            rule: format!("its address {address} is {kind}"),
            origin: Origin::Default,
            answer: Answer::Refused { remedy: Remedy::set(Key::AllowDomain, literal) },
        })
    }

    pub(super) fn alias(&self, host: &HostName) -> Option<IpAddr> {
        let HostName::Name(name) = host else { return None };
        self.lists.aliases.iter().find(|alias| alias.value.name == *name).map(|alias| alias.value.address)
    }

    /// The ports on which `host` is relayed for clients that connect to it directly.
    pub(super) fn direct_ports(&self, host: &HostName) -> Vec<u16> {
        let listed =
            self.lists.allowed.iter().filter(|entry| entry.value.covers(host)).filter_map(|entry| entry.value.port);
        let mut ports: Vec<_> = listed.chain(DEFAULT_PORTS).collect();
        ports.sort_unstable();
        ports.dedup();
        ports
    }
}

fn matches_port(entry: &Domain, target: &Target) -> bool {
    entry.port.is_none() || entry.port == target.port
}

/// Addresses that lead to the host itself or to its cloud's control plane. Private ranges are not among them.
fn special_kind(address: IpAddr) -> Option<&'static str> {
    const METADATA_V4: [Ipv4Addr; 3] =
        [Ipv4Addr::new(100, 100, 100, 200), Ipv4Addr::new(168, 63, 129, 16), Ipv4Addr::new(192, 0, 0, 192)];
    const METADATA_V6: [Ipv6Addr; 2] =
        [Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254), Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)];
    match address {
        _ if address.is_loopback() || address.is_unspecified() => Some("loopback"),
        _ if address.is_multicast() => Some("multicast"),
        IpAddr::V4(v4) if v4.octets()[0] == 0 || v4.is_broadcast() => Some("reserved"),
        IpAddr::V4(v4) if v4.is_link_local() => Some("link-local"),
        IpAddr::V4(v4) => METADATA_V4.contains(&v4).then_some("a cloud's metadata service"),
        IpAddr::V6(v6) if v6.is_unicast_link_local() => Some("link-local"),
        IpAddr::V6(v6) => match v6.segments() {
            // These carry an IPv4 address: the old compatible form, NAT64, and 6to4.
            [0, 0, 0, 0, 0, 0, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                special_kind(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
            }
            _ => METADATA_V6.contains(&v6).then_some("a cloud's metadata service"),
        },
    }
}

#[cfg(test)]
mod tests {
    use cofferdam_policy::settings::ExecutionPolicy;

    use super::*;

    fn judge(allowed: &[&str], denied: &[&str]) -> Judge {
        let policy =
            allowed.iter().fold(ExecutionPolicy::new(), |policy, entry| policy.allow_domain(entry.parse().unwrap()));
        let policy = denied.iter().fold(policy, |policy, entry| policy.deny_domain(entry.parse().unwrap()));
        Judge { network: policy.chosen_network().unwrap(), lists: policy.connections }
    }

    fn target(text: &str) -> Target {
        let (host, port) = HostName::parse_with_port(text).unwrap();
        Target { host, port }
    }

    #[test]
    fn deny_beats_allow_and_ports_narrow() {
        let judge = judge(&["*.a.test", "b.test:8443"], &["x.a.test", "y.a.test:22"]);
        let remedy = |text| judge.by_name(&target(text)).remedy().map(Remedy::to_string);
        assert!(["y.a.test:443", "y.a.test", "b.test:8443", "b.test"].into_iter().all(|text| remedy(text).is_none()));
        assert!(["x.a.test:443", "y.a.test:22"].into_iter().all(|text| remedy(text).unwrap().starts_with("drop")));
        assert_eq!(remedy("b.test:443").as_deref(), Some("--allow-domain b.test"));
        assert_eq!(remedy("c.test:81").as_deref(), Some("--allow-domain c.test:81"));
    }

    #[test]
    fn special_addresses_are_refused_unless_listed() {
        let judge = judge(&["a.test", "127.0.0.2:80"], &["10.0.0.9"]);
        let own: IpAddr = "192.0.2.7".parse().unwrap();
        let is_refused =
            |address: &str| judge.by_address(&target("a.test:80"), address.parse().unwrap(), |it| it == own).is_some();
        let special =
            ["127.0.0.1", "0.0.0.0", "::1", "::", "169.254.169.254", "fe80::1", "224.0.0.1", "100.100.100.200"];
        let disguised =
            ["::ffff:127.0.0.1", "64:ff9b::a9fe:a9fe", "2002:7f00:1::", "fd00:ec2::254", "192.0.2.7", "10.0.0.9"];
        assert!(special.into_iter().chain(disguised).all(is_refused));
        assert!(!["127.0.0.2", "10.0.0.1", "192.0.2.8", "2001:db8::1"].into_iter().any(is_refused));
    }
}
