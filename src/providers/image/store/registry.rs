//! Pulling an image from its registry, without an engine.

use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use cofferdam_base::error::{Error, ErrorKind, IoContext, Result};
use cofferdam_base::notice::{Notice, Progress};
use cofferdam_base::tasks::blocking;
use cofferdam_policy::settings::ProviderKind;
use futures::{StreamExt, TryStreamExt};
use oci_client::client::{BlobResponse, ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError as Failure, OciErrorCode};
use oci_client::manifest::{self, ImageIndexEntry, OciManifest};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};
use tokio::io::AsyncWriteExt;

use super::config::{Config, Digest, Hashing, MAX_DOCUMENT, architecture};
use super::failure::{damaged, unusable};
use super::fetching::{Fetched, Request, Source};
use super::layers::{Claim, Layer, Layers};
use super::room::Room;
use crate::image::pull::PROGRESS_INTERVAL;
use crate::image::{credentials, name};

const LAYERS_AT_ONCE: usize = 3;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// A download that breaks off goes on where it was, this many times.
const MAX_ATTEMPTS: usize = 3;
const LOG_IN: &str = "check the name, and log in to the registry with `docker login` or `podman login`";

struct Registry<'a> {
    request: Request<'a>,
    client: Client,
    image: Reference,
    login: RegistryAuth,
}

/// A layer as the registry has it.
struct Blob {
    digest: Digest,
    size: u64,
}

pub(super) async fn pull(request: Request<'_>, store: &Layers) -> Result<Fetched> {
    (request.observer)(Notice::progress(format_args!("pulling {}", request.name)));
    let registry = Registry::connect(request).await?;
    let manifest = registry.manifest().await?;
    let config = registry.config(&registry.blob(&manifest.config)?, manifest.layers.len()).await?;
    let mut fetches = Vec::new();
    for (descriptor, id) in manifest.layers.iter().zip(&config.layers) {
        fetches.push(registry.layer(registry.blob(descriptor)?, id, store));
    }
    let layers = futures::stream::iter(fetches).buffered(LAYERS_AT_ONCE).try_collect().await?;
    (request.observer)(Notice::progress(format_args!("pulled {}", request.name)));
    Ok(Fetched { source: Source::Registry, config, layers })
}

