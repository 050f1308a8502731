//! The authorities that the host trusts: for verifying servers, and in the forms that commands' tools read.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::files::read_limited;
use cofferdam_base::wire::cryptography;
use cofferdam_os::names::SYSTEM;
use cofferdam_policy::boundary::trusted_files;
use cofferdam_policy::settings::Host;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

const OF_LINUX: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const MAX_FILE: u64 = 8 << 20;

type Certificates = Vec<CertificateDer<'static>>;

pub(super) struct Roots {
    pub(super) client: Arc<ClientConfig>,
    /// With those that only some of the user's tools were told to trust.
    all: Certificates,
}

/// Never a key, though the file may hold one.
fn read(file: &Path) -> io::Result<Certificates> {
    CertificateDer::pem_slice_iter(&read_limited(file, MAX_FILE)?).collect::<Result<_, _>>().map_err(io::Error::other)
}

impl Roots {
    /// This blocks.
    pub(super) fn of(host: &Host) -> Result<Self> {
        // On macOS the keychain knows more than any file.
        let system = OF_LINUX.iter().filter(|_| SYSTEM.is_linux()).find_map(|file| read(Path::new(file)).ok());
        let mut all = system.unwrap_or_else(|| rustls_native_certs::load_native_certs().certs);
        let named = host.path("SSL_CERT_FILE");
        if let Some(file) = &named {
            if host.writable_places().could_have_changed(file).on("look at", file)?.is_some() {
                let message = format_args!(
                    "{} decides which servers get a secret, and a sandbox could have changed it",
                    file.display()
                );
                return Err(Error::invalid(
                    message,
                    "check it, and have SSL_CERT_FILE name a copy outside the project",
                ));
            }
            all.extend(read(file).on("read the certificates of SSL_CERT_FILE in", file)?);
        }
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(all.iter().cloned());
        let versions = ClientConfig::builder_with_provider(cryptography().into()).with_safe_default_protocol_versions();
        let mut client = versions
            .map_err(io::Error::other)
            .on("set up", Path::new("TLS"))?
            .with_root_certificates(store)
            .with_no_client_auth();
        client.alpn_protocols = vec![b"http/1.1".to_vec()];

        let others: Vec<PathBuf> =
            trusted_files(host).into_iter().filter(|file| Some(file) != named.as_ref()).collect();
        // A tool could not have used such a file either.
        all.extend(others.iter().flat_map(|file| read(file).unwrap_or_default()));
        all.sort_by(|a, b| a[..].cmp(b));
        all.dedup();
        Ok(Self { client: client.into(), all })
    }

    /// These and `own`: as PEM, and as a PKCS#12 store.
    pub(super) fn bundles(&self, own: &CertificateDer<'static>) -> (Vec<u8>, Vec<u8>) {
        let all = || [own].into_iter().chain(&self.all);
        (all().flat_map(|certificate| pem(certificate)).collect(), java_store(all()))
    }
}

fn pem(certificate: &[u8]) -> Vec<u8> {
    let lines: String = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n").into_bytes()
}

/// One DER element.
fn element(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let length: Vec<_> = content.len().to_be_bytes().into_iter().skip_while(|&byte| byte == 0).collect();
    let start = if content.len() < 128 {
        vec![content.len() as u8]
    } else {
        [vec![0x80 | length.len() as u8], length].concat()
    };
    [vec![tag], start, content].concat()
}

/// With no password. Java trusts only the certificates that have its own attribute for that.
fn java_store<'a>(certificates: impl Iterator<Item = &'a CertificateDer<'static>>) -> Vec<u8> {
    const SEQUENCE: u8 = 0x30;
    const SET: u8 = 0x31;
    const EXPLICIT: u8 = 0xa0;
    const OCTETS: u8 = 0x04;
    let oid = |bytes: &[u8]| element(0x06, &[bytes]);
    let pkcs = |rest: &[u8]| oid(&[b"\x2a\x86\x48\x86\xf7\x0d\x01", rest].concat());
    let typed = |kind: &[u8], content: &[u8]| [pkcs(kind), element(EXPLICIT, &[content])].concat();
    let data = |content: &[u8]| element(SEQUENCE, &[&typed(b"\x07\x01", &element(OCTETS, &[content]))]);
    let for_any_use = element(SET, &[&oid(b"\x55\x1d\x25\x00")]);
    let trusted =
        element(SET, &[&element(SEQUENCE, &[&oid(b"\x60\x86\x48\x01\x86\xf9\x66\xad\xca\x7b\x01\x01"), &for_any_use])]);
    let bag = |certificate: &CertificateDer<'_>| {
        let x509 = element(SEQUENCE, &[&typed(b"\x09\x16\x01", &element(OCTETS, &[certificate]))]);
        element(SEQUENCE, &[&typed(b"\x0c\x0a\x01\x03", &x509), &trusted])
    };
    let bags = element(SEQUENCE, &[&certificates.flat_map(bag).collect::<Vec<_>>()]);
    element(SEQUENCE, &[&element(0x02, &[&[3]]), &data(&element(SEQUENCE, &[&data(&bags)]))])
}
