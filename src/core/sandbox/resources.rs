//! What all the sandboxes of one session share: its folder and its provider.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::notice::{Notice, Observer};
use cofferdam_base::tasks::blocking;
use cofferdam_os::names::SYSTEM;
use cofferdam_policy::boundary::{Abilities, Identity, Provenance, Tools};
use cofferdam_policy::settings::{Host, ProviderKind, Settings};
use cofferdam_providers::engine::{Containers, Engine, Search};
use cofferdam_providers::image::{self, Supply};
use cofferdam_providers::{Bwrap, Cluster, Provider, process};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::allowed::SessionHosts;
use super::host_files::MountPoints;
use super::host_links::Linker;
use super::network::SessionPorts;
use super::secrets::Secrets;
use crate::audit::Running;
use crate::project::Recorder;
use crate::state::cache::Cache;
use crate::state::folder::{Folder, Owner, Record, SessionInfo};
use crate::state::notices::KeptNotices;
use crate::state::sockets::socket_name;
use crate::state::{self, State};

pub(crate) struct SessionResources {
    pub(super) provider: Provider,
    pub(crate) abilities: Abilities,
    pub(crate) folder: Folder,
    pub(crate) host: Host,
    pub(crate) state: State,
    pub(crate) info: SessionInfo,
    pub(crate) running: Running,
    pub(crate) notices: KeptNotices,
    pub(crate) provenance: Arc<Provenance>,
    pub(crate) recorder: Recorder,
    pub(crate) secrets: Secrets,
    pub(crate) allowed: Arc<SessionHosts>,
    pub(super) cache: Cache,
    cache_limit: u64,
    pub(super) linker: Linker,
    pub(super) mount_points: MountPoints,
    pub(super) ports: SessionPorts,
    /// How many sandboxes have been started.
    pub(super) sandboxes: AtomicUsize,
    pub(crate) closing: CancellationToken,
    /// Whether its folder may be removed after it has closed.
    pub(crate) is_exiting: AtomicBool,
    /// Sandboxes and commands. Closing waits for them all.
    pub(crate) tasks: TaskTracker,
}

impl SessionResources {
    pub(crate) async fn create(
        kind: ProviderKind,
        settings: &Arc<Settings>,
        state: &State,
        name: Option<&str>,
        closing: CancellationToken,
        observer: &Observer,
    ) -> Result<Arc<Self>> {
        let own = state.clone();
        let folder = blocking("make the session's folder", move || Folder::create(&own)).await?;
        let info = SessionInfo {
            name: name.map(str::to_owned),
            id: folder.id.clone(),
            workspace: settings.workspace.to_string_lossy().as_ref().into(),
            provider: kind,
            image: None,
            pid: std::process::id(),
            options: settings.values.options(),
            is_copy: false,
            remote: None,
            started: humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string(),
        };
        let mut record = Record::new(info, name.map(|name| socket_name(&settings.workspace, name)));
        record.takes_allowed_hosts = settings.takes_allowed_hosts;
        let provider = match kind {
            ProviderKind::Docker | ProviderKind::Podman => {
                Provider::Engine(Box::new(containers(settings, state, &folder, &mut record, observer).await?))
            }
            ProviderKind::Kubernetes => {
                let cluster = Cluster::find(settings).await?;
                [record.session.image, record.session.remote, record.endpoint] = cluster.describe().map(Some);
                Provider::Kubernetes(Box::new(cluster))
            }
            ProviderKind::Bwrap => Provider::Bwrap(Bwrap::find(settings, state).await?),
            ProviderKind::Linux => Provider::Linux,
            ProviderKind::Seatbelt => Provider::Seatbelt,
            ProviderKind::Windows => Provider::Windows,
            ProviderKind::None => Provider::None,
        };
        let abilities = provider.abilities();
        record.session.is_copy = abilities.copies_project;
        let info = record.session.clone();
        let inputs = (settings.clone(), abilities.clone(), state.clone());
        let (running, cache, allowed, folder) = blocking("make the session's home", move || {
            let (settings, abilities, state) = inputs;
            let identity = Identity::choose(&settings, &abilities);
            let owner = Owner::of(identity.ids(), settings.host.uid);
            folder.write(&record)?;
            folder.make_private(owner)?;
            let is_fresh = settings.values.fresh.as_ref().is_some_and(|given| given.value)
                || settings.values.policy.is_read_only();
            // We could not remove what another user has put there.
            let is_ours = !identity.administrator && !matches!(owner, Owner::Anyone);
            let cache = if abilities.confines() && is_ours && !is_fresh && !abilities.copies_project {
                let image = record.session.image.as_deref().filter(|_| abilities.tools != Tools::Host);
                Cache::of_project(
                    &state,
                    &settings.workspace,
                    &format!("{} {}", identity.uid, image.unwrap_or_default()),
                )?
            } else {
                Cache::temporary(folder.private().join("cache"))
            };
            Ok((Running::create(&folder.path)?, cache, SessionHosts::new(&settings, &folder.path, &state)?, folder))
        })
        .await?;
        let (ports, mount_points, sandboxes, tasks) = Default::default();
        let (host, state, provenance) = (settings.host.clone(), state.clone(), Arc::new(Provenance::default()));
        Ok(Arc::new(Self {
            notices: KeptNotices::of(&state, &settings.workspace),
            recorder: Recorder::new(&state, &info, &provenance, &closing),
            secrets: Secrets::default(),
            allowed: Arc::new(allowed),
            cache,
            cache_limit: settings.values.cache_limit(),
            linker: Linker::default(),
            provider,
            abilities,
            folder,
            host,
            state,
            info,
            running,
            provenance,
            mount_points,
            ports,
            sandboxes,
            closing,
            is_exiting: false.into(),
            tasks,
        }))
    }

