//! The session's certificate authority. Its key is only ever in memory, and it can speak for the secrets' hosts alone.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use cofferdam_base::state::random_id;
use cofferdam_base::tasks::locked;
use cofferdam_base::wire::cryptography;
use cofferdam_policy::settings::{HostName, Hosts};
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose, NameConstraints, SanType,
};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};

const DAY: Duration = Duration::from_secs(24 * 3600);
/// macOS refuses a server's certificate that lasts much longer.
const VALID_DAYS: u32 = 365;
const MAX_CACHED_SERVERS: usize = 256;

pub(super) struct Authority {
    issuer: Issuer<'static, KeyPair>,
    pub(super) certificate: CertificateDer<'static>,
    servers: Mutex<HashMap<HostName, Arc<ServerConfig>>>,
}

fn parameters(name: &str) -> CertificateParams {
    let mut parameters = CertificateParams::default();
    let epoch = rcgen::date_time_ymd(1970, 1, 1);
    let now = epoch + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    parameters.not_before = now - DAY;
    parameters.not_after = now + DAY * VALID_DAYS;
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, format!("{name} {}", random_id()));
    parameters.use_authority_key_identifier_extension = true;
    parameters
}

fn constraints(hosts: &[Hosts]) -> NameConstraints {
    let subtree = |hosts: &Hosts| match hosts {
        Hosts::One(HostName::Name(name)) | Hosts::Below(name) => Some(GeneralSubtree::DnsName(name.clone())),
        Hosts::One(HostName::Address(address)) => Some(GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(
            *address,
            if address.is_ipv4() { 32 } else { 128 },
        ))),
        Hosts::All => None,
    };
    let mut permitted_subtrees: Vec<_> = hosts.iter().filter_map(subtree).collect();
    let mut excluded_subtrees = Vec::new();
    // A kind of name that no constraint mentions is unrestricted, so both kinds must be mentioned.
    if !permitted_subtrees.iter().any(|it| matches!(it, GeneralSubtree::IpAddress(_))) {
        let all = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
        excluded_subtrees
            .extend(all.map(|address| GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(address, 0))));
    } else if !permitted_subtrees.iter().any(|it| matches!(it, GeneralSubtree::DnsName(_))) {
        permitted_subtrees.push(GeneralSubtree::DnsName("invalid".into()));
    }
    NameConstraints { permitted_subtrees, excluded_subtrees }
}

impl Authority {
    pub(super) fn new(hosts: &[Hosts]) -> io::Result<Self> {
        let mut parameters = parameters("Cofferdam session");
        let key = KeyPair::generate().map_err(io::Error::other)?;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        parameters.name_constraints = Some(constraints(hosts));
        let certificate = parameters.self_signed(&key).map_err(io::Error::other)?.into();
        Ok(Self { issuer: Issuer::new(parameters, key), certificate, servers: Mutex::default() })
    }

    /// The TLS settings with which the relay answers as `host`. They name no protocol.
    pub(super) fn server(&self, host: &HostName) -> io::Result<Arc<ServerConfig>> {
        if let Some(known) = locked(&self.servers).get(host) {
            return Ok(known.clone());
        }
        let mut parameters = parameters("Cofferdam relay");
        let key = KeyPair::generate().map_err(io::Error::other)?;
        parameters.subject_alt_names = vec![match host {
            HostName::Name(name) => SanType::DnsName(name.as_str().try_into().map_err(io::Error::other)?),
            HostName::Address(address) => SanType::IpAddress(*address),
        }];
        parameters.is_ca = IsCa::ExplicitNoCa;
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let chain = vec![parameters.signed_by(&key, &self.issuer).map_err(io::Error::other)?.into()];
        let versions = ServerConfig::builder_with_provider(cryptography().into()).with_safe_default_protocol_versions();
        let private = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let config = versions
            .and_then(|it| it.with_no_client_auth().with_single_cert(chain, private))
            .map_err(io::Error::other)?;
        let config = Arc::new(config);
        let mut servers = locked(&self.servers);
        if servers.len() >= MAX_CACHED_SERVERS {
            servers.clear();
        }
        servers.insert(host.clone(), config.clone());
        Ok(config)
    }
}
