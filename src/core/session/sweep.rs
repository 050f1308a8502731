//! Removing what killed sessions left, and nothing that is not provably theirs.

use std::path::PathBuf;

use cofferdam_base::error::Result;
use cofferdam_base::notice::Notice;
use cofferdam_base::tasks::{blocking, boxed};
use cofferdam_policy::settings::{GlobalSandboxOptions, Host, ProviderKind};
use cofferdam_providers::engine::{Endpoint, Engine, Search};
use cofferdam_providers::{Cluster, cgroups, windows};

use crate::sandbox::remove_private;
use crate::state::folder::{self, Folder, Record};
use crate::state::sockets::remove_dead_socket;
use crate::state::{State, cache};
use crate::{audit, project};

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
    /// Package caches that no session was using.
    pub caches: usize,
    /// Bytes, of old entries and unneeded content in the projects' journals.
    pub journal_bytes: u64,
    /// Session folders that had to stay, because their engine is out of reach or a file would not go.
    pub kept: Vec<PathBuf>,
    /// What the check of their projects found. Each project's next caller is told as well.
    pub notices: Vec<Notice>,
}

/// Removes what dead sessions left behind, as every start does. Only the variables in `options` matter.
pub async fn sweep(options: &GlobalSandboxOptions) -> Result<Pruned> {
    remove_orphans(&options.host, &options.host.open_state()?).await
}

/// Does what [`sweep`] does, and also searches each engine that can be reached for leftovers and
/// superseded images. It removes the package caches that are not in use, and trims the projects' journals.
pub async fn prune(options: &GlobalSandboxOptions) -> Result<Pruned> {
    let host = &options.host;
    let state = &host.open_state()?;
    let mut pruned = remove_orphans(host, state).await?;
    let own_state = state.clone();
    pruned.caches = blocking("remove the package caches", move || cache::remove_all(&own_state)).await?;
    let own_state = state.clone();
    let (bytes, notices) = blocking("trim the journals", move || project::prune_journals(&own_state)).await?;
    pruned.journal_bytes = bytes;
    pruned.notices.extend(notices);
    let scratch = Folder::create(state)?;
    let sessions = folder::sessions(state)?;
    for kind in [ProviderKind::Docker, ProviderKind::Podman] {
        let search = Search { kind, host, state, workspace: None, scratch: &scratch.path };
        let Ok(engine) = Engine::find(search).await else { continue };
        for container in engine.list(state).await? {
            if !Folder::is_live(&sessions.join(&container.session)) && engine.remove(&container.id).await {
                pruned.containers += 1;
            }
        }
        let images = cofferdam_providers::image::remove_superseded(&engine, state).await;
        engine.close().await;
        pruned.images += images?;
    }
    Ok(pruned)
}

/// Costs one look at a folder when there is nothing to do.
pub async fn remove_orphans(host: &Host, state: &State) -> Result<Pruned> {
    let own_state = state.clone();
    let orphans = blocking("look for dead sessions", move || find_orphans(&own_state)).await?;
    boxed(|| remove(orphans, host, state)).await
}

/// The folder of a session that has died, with its record.
pub(super) struct Orphan {
    folder: Folder,
    record: Option<Record>,
}

pub(super) fn find_orphans(state: &State) -> Result<Vec<Orphan>> {
    let with_record = |folder: Folder| {
        let record = Record::read(&folder.path);
        Orphan { folder, record }
    };
    Ok(folder::all(state)?.into_iter().filter_map(Folder::adopt).map(with_record).collect())
}

pub(super) async fn remove(orphans: Vec<Orphan>, host: &Host, state: &State) -> Result<Pruned> {
    let mut pruned = Pruned::default();
    for Orphan { folder: orphan, record } in orphans {
        tracing::debug!(session = orphan.id, "removing a dead session");
        let containers = match &record {
            Some(record) if record.session.provider == ProviderKind::Kubernetes => {
                Cluster::remove_all_of(record.endpoint.as_deref(), &orphan.id, host).await;
                Some(0)
            }
            // A remote sandbox ends by itself, and no start is to wait for a machine that is away.
            Some(record) if record.session.remote.is_some() => Some(0),
            Some(record) if record.session.provider.is_engine() => {
                remove_containers(&orphan, record, host, state).await
            }
            _ => Some(0),
        };
        pruned.containers += containers.unwrap_or(0);
        let path = orphan.path.clone();
        let host = host.clone();
        let state = state.clone();
        let remove_files = move || {
            let checked = project::finish_checks(&orphan.path, &host, &state);
            let is_logged = audit::log_lost(&state, &orphan.path).is_ok();
            let is_put_back = match windows::put_back(&state, &orphan.id) {
                Ok(()) => true,
                Err(error) => {
                    tracing::warn!(%error, "left for a later sweep");
                    false
                }
            };
            if containers.is_some()
                && is_put_back
                && cgroups::sweep(&orphan.path, &orphan.id)
                && is_logged
                && checked.is_ok()
            {
                orphan.settle();
            }
            if let Some(socket) = record.and_then(|record| record.socket) {
                remove_dead_socket(&state, &socket);
            }
            let is_removed = orphan.remove().is_ok() && orphan.is_settled();
            let notices = checked.unwrap_or_else(|error| vec![Notice::warning(error)]);
            Ok((is_removed, notices))
        };
        let (is_removed, notices) = blocking("remove a dead session", remove_files).await?;
        pruned.notices.extend(notices);
        if is_removed {
            pruned.sessions += 1;
        } else {
            pruned.kept.push(path);
        }
    }
    Ok(pruned)
}

/// How many containers were removed, or `None` if some may be left.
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