    /// Takes in what has changed on the host since the last command: allowed hosts, downloads and tools. This blocks.
    pub(crate) fn catch_up(&self) -> Result<Vec<Notice>> {
        self.allowed.read().map(|_| self.linker.update())
    }

    /// Ends every sandbox and removes all that the session made.
    pub(crate) async fn clear(self: &Arc<Self>) {
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        if let Provider::Engine(containers) = &self.provider {
            // The engine may have been away when a sandbox ended.
            if !self.folder.is_settled()
                && containers.engine.remove_all_of(&self.state, &self.folder.id).await.is_some()
            {
                self.folder.settle_all();
            }
            remove_private(&self.folder, &containers.engine, &containers.image.id, &self.state).await;
            containers.engine.close().await;
        }
        let shared = self.clone();
        let remove = move || {
            if let Err(error) = shared.recorder.finish() {
                tracing::debug!(%error, "the next look at the project records what the jobs did");
            }
            let said = shared.cache.release(shared.cache_limit).unwrap_or_else(|error| Some(Notice::warning(error)));
            said.into_iter().for_each(|notice| shared.notices.keep(notice));
            shared.running.close();
            if shared.is_exiting.load(Ordering::SeqCst)
                && shared.folder.is_settled()
                && !shared.info.provider.has_image()
                && let Err(error) = discard(&shared.folder, &shared.state)
            {
                tracing::debug!(%error, "the folder is removed at once");
            }
            shared.folder.remove().on("remove", &shared.folder.path)
        };
        if let Err(error) = blocking("remove the session's folder", remove).await {
            tracing::warn!(%error, "left for a later sweep");
        }
    }
}

async fn containers(
    settings: &Settings,
    state: &State,
    folder: &Folder,
    record: &mut Record,
    observer: &Observer,
) -> Result<Containers> {
    let workspace = Some(settings.workspace.as_path());
    let engine = Engine::find(Search {
        kind: record.session.provider,
        host: &settings.host,
        state,
        workspace,
        scratch: &folder.path,
    })
    .await?;
    record.endpoint = engine.endpoint.as_ref().map(ToString::to_string);
    record.session.remote = engine.remote.clone();
    if let (Some(address), Some(origin)) = (&engine.remote, settings.unapproved_choice()) {
        engine.close().await;
        return Err(Error::unenforceable(
            format_args!("{origin} chooses an engine, which would send the project to {address}"),
            format_args!("if you want that, say so with --provider {}", engine.kind),
        ));
    }
    folder.write(record)?;
    folder.unsettle();
    let image = image::obtain(Supply { engine: &engine, settings, state, session: &folder.id, observer }).await;
    folder.settle();
    match image {
        Ok(image) => {
            (record.session.image, record.image_id) = (Some(image.name.clone()), Some(image.id.clone()));
            // A mount from Windows ignores letter case, which would let commands past every cover.
            let copies_project =
                engine.remote.is_some() || settings.values.remote.asked_sync().is_some() || SYSTEM.is_windows();
            Ok(Containers { engine, image, copies_project })
        }
        Err(error) => {
            engine.close().await;
            Err(error)
        }
    }
}

/// Removes the private home and `/tmp`, with the engine's help if another user's files are in them.
pub(crate) async fn remove_private(folder: &Folder, engine: &Engine, image: &str, state: &State) {
    let private = folder.private();
    if blocking("remove the private home", move || state::remove_tree(&private).on("remove", &private)).await.is_err()
        && let Err(error) = engine.erase(&folder.private(), image, state, &folder.id).await
    {
        tracing::warn!(%error, "left for a later sweep");
    }
}

/// Has a guest remove the folder of a session that has ended, and does not wait for that. This blocks.
fn discard(folder: &Folder, state: &State) -> Result<()> {
    let mut command = process::discard_command(&folder.path, state)?;
    folder.hand_over(|lock| command.stdin(lock).spawn().map(drop)).on("hand over", &folder.path)
}