fn is_on_loopback(registry: &str) -> bool {
    let host = registry.rsplit_once(':').map_or(registry, |(host, _)| host);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn is_for_this_machine(entry: &ImageIndexEntry) -> bool {
    entry
        .platform
        .as_ref()
        .is_some_and(|it| it.os.to_string() == "linux" && it.architecture.to_string() == architecture())
}

fn failure(image: &str, cause: &Failure) -> Error {
    let is_about_login = |code: &OciErrorCode| matches!(code, OciErrorCode::Unauthorized | OciErrorCode::Denied);
    let remedy = match cause {
        Failure::AuthenticationFailure(_) | Failure::UnauthorizedError { .. } => LOG_IN,
        Failure::ServerError { code: 401 | 403, .. } => LOG_IN,
        Failure::RegistryError { envelope, .. } if envelope.errors.iter().any(|it| is_about_login(&it.code)) => LOG_IN,
        Failure::RequestError(_) => "no registry is in reach: check the network, or use --image archive:FILE",
        _ => "check the name, or use --image host for this machine's own tools",
    };
    Error::new(ErrorKind::Image, format_args!("could not pull {image}")).because(cause).with_remedy(remedy)
}

async fn login_for(request: Request<'_>) -> RegistryAuth {
    let Request { name, settings, observer, .. } = request;
    let found =
        credentials::find(ProviderKind::Docker, settings, observer, name::registry(name)).await.unwrap_or_default();
    match (found.username, found.password, found.identitytoken) {
        (Some(user), Some(password), _) => RegistryAuth::Basic(user, password),
        (_, _, Some(token)) => RegistryAuth::Basic(credentials::TOKEN_USER.to_owned(), token),
        _ => RegistryAuth::Anonymous,
    }
}

impl<'a> Registry<'a> {
    async fn connect(request: Request<'a>) -> Result<Self> {
        let image: Reference = request.name.parse().map_err(|error| {
            Error::invalid(
                format_args!("{:?} is not an image's name", request.name),
                "write [REGISTRY/]NAME[:TAG][@DIGEST]",
            )
            .because(&error)
        })?;
        // The client takes its cryptography from the process. A program that has chosen its own keeps that.
        let _ = cofferdam_base::wire::cryptography().install_default();
        let login = login_for(request).await;
        let log_in = async |protocol| {
            let timeouts = ClientConfig {
                connect_timeout: Some(CONNECT_TIMEOUT),
                read_timeout: Some(READ_TIMEOUT),
                ..ClientConfig::default()
            };
            let client = Client::try_from(ClientConfig { protocol, ..timeouts })?;
            client.auth(&image, &login, RegistryOperation::Pull).await?;
            Ok(client)
        };
        let client = match log_in(ClientProtocol::Https).await {
            // As for engines, a registry on this machine needs no TLS.
            Err(Failure::RequestError(_)) if is_on_loopback(image.registry()) => log_in(ClientProtocol::Http).await,
            other => other,
        };
        Ok(Self { client: client.map_err(|cause| failure(request.name, &cause))?, request, image, login })
    }

    /// The one for this machine, if the image has several.
    async fn manifest(&self) -> Result<manifest::OciImageManifest> {
        let mut wanted = self.image.clone();
        for _ in 0..2 {
            // The client takes a manifest of any size, so only time bounds it.
            let pulled = tokio::time::timeout(CONNECT_TIMEOUT, self.client.pull_manifest(&wanted, &self.login)).await;
            let pulled = pulled.map_err(|late| self.unusable(late.into()))?;
            match pulled.map_err(|cause| failure(self.request.name, &cause))?.0 {
                OciManifest::Image(manifest) => return Ok(manifest),
                OciManifest::ImageIndex(index) => match index.manifests.into_iter().find(is_for_this_machine) {
                    Some(entry) => wanted = wanted.clone_with_digest(entry.digest),
                    None => break,
                },
            }
        }
        Err(self.unusable(damaged(format_args!("it has no variant for the platform linux/{}", architecture()))))
    }

    fn unusable(&self, cause: io::Error) -> Error {
        unusable(self.request.name, &cause)
    }

    fn blob(&self, descriptor: &manifest::OciDescriptor) -> Result<Blob> {
        let digest = Digest::try_from(descriptor.digest.clone()).map_err(|why| self.unusable(damaged(why)))?;
        Ok(Blob { digest, size: descriptor.size.max(0) as u64 })
    }

    async fn config(&self, blob: &Blob, layer_count: usize) -> Result<Config> {
        let reply = self.client.pull_blob_stream(&self.image, blob.digest.to_string().as_str()).await;
        let mut pieces = reply.map_err(|cause| failure(self.request.name, &cause))?;
        let mut bytes = Vec::new();
        while bytes.len() as u64 <= MAX_DOCUMENT
            && let Some(piece) = pieces.next().await
        {
            bytes.extend_from_slice(&piece.map_err(|error| self.unusable(error))?);
        }
        let verified = Hashing::new(&bytes[..]).verify(&blob.digest);
        verified.and_then(|()| Config::parse(&bytes, layer_count)).map_err(|error| self.unusable(error))
    }

    /// `id` is the digest of its uncompressed content.
    async fn layer(&self, blob: Blob, id: &Digest, store: &Layers) -> Result<Layer> {
        let turn = match store.claim(id).await? {
            Claim::Present(layer) => return Ok(layer),
            Claim::Missing(turn) => turn,
        };
        let file = turn.download();
        let mut downloaded = self.download(&blob, &file).await;
        for _ in 1..MAX_ATTEMPTS {
            if downloaded.is_err() {
                downloaded = self.download(&blob, &file).await;
            }
        }
        downloaded?;
        self.report(&blob, "Unpacking", blob.size);
        let name = self.request.name.to_owned();
        blocking("unpack a layer", move || {
            let open = || File::open(&file).on("read", &file);
            let verified = Hashing::new(open()?).verify(&blob.digest).map_err(|error| unusable(&name, &error));
            let added = verified.and_then(|()| turn.add(open()?, &name));
            std::fs::remove_file(&file).on("remove", &file)?;
            added
        })
        .await
    }

    /// Adds to `file` what it lacks of `blob`.
    async fn download(&self, blob: &Blob, file: &Path) -> Result<()> {
        let mut copy = tokio::fs::OpenOptions::new().create(true).append(true).open(file).await.on("write", file)?;
        let mut done = copy.metadata().await.on("look at", file)?.len();
        if done >= blob.size {
            return Ok(());
        }
        Room::in_folder(file).take(blob.size - done).map_err(|error| self.unusable(error))?;
        // By its digest alone: a descriptor's own addresses could lead anywhere.
        let digest = blob.digest.to_string();
        let reply = self.client.pull_blob_stream_partial(&self.image, digest.as_str(), done, None).await;
        let mut pieces = match reply.map_err(|cause| failure(self.request.name, &cause))? {
            BlobResponse::Partial(rest) => rest,
            BlobResponse::Full(whole) => {
                copy.set_len(0).await.on("write", file)?;
                done = 0;
                whole
            }
        };
        let mut reported: Option<Instant> = None;
        while done < blob.size {
            let piece = match pieces.next().await.unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into())) {
                Ok(piece) => piece,
                Err(error) => {
                    copy.flush().await.on("write", file)?;
                    return Err(self.unusable(error).with_remedy("try again, which goes on where this stopped"));
                }
            };
            copy.write_all(&piece).await.on("write", file)?;
            done += piece.len() as u64;
            if reported.is_none_or(|last| last.elapsed() >= PROGRESS_INTERVAL) {
                reported = Some(Instant::now());
                self.report(blob, "Downloading", done);
            }
        }
        copy.flush().await.on("write", file)
    }

    fn report(&self, blob: &Blob, status: &str, done: u64) {
        let layer = blob.digest.short().to_owned();
        let notice = Notice::progress(format_args!("{layer}: {status}"));
        (self.request.observer)(notice.of_layer(Progress { layer, done, total: blob.size }));
    }
}
