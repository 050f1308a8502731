//! What a profile says about the network.

use cofferdam_base::error::{Error, Result};
use cofferdam_policy::boundary::Boundary;
use cofferdam_policy::settings::Network;
use cofferdam_policy::settings::seatbelt::{Profile, Traffic};

/// Where the `-proxied` profiles expect a proxy.
const PROXY_PORT: u16 = 8877;

const LISTEN_LOCALLY: &str = r#"(allow network-bind network-inbound (local ip "localhost:*"))"#;
const RESOLVER: &str = r#"(allow network-outbound (literal "/private/var/run/mDNSResponder"))"#;
const CONFIGURATION: &str = r#"(allow mach-lookup
  (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.dnssd.service")
  (global-name "com.apple.networkd"))
(allow system-socket (socket-domain AF_ROUTE) (require-all (socket-domain AF_SYSTEM) (socket-protocol 2)))"#;
/// These services fetch addresses that a certificate names, so a sandbox without a way out does not get them.
const CERTIFICATES: &str =
    r#"(allow mach-lookup (global-name "com.apple.trustd.agent" "com.apple.TrustEvaluationAgent"))"#;

/// What commands can connect to. Loopback is always the host's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    Nothing,
    /// These TCP ports on loopback.
    OnlyPorts(Vec<u16>),
    Loopback,
    /// Loopback, and through the relay there, other hosts.
    Relay,
    Anywhere,
    /// Anywhere, and commands may listen on any address.
    Host,
}

impl Reach {
    /// The narrower of what `network` and `profile` allow.
    pub(super) fn of(network: &Network, profile: Option<&Profile>) -> Result<Self> {
        let boundary = match network {
            Network::None => Self::Loopback,
            Network::Open => Self::Anywhere,
            Network::Host => Self::Host,
            other => {
                return Err(Error::unenforceable(
                    format_args!("the provider seatbelt cannot give a sandbox the network {other}"),
                    "use --network none, open or host, or --provider docker",
                ));
            }
        };
        Ok(match profile {
            Some(Profile::BuiltIn(Traffic::Closed)) => Self::Nothing,
            Some(Profile::BuiltIn(Traffic::Proxied)) => Self::OnlyPorts(vec![PROXY_PORT]),
            Some(Profile::BuiltIn(Traffic::Open) | Profile::Custom(_)) | None => boundary,
        })
    }

    /// Commands keep loopback, since their own servers are there too.
    pub(super) fn through_relay(self, boundary: &Boundary) -> Self {
        if self == Self::Loopback && boundary.relay.is_some() { Self::Relay } else { self }
    }

    /// Filters on the remote end: one on the local end would match every connection.
    fn destinations(&self) -> Vec<String> {
        match self {
            Self::Nothing => Vec::new(),
            Self::OnlyPorts(ports) => ports.iter().map(|port| format!(r#"(remote tcp "localhost:{port}")"#)).collect(),
            Self::Loopback | Self::Relay => vec![r#"(remote ip "localhost:*")"#.to_owned()],
            Self::Anywhere | Self::Host => vec![r#"(remote ip "*:*")"#.to_owned()],
        }
    }

    /// The rules for a profile that denies by default.
    pub(super) fn grants(&self) -> Vec<String> {
        let fixed: &[&str] = match self {
            Self::Nothing | Self::Loopback => &[LISTEN_LOCALLY],
            Self::OnlyPorts(_) | Self::Relay => &[LISTEN_LOCALLY, CERTIFICATES],
            Self::Anywhere => &[LISTEN_LOCALLY, RESOLVER, CONFIGURATION, CERTIFICATES],
            Self::Host => {
                &[r#"(allow network-bind network-inbound (local ip "*:*"))"#, RESOLVER, CONFIGURATION, CERTIFICATES]
            }
        };
        self.outbound().chain(fixed.iter().map(ToString::to_string)).collect()
    }

    /// The rules for the end of a custom profile, which may have allowed more.
    pub(super) fn denials(&self) -> Vec<String> {
        let sockets = "(deny network-outbound (remote unix-socket))".to_owned();
        if matches!(self, Self::Anywhere | Self::Host) {
            return vec![sockets, RESOLVER.to_owned()];
        }
        // `require-not` is reported not to work on addresses, so the exceptions have to be grants.
        let others = r#"(deny network-outbound (remote ip "*:*"))"#.to_owned();
        [sockets, others].into_iter().chain(self.outbound()).collect()
    }

    fn outbound(&self) -> impl Iterator<Item = String> {
        self.destinations().into_iter().map(|filter| format!("(allow network-outbound {filter})"))
    }
}
