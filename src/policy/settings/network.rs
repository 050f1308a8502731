//! Hosts, domain entries and ports, and how they are spelt.

use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU16;
use std::str::FromStr;

use cofferdam_base::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::Sourced;

/// What a policy says about connections, besides the kind of network.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Connections {
    pub allowed: Vec<Sourced<Domain>>,
    pub denied: Vec<Sourced<Domain>>,
    pub host_ports: Vec<Sourced<NonZeroU16>>,
    pub aliases: Vec<Sourced<HostAlias>>,
    pub published: Vec<Sourced<Publication>>,
}

impl super::Host {
    /// Reads a proxy variable. Give `name` in lower case: that spelling wins over the upper-case one.
    pub fn proxy_variable(&self, name: &str) -> Option<String> {
        self.text(name).or_else(|| self.text(&name.to_uppercase()))
    }
}

impl Connections {
    pub(super) fn fill_from(&mut self, weaker: Self) {
        self.allowed.extend(weaker.allowed);
        self.denied.extend(weaker.denied);
        self.host_ports.extend(weaker.host_ports);
        self.aliases.extend(weaker.aliases);
        self.published.extend(weaker.published);
    }

    pub(super) fn is_part_of(&self, whole: &Self) -> bool {
        fn within<T: PartialEq>(part: &[Sourced<T>], whole: &[Sourced<T>]) -> bool {
            part.iter().all(|item| whole.iter().any(|other| other.value == item.value))
        }
        within(&self.allowed, &whole.allowed)
            && within(&self.denied, &whole.denied)
            && within(&self.host_ports, &whole.host_ports)
            && within(&self.aliases, &whole.aliases)
            && within(&self.published, &whole.published)
    }
}

/// A host in its one canonical spelling. It is parsed once, so the name that is checked is the name that is dialled.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum HostName {
    /// Lower-case ASCII, without a final dot.
    Name(String),
    Address(IpAddr),
}

impl HostName {
    pub fn parse(text: &str) -> Option<Self> {
        if let Some(address) = parse_address(text) {
            return Some(Self::Address(address));
        }
        if text.len() > 1024 {
            return None;
        }
        let name = idna::domain_to_ascii(text).ok()?;
        let name = name.strip_suffix('.').unwrap_or(&name);
        let is_label = |label: &str| {
            (1..=63).contains(&label.len()) && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
        };
        // A resolver would read `0x7f.1` or `2130706433` as an address.
        let last = name.rsplit('.').next()?;
        let is_number = last.bytes().all(|byte| byte.is_ascii_digit()) || last.starts_with("0x");
        if name.len() > 253 || !name.split('.').all(is_label) || is_number {
            return None;
        }
        Some(Self::Name(name.to_owned()))
    }

    /// Whether it is this machine's loopback.
    pub fn is_local(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost",
            Self::Address(address) => address.is_loopback(),
        }
    }

    /// Reads `HOST` or `HOST:PORT`.
    pub fn parse_with_port(text: &str) -> Option<(Self, Option<u16>)> {
        let (host, port) = split_port(text)?;
        Some((Self::parse(host)?, port))
    }
}

fn parse_address(text: &str) -> Option<IpAddr> {
    let address = match text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(inner) => inner.parse::<Ipv6Addr>().ok()?.into(),
        None => text.parse::<IpAddr>().ok()?,
    };
    Some(address.to_canonical())
}

fn split_port(text: &str) -> Option<(&str, Option<u16>)> {
    // The colons of an IPv6 address do not start a port.
    if parse_address(text).is_some() {
        return Some((text, None));
    }
    match text.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => {
            Some((host, Some(port.parse::<NonZeroU16>().ok()?.get())))
        }
        Some(_) => None,
        None => Some((text, None)),
    }
}

impl Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
            Self::Address(address) => address.fmt(f),
        }
    }
}

/// An entry of a domain list: `example.com`, `*.example.com` (all below it, but not itself), an IP
/// address, or `*` (only for denying). A `:PORT` narrows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Domain {
    #[doc(hidden)]
    pub hosts: Hosts,
    #[doc(hidden)]
    pub port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hosts {
    All,
    One(HostName),
    Below(String),
}

impl Domain {
    /// Whether the entry matches `host`, by whole labels. The port is ignored.
    #[doc(hidden)]
    pub fn covers(&self, host: &HostName) -> bool {
        match (&self.hosts, host) {
            (Hosts::All, _) => true,
            (Hosts::One(one), _) => one == host,
            (Hosts::Below(parent), HostName::Name(name)) => {
                name.strip_suffix(parent).is_some_and(|start| start.ends_with('.'))
            }
            (Hosts::Below(_), HostName::Address(_)) => false,
        }
    }

    /// Its one host, if that is this machine's loopback.
    #[doc(hidden)]
    pub fn local_host(&self) -> Option<&HostName> {
        match &self.hosts {
            Hosts::One(host) if host.is_local() => Some(host),
            _ => None,
        }
    }

    #[doc(hidden)]
    pub fn is_everything(&self) -> bool {
        self.hosts == Hosts::All
    }

    /// Refuses what only a list of denials may hold.
    #[doc(hidden)]
    pub fn check_allowable(&self) -> Result<()> {
        match self.hosts {
            Hosts::All => Err(Error::invalid("* cannot be an allowed domain", "use the network open instead")),
            _ => Ok(()),
        }
    }
}

