//! Removing what killed sessions left, and nothing that is not provably theirs.

use std::path::PathBuf;

use crate::error::Result;
use crate::provider::cgroups;
use crate::provider::engine::{Endpoint, Engine, Search};
use crate::sandbox::remove_private;
use crate::settings::{GlobalSandboxOptions, Host, ProviderKind};
use crate::state::State;
use crate::state::folder::{self, Folder, Record};

/// What [`prune`] removed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pruned {
    /// Sessions whose process had died.
    pub sessions: usize,
    /// Containers that belonged to no live session.
    pub containers: usize,
    /// Images that Cofferdam built, and has since built anew.
    pub images: usize,
    /// Session folders that had to stay, because their engine is out of reach or a file would not go.
    pub kept: Vec<PathBuf>,
}

/// Removes what dead sessions left behind, as every start does. Only the variables in `options` matter.
pub async fn sweep(options: &GlobalSandboxOptions) -> Result<Pruned> {
    remove_orphans(&options.host, &State::open(&options.host)?).await
}

/// Does what [`sweep`] does, and also searches each engine that can be reached for leftovers and
/// superseded images.
pub async fn prune(options: &GlobalSandboxOptions) -> Result<Pruned> {
    let (host, state) = (&options.host, &State::open(&options.host)?);
    let mut pruned = remove_orphans(host, state).await?;
    let scratch = Folder::create(state)?;
    let sessions = folder::sessions(state)?;
    for kind in [ProviderKind::Docker, ProviderKind::Podman] {
        let search = Search { kind, host, state, workspace: None, scratch: &scratch.path };
        let Ok(engine) = Engine::find(search).await else { continue };
        for container in engine.list(state).await.unwrap_or_default() {
            if !Folder::is_live(&sessions.join(&container.session)) && engine.remove(&container.id).await {
                pruned.containers += 1;
            }
        }
        let images = crate::image::remove_superseded(&engine, state).await;
        engine.close().await;
        pruned.images += images?;
    }
    Ok(pruned)
}

/// Costs one look at a folder when there is nothing to do.
pub(crate) async fn remove_orphans(host: &Host, state: &State) -> Result<Pruned> {
    let mut pruned = Pruned::default();
    let folders: Vec<_> = std::fs::read_dir(folder::sessions(state)?).into_iter().flatten().flatten().collect();
    for orphan in folders.into_iter().filter_map(|entry| Folder::adopt(entry.path())) {
        let record = Record::read(&orphan.path);
        let removed = match record.as_ref().filter(|record| record.session.provider.is_engine()) {
            Some(record) => remove_containers(&orphan, record, host, state).await,
            None => cgroups::sweep(&orphan.path, &orphan.id).then_some(0),
        };
        if let Some(containers) = removed {
            pruned.containers += containers;
            orphan.settle();
        }
        if let Some(socket) = record.and_then(|record| record.socket) {
            crate::state::sockets::remove_dead_socket(state, &socket);
        }
        match orphan.remove() {
            Ok(()) if removed.is_some() => pruned.sessions += 1,
            _ => pruned.kept.push(orphan.path.clone()),
        }
    }
    Ok(pruned)
}

/// How many were removed, or `None` if some may be left.
async fn remove_containers(orphan: &Folder, record: &Record, host: &Host, state: &State) -> Option<usize> {
    let kind = record.session.provider;
    // Not the orphan's folder: its own service may still be ending there.
    let scratch = Folder::create(state).ok()?;
    let engine = match &record.endpoint {
        Some(address) => Engine::connect(kind, Endpoint::parse(address, "a session's record").ok()?).await,
        None => Engine::find(Search { kind, host, state, workspace: None, scratch: &scratch.path }).await,
    };
    let engine = engine.ok()?;
    let removed = engine.remove_all_of(state, &orphan.id).await;
    if let Some(image) = &record.image_id {
        remove_private(orphan, &engine, image, state).await;
    }
    engine.close().await;
    removed
}
