//! The images that the built-in provider runs: finding one, and fetching it into the store if it is not there.

mod archive;
mod config;
mod engines;
mod failure;
mod fetching;
#[cfg(all(any(test, fuzzing), target_os = "linux"))]
pub(crate) mod fuzz;
mod layers;
mod registry;
mod room;
#[cfg(target_os = "linux")]
mod unpack;

use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, ErrorKind, IoContext, Result};
use cofferdam_base::files::{digest, list, read_limited, unless_absent};
use cofferdam_base::lock::Lock;
use cofferdam_base::state::{self, State};
use cofferdam_base::tasks::blocking;
use cofferdam_os::stamp::FileStamp;
use cofferdam_policy::boundary::{Accounts, ImageDefaults};
use serde::{Deserialize, Serialize};

use self::config::{Config, MAX_DOCUMENT};
pub use self::fetching::Request;
use self::fetching::{Fetched, Source};
use self::layers::{Layer, Layers};

/// The number is the version of its layout.
const FOLDER: &str = "image-store-1";
const VERSION: u32 = 1;
const ARCHIVE: &str = "archive:";
/// A record repeats parts of a configuration.
const MAX_RECORD: u64 = 2 * MAX_DOCUMENT;

/// An image in the store. `prune` leaves its layers for as long as this lives.
pub struct UnpackedImage {
    config: Config,
    /// The lowest first.
    layers: Vec<Layer>,
    pub(crate) accounts: Accounts,
}

/// What the store has under a name.
#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    name: String,
    source: Source,
    config: Config,
}

impl UnpackedImage {
    /// The folders of its layers, the topmost first. An overlay takes none twice, and the upper one hides the lower.
    pub(crate) fn folders(&self) -> Vec<PathBuf> {
        let mut folders = Vec::new();
        for folder in self.layers.iter().rev().map(Layer::files) {
            if !folders.contains(&folder) {
                folders.push(folder);
            }
        }
        folders
    }

    /// As `NAME=VALUE`.
    pub fn variables(&self) -> &[String] {
        &self.config.variables
    }

    pub(crate) fn defaults(&self) -> ImageDefaults {
        ImageDefaults { folder: self.config.working_folder.clone(), user: self.config.user.clone() }
    }

    pub fn volumes(&self) -> &[PathBuf] {
        &self.config.volumes
    }

    /// This blocks.
    fn of(config: Config, layers: Vec<Layer>) -> Result<Self> {
        let accounts =
            Accounts { passwd: layers::system_file(&layers, "passwd")?, group: layers::system_file(&layers, "group")? };
        Ok(Self { config, layers, accounts })
    }
}

pub async fn obtain(request: Request<'_>) -> Result<UnpackedImage> {
    let archive = request.name.strip_prefix(ARCHIVE).map(|file| request.settings.workspace.join(file));
    if archive.is_none() {
        super::name::check(request.name)?;
    }
    let name = archive.as_ref().map_or(request.name.to_owned(), |file| format!("{ARCHIVE}{}", file.display()));
    let root = request.state.root().join(FOLDER);
    let file = root.join("names").join(&digest([&name])[..32]).with_extension("json");
    let store = Layers::at(root.join("layers"));
    if let Some(image) = find_current(request, &file, &store, archive.as_deref()).await? {
        return Ok(image);
    }
    let folders = [root.clone(), root.join("names"), root.join("layers")];
    blocking("make the image store", move || folders.iter().try_for_each(|it| state::private_folder(it))).await?;
    let _turn = Lock::acquire(&file.with_extension("lock")).await?;
    // Another session may have fetched it meanwhile.
    if let Some(image) = find_current(request, &file, &store, archive.as_deref()).await? {
        return Ok(image);
    }
    let Fetched { source, config, layers } = fetch(request, &store, archive).await?;
    blocking("keep the image", move || {
        let record = Record { version: VERSION, name, source, config };
        state::write_atomically(&file, &serde_json::to_vec(&record).on("write", &file)?, 0o600)?;
        UnpackedImage::of(record.config, layers)
    })
    .await
}

async fn fetch(request: Request<'_>, store: &Layers, archive: Option<PathBuf>) -> Result<Fetched> {
    if let Some(file) = archive {
        let source = source_of_archive(&file).await?;
        return archive::load(request, store, file, source).await;
    }
    match engines::fetch(request, store).await? {
        Some(fetched) => Ok(fetched),
        None => registry::pull(request, store).await,
    }
}

/// The image of the record in `file`, unless its archive or its engine now has another.
async fn find_current(
    request: Request<'_>,
    file: &Path,
    store: &Layers,
    archive: Option<&Path>,
) -> Result<Option<UnpackedImage>> {
    let file = file.to_owned();
    let store = store.clone();
    let Some((source, image)) = blocking("look in the image store", move || find(&file, &store)).await? else {
        return Ok(None);
    };
    let is_current = match (&source, archive) {
        (_, Some(archive)) => source == source_of_archive(archive).await?,
        (Source::Engine { kind, id }, None) => !engines::has_another(request, *kind, id).await?,
        (Source::Registry | Source::Archive(_), None) => true,
    };
    Ok(is_current.then_some(image))
}

/// None if the record or a layer is missing or damaged. The image is then fetched again.
fn find(file: &Path, store: &Layers) -> Result<Option<(Source, UnpackedImage)>> {
    let Some(Record { source, config, .. }) = read_record(file)? else { return Ok(None) };
    let mut layers = Vec::new();
    for id in &config.layers {
        let Some(layer) = store.hold(id)? else { return Ok(None) };
        layers.push(layer);
    }
    Ok(Some((source, UnpackedImage::of(config, layers)?)))
}

fn read_record(file: &Path) -> Result<Option<Record>> {
    let bytes = unless_absent(read_limited(file, MAX_RECORD)).on("read", file)?.unwrap_or_default();
    Ok(serde_json::from_slice(&bytes).ok().filter(|record: &Record| record.version == VERSION))
}

async fn source_of_archive(file: &Path) -> Result<Source> {
    let file = file.to_owned();
    blocking("look at the archive", move || {
        let details = cofferdam_os::portable::details(&file).map_err(|error| {
            Error::new(ErrorKind::Image, format_args!("cannot open the archive {}", file.display()))
                .because(&error)
                .with_remedy("make one with `docker save IMAGE -o FILE`")
        })?;
        Ok(Source::Archive(digest([format!("{:?}", FileStamp::from(&details))])))
    })
    .await
}

/// Removes the layers that no session uses, and what killed pulls have left. Returns how many images went. This blocks.
pub fn prune(state: &State) -> Result<usize> {
    let root = state.root().join(FOLDER);
    let store = Layers::at(root.join("layers"));
    store.remove_unused()?;
    let mut removed = 0;
    for (file, _) in list(&root.join("names"))? {
        if file.extension().is_some_and(|it| it == "json")
            && let Some(_turn) = Lock::try_acquire(&file.with_extension("lock"))?
            && find(&file, &store)?.is_none()
        {
            unless_absent(std::fs::remove_file(&file)).on("remove", &file)?;
            removed += 1;
        }
    }
    Ok(removed)
}