impl FromStr for Domain {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let invalid = |remedy: &dyn Display| Error::invalid(format_args!("{text:?} is not a domain entry"), remedy);
        let malformed =
            || invalid(&"write a name such as example.com or *.example.com, or an IP address, with :PORT if you like");
        let bare = strip_url_parts(text);
        if bare != text {
            let is_range = parse_address(bare).is_some() && !text.contains("://");
            return Err(if is_range || bare.parse::<Self>().is_err() {
                malformed()
            } else {
                invalid(&format_args!("write just {bare}"))
            });
        }
        let (host, port) = split_port(text).ok_or_else(malformed)?;
        let hosts = match host.strip_prefix("*.").map(HostName::parse) {
            _ if host == "*" => Hosts::All,
            Some(Some(HostName::Name(parent))) if parent.contains('.') => Hosts::Below(parent),
            Some(Some(HostName::Name(_))) => {
                return Err(invalid(&"name the domain below the top level, as in *.example.com"));
            }
            Some(_) => return Err(malformed()),
            None => match HostName::parse(host).ok_or_else(malformed)? {
                HostName::Name(name) if !name.contains('.') && name != "localhost" => {
                    return Err(invalid(&format_args!("write the whole name, as in {name}.example.com")));
                }
                one => Hosts::One(one),
            },
        };
        Ok(Self { hosts, port })
    }
}

/// The host and port of a URL. Text that is no URL comes back whole.
fn strip_url_parts(text: &str) -> &str {
    let after_scheme = text.split_once("://").map_or(text, |(_, rest)| rest);
    let authority = after_scheme.split(['/', '?', '#']).next().unwrap_or_default();
    authority.rsplit('@').next().unwrap_or_default()
}

impl Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::All => f.write_str("*")?,
            Hosts::One(host) => host.fmt(f)?,
            Hosts::Below(parent) => write!(f, "*.{parent}")?,
        }
        if let Some(port) = self.port {
            write!(f, ":{port}")?;
        }
        Ok(())
    }
}

/// The address that a name is to have, in place of what DNS says. Parses from `NAME:IP`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostAlias {
    #[doc(hidden)]
    pub name: String,
    #[doc(hidden)]
    pub address: IpAddr,
}

impl FromStr for HostAlias {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some((name, address)) = text.trim().split_once([':', '='])
            && let Some(HostName::Name(name)) = HostName::parse(name)
            && let Some(address) = parse_address(address)
        {
            return Ok(Self { name, address });
        }
        Err(Error::invalid(
            format_args!("{text:?} is not a name with an address"),
            "write NAME:IP, as in db.test:10.0.0.5",
        ))
    }
}

impl Display for HostAlias {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.name, self.address)
    }
}

/// A port of the sandbox that the host can reach. Parses from `[[ADDRESS:]HOST_PORT:]PORT`; without
/// an address it is on the host's loopback.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Publication {
    #[doc(hidden)]
    pub on_host: SocketAddr,
    #[doc(hidden)]
    pub port: u16,
}

impl FromStr for Publication {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let read = || {
            let mut parts = text.trim().trim_end_matches("/tcp").rsplitn(3, ':');
            let number = |part: &str| part.parse::<NonZeroU16>().ok().map(NonZeroU16::get);
            let port = number(parts.next()?)?;
            let host_port = parts.next().map_or(Some(port), number)?;
            let address = parts.next().map_or(Some(Ipv4Addr::LOCALHOST.into()), parse_address)?;
            Some(Self { on_host: SocketAddr::new(address, host_port), port })
        };
        read().ok_or_else(|| {
            Error::invalid(format_args!("{text:?} is not a TCP port to publish"), "write [[ADDRESS:]HOST_PORT:]PORT")
        })
    }
}

impl Display for Publication {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.on_host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn covers(entry: &str, host: &str) -> bool {
        entry.parse::<Domain>().unwrap().covers(&HostName::parse(host).unwrap())
    }

    #[test]
    fn entries_match_by_whole_labels_in_any_spelling() {
        assert!(
            covers("GitHub.com", "github.COM.")
                && covers("*.a.com", "x.y.a.com")
                && covers("bücher.de", "xn--bcher-kva.de")
        );
        assert!(covers("[::1]:80", "::1") && covers("10.0.0.1", "::ffff:10.0.0.1"));
        assert!(!covers("*.a.com", "a.com") && !covers("*.a.com", "xa.com") && !covers("a.com", "x.a.com"));
        assert!(
            ["2130706433", "0x7f.1", "127.1", "a..b", "a b.com", "a.com\0.b.com", ""]
                .iter()
                .all(|host| HostName::parse(host).is_none())
        );
    }

    #[test]
    fn an_invalid_entry_says_what_to_write() {
        assert_eq!("https://github.com/".parse::<Domain>().unwrap_err().remedy(), Some("write just github.com"));
        assert!(
            ["*.com", "a.*.com", "intranet", "a.com:0", "a.com:x", "10.0.0.0/8", ""]
                .iter()
                .all(|entry| entry.parse::<Domain>().is_err())
        );
    }

    #[test]
    fn ports_are_published_on_loopback_unless_an_address_is_given() {
        let shown = |text: &str| text.parse::<Publication>().map(|port| port.to_string()).ok();
        assert_eq!(shown("3000").as_deref(), Some("127.0.0.1:3000:3000"));
        assert_eq!(shown("[::]:80:3000").as_deref(), Some("[::]:80:3000"));
        assert_eq!(shown("3000/udp"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_entry_reads_back_as_it_is_shown(text in r"(\*\.)?[a-cü0-9.:/@\[\]-]{0,12}(\.org)?(:80)?") {
            if let Ok(entry) = text.parse::<Domain>() {
                prop_assert_eq!(entry.to_string().parse(), Ok(entry));
            }
        }
    }
}
