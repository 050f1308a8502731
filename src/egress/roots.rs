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
use cofferdam_policy::boundary::{TrustBundles, trusted_files};
use cofferdam_policy::settings::Host;
use rustls::client::WebPkiServerVerifier;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use super::java_store;
use super::verifier::Verifier;

const LINUX_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const MAX_FILE: u64 = 8 << 20;

type Certificates = Vec<CertificateDer<'static>>;

pub(super) struct Roots {
    pub(super) client: Arc<ClientConfig>,
    /// The certificates that `client` trusts, and those that only some of the user's tools were told to trust.
    all: Certificates,
}

/// Reads only the certificates of a PEM file, never a key that it may also hold.
fn read_certificates(file: &Path) -> io::Result<Certificates> {
    CertificateDer::pem_slice_iter(&read_limited(file, MAX_FILE)?).collect::<Result<_, _>>().map_err(io::Error::other)
}

fn client_config(roots: &Certificates, named: Certificates) -> io::Result<ClientConfig> {
    let provider = Arc::new(cryptography());
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(roots.iter().cloned());
    let usual = WebPkiServerVerifier::builder_with_provider(store.into(), provider.clone()).build();
    let verifier = Verifier { usual: usual.map_err(io::Error::other)?, named };
    let versions = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    Ok(versions
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth())
}

impl Roots {
    /// Reads the host's certificate files. This blocks.
    pub(super) fn load(host: &Host) -> Result<Self> {
        // On macOS the keychain knows more than any file.
        let system = if SYSTEM.is_linux() {
            LINUX_BUNDLES.iter().find_map(|file| read_certificates(Path::new(file)).ok())
        } else {
            None
        };
        let mut all = system.unwrap_or_else(|| rustls_native_certs::load_native_certs().certs);
        let named = host.path("SSL_CERT_FILE");
        let mut named_certificates = Vec::new();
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
            named_certificates = read_certificates(file).on("read the certificates of SSL_CERT_FILE in", file)?;
        }
        all.extend(named_certificates.iter().cloned());
        let client = client_config(&all, named_certificates).on("set up", Path::new("TLS"))?;

        let others: Vec<PathBuf> =
            trusted_files(host).into_iter().filter(|file| Some(file) != named.as_ref()).collect();
        // An unreadable file is skipped: the tool that it was meant for could not have used it either.
        all.extend(others.iter().flat_map(|file| read_certificates(file).unwrap_or_default()));
        all.sort_by(|a, b| a[..].cmp(b));
        all.dedup();
        Ok(Self { client: client.into(), all })
    }

    /// These roots and the session's `own` certificate: as PEM, and as a PKCS#12 store.
    pub(super) fn bundles(&self, own: &CertificateDer<'static>) -> TrustBundles {
        let all = || [own].into_iter().chain(&self.all);
        TrustBundles {
            pem: all().flat_map(|certificate| pem(certificate)).collect(),
            pkcs12: java_store::encode(all()),
        }
    }
}

fn pem(certificate: &[u8]) -> Vec<u8> {
    let lines: String = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n").into_bytes()
}
