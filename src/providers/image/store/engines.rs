//! Taking an image from the store of an engine on this machine.

use std::io;
use std::path::Path;

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::notice::Notice;
use cofferdam_policy::settings::ProviderKind;
use futures::StreamExt;
use tokio::io::AsyncWriteExt;

use super::archive;
use super::failure::unusable;
use super::fetching::{Fetched, Request, Source};
use super::layers::Layers;
use super::room::Room;
use crate::engine::{Engine, Search};
use crate::image::build::{self, RebuildOptions};
use crate::image::recipe::Recipe;
use crate::image::supply::{self, ImageContext};

/// None if it does not answer, or is on another machine.
async fn reach(request: Request<'_>, kind: ProviderKind) -> Option<Engine> {
    let Request { settings, state, scratch, .. } = request;
    let search = Search { kind, host: &settings.host, state, workspace: Some(&settings.workspace), scratch };
    let found = Engine::find(search).await;
    let engine = found.inspect_err(|error| tracing::debug!(%error, "no image comes from this engine")).ok()?;
    if engine.remote.is_some() {
        engine.close().await;
        return None;
    }
    Some(engine)
}

/// The id under which `engine` has the image. It builds one of our own variants if need be.
async fn id_in(engine: &Engine, request: Request<'_>) -> Result<Option<String>> {
    let Request { name, settings, state, session, observer, .. } = request;
    let Some(recipe) = Recipe::embedded(name) else {
        return Ok(supply::find(engine, name).await?.map(|image| image.id));
    };
    let context = ImageContext { engine, settings, state, session, observer };
    Ok(Some(build::ensure(context, &recipe, RebuildOptions::default()).await?.id))
}

/// Whether the engine now has another image than `id` under the name, as after a build.
pub(super) async fn has_another(request: Request<'_>, kind: ProviderKind, id: &str) -> Result<bool> {
    let Some(engine) = reach(request, kind).await else { return Ok(false) };
    let found = id_in(&engine, request).await;
    engine.close().await;
    Ok(found?.is_some_and(|found| found != id))
}

/// None if no engine has the image.
pub(super) async fn fetch(request: Request<'_>, store: &Layers) -> Result<Option<Fetched>> {
    for kind in [ProviderKind::Docker, ProviderKind::Podman] {
        let Some(engine) = reach(request, kind).await else { continue };
        let file = request.scratch.join("image.tar");
        let saved = save(&engine, request, &file).await;
        engine.close().await;
        if let Some(id) = saved? {
            let fetched = archive::load(request, store, file.clone(), Source::Engine { kind, id }).await?;
            tokio::fs::remove_file(&file).await.on("remove", &file)?;
            return Ok(Some(fetched));
        }
    }
    Ok(None)
}

/// Writes the image to `file`, and returns its id.
async fn save(engine: &Engine, request: Request<'_>, file: &Path) -> Result<Option<String>> {
    let Some(id) = id_in(engine, request).await? else { return Ok(None) };
    (request.observer)(Notice::progress(format_args!("copying {} from {}", request.name, engine.kind)));
    let failed = |error: io::Error| unusable(request.name, &error);
    let mut copy = tokio::fs::File::create(file).await.map_err(failed)?;
    let mut room = Room::in_folder(request.scratch);
    let mut pieces = engine.api.export_image(&id);
    while let Some(piece) = pieces.next().await {
        let piece = piece.map_err(|error| engine.failure(format_args!("save the image {}", request.name), error))?;
        room.take(piece.len() as u64).map_err(failed)?;
        copy.write_all(&piece).await.map_err(failed)?;
    }
    copy.flush().await.map_err(failed)?;
    drop(pieces);
    Ok(Some(id))
}
