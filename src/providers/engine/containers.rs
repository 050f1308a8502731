//! Starting and removing the containers of one engine and one image.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bollard::Docker;
use bollard::container::LogOutput;
use bollard::models::{ContainerCreateBody, HostConfig};
use bollard::query_parameters::{
    AttachContainerOptions, CreateContainerOptions, ListContainersOptions, RemoveContainerOptions,
    UploadToContainerOptions,
};
use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::files::{digest, look_at};
use cofferdam_base::state::{self, State};
use cofferdam_base::tasks::blocking;
use cofferdam_os::machine;
use cofferdam_os::mountinfo;
use cofferdam_os::portable::{DetailsExt, OsStrExt};
use cofferdam_policy::boundary::{Abilities, Identity, RootPowers, Tools};
use cofferdam_policy::settings::{Network, RunFlags};
use cofferdam_protocol::SUPPORT;
use cofferdam_protocol::cgroup::{self, Limit};
use cofferdam_protocol::launch::{Mount, MountKind};
use cofferdam_protocol::{CANARY, MountCheck, Probe};
use futures::{FutureExt, StreamExt, future};
use tokio_util::io::StreamReader;

use super::created::Created;
use super::shortcut::{self, Shortcut};
use super::spec::{self, Spec};
use super::{Cause, Engine, Flavor, Trouble, initial_files, many_mounts, redirected, status_of};
use crate::{Diagnostics, Order, Started, abilities_of, guest, limits};

const SESSION_LABEL: &str = "dev.cofferdam.session";
/// Tells our containers from those of another user, or of another state folder, on a shared engine.
const STATE_LABEL: &str = "dev.cofferdam.state";
const REMOTE_PATIENCE: Duration = Duration::from_secs(5);
const ATTEMPTS: usize = 5;
const REMOVAL_PATIENCE: Duration = Duration::from_secs(20);

/// An image that the engine has.
#[derive(Clone, Debug)]
pub struct Image {
    /// What the user calls it.
    pub name: String,
    pub id: String,
    /// As `NAME=VALUE`.
    pub(crate) variables: Vec<String>,
    pub(crate) tools: Tools,
}

pub struct Containers {
    pub engine: Engine,
    pub image: Image,
    pub copies_project: bool,
}

/// A container of ours that an engine lists.
pub struct Listed {
    pub id: String,
    pub session: String,
}

impl Containers {
    pub fn abilities(&self) -> Abilities {
        let (tools, mounts_sockets) = (self.image.tools.clone(), !self.engine.is_in_a_virtual_machine);
        let copies_project = self.copies_project;
        Abilities { tools, root: self.engine.root, mounts_sockets, copies_project, ..abilities_of(self.engine.kind) }
    }

    pub async fn start(&self, order: &Order<'_>) -> Result<Started> {
        let mut limits = limits::asked(&order.boundary.limits);
        // A rootless engine may have no cgroup for this, so there the guest sets the default.
        if order.boundary.limits.pids.is_none() && self.engine.root == RootPowers::Real {
            limits.push(Limit::Pids(limits::DEFAULT_PIDS));
        }
        let mut spec = Spec {
            limits: &limits,
            name: order.name,
            image: &self.image.id,
            variables: &self.image.variables,
            role: &["serve"],
            identity: &order.boundary.identity,
            root: self.engine.root,
            network: &order.boundary.network,
            binds: Vec::new(),
            initial_files: None,
            flags: &order.boundary.run_flags,
            labels: labels(order.state, order.session),
        };
        if let Some(initial_files) = &order.layout.initial_files {
            if guest::LINUX.bytes().is_empty() {
                return Err(guest::lacking());
            }
            let archive = initial_files::archive(initial_files, spec.identity, guest::LINUX.bytes());
            spec.initial_files = Some((initial_files, archive.on("pack the folders for", &order.boundary.top)?.into()));
            return self.engine.run(&spec).await;
        }
        let is_declined = order.host.text("COFFERDAM_ENGINE_STREAM").is_some_and(|choice| choice == "attach");
        let is_offered = !is_declined && !self.engine.is_in_a_virtual_machine;
        let (state, support) = (order.state.clone(), order.places.support.clone());
        let has_own_runtime = order.boundary.run_flags.runtime.is_some();
        let shortcut = blocking("prepare the container", move || {
            guest::LINUX.place(&state, &support)?;
            if has_own_runtime {
                state::write_atomically(&support.join(CANARY), b"whole", 0o666)?;
            }
            Ok(if is_offered { Shortcut::offer(&support) } else { Shortcut::default() })
        })
        .await?;
        let role = ["call", &format!("{SUPPORT}/{}", shortcut::NAME)];
        let (outer, inner) = many_mounts::split(&self.engine, order);
        let spec = Spec { role: &role, binds: self.binds(&outer, order).await?, ..spec };
        let started = shortcut.take(self.run_patiently(spec, &outer, order).await?).await;
        many_mounts::complete(&self.engine, order, started, inner).await
    }

    pub async fn probes(&self, order: &Order<'_>) -> Result<Vec<Probe>> {
        let mut probes = order.layout.probes.clone();
        // Rootless Docker sees a copy of `/etc`, which no command can have prepared.
        let is_copy = |probe: &Probe| self.engine.root == RootPowers::IsTheCaller && probe.path == Path::new("/etc");
        probes.retain(|probe| !self.engine.is_in_a_virtual_machine && !is_copy(probe));
        if order.boundary.run_flags.runtime.is_none() {
            return Ok(probes);
        }
        let mounts = order.layout.mounts.clone();
        blocking("look at the sources of the mounts", move || {
            for probe in &mut probes {
                let source =
                    mounts.iter().find(|mount| mount.target == probe.path).map_or(&probe.path, |it| &it.source);
                let found = look_at(source)?.filter(|found| found.ino() == probe.inode);
                probe.changed = found.map(|found| (found.ctime(), found.ctime_nsec()));
            }
            Ok(probes)
        })
        .await
    }

    /// A disk below one of our mounts may be unmounted just as the container starts.
    async fn run_patiently(&self, mut spec: Spec<'_>, mounts: &[Mount], order: &Order<'_>) -> Result<Started> {
        for _ in 1..ATTEMPTS {
            match self.engine.run(&spec).await {
                Err(error) => {
                    let now = self.binds(mounts, order).await?;
                    if spec.binds.iter().all(|bind| now.contains(bind)) {
                        return Err(error);
                    }
                    spec.binds = now;
                }
                started => return started,
            }
        }
        self.engine.run(&spec).await
    }

    async fn binds(&self, mounts: &[Mount], order: &Order<'_>) -> Result<Vec<spec::Bind>> {
        let mounts = mounts.to_vec();
        let is_the_caller = self.engine.root != RootPowers::Real || order.boundary.identity.uid == order.host.uid;
        blocking("list this machine's disks", move || {
            let mut disks = Vec::new();
            let is_read_only = |disk: &Path| {
                mounts.iter().any(|mount| mount.kind == MountKind::ReadOnly && disk.starts_with(&mount.source))
            };
            for disk in mount_points()?.into_iter().filter(|disk| is_read_only(disk)) {
                match disk.metadata() {
                    Ok(_) => disks.push(disk),
                    // Another mount hides it.
                    Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {}
                    // Out of our reach, and so out of that of commands with our rights.
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied && is_the_caller => {}
                    // The engine protects it, or fails to start the container.
                    Err(_) => disks.push(disk),
                }
            }
            spec::binds(&mounts, &disks)
        })
        .await
    }
}

/// Only Linux shares its mounts with a container.
fn mount_points() -> Result<Vec<PathBuf>> {
    if !cfg!(target_os = "linux") {
        return Ok(Vec::new());
    }
    let table = std::fs::read(mountinfo::TABLE).on("read", Path::new(mountinfo::TABLE))?;
    Ok(mountinfo::parse(&table).map(|entry| entry.point).collect())
}

fn state_label(state: &State) -> String {
    digest([&machine::name(), state.root().as_os_str().as_bytes()])[..16].to_owned()
}

fn labels(state: &State, session: &str) -> HashMap<String, String> {
    HashMap::from([(SESSION_LABEL.into(), session.into()), (STATE_LABEL.into(), state_label(state))])
}

impl Engine {
    async fn run(&self, spec: &Spec<'_>) -> Result<Started> {
        let created = match self.flavor {
            Flavor::Docker => {
                let options = CreateContainerOptions { name: Some(spec.name.into()), ..Default::default() };
                self.api.create_container(Some(options), spec.for_docker()).await
            }
            Flavor::Podman => {
                let body = spec.for_podman().to_string().into();
                let api = redirected(&self.api, "/v4.0.0/libpod/containers/create", Some(body));
                api.create_container(None::<CreateContainerOptions>, ContainerCreateBody::default()).await
            }
        };
        let id = created.map_err(|error| self.refusal("create a container", error, spec))?.id;
        tracing::debug!(id, name = spec.name, mounts = spec.binds.len(), "created a container");

        let streams =
            AttachContainerOptions { stream: true, stdin: true, stdout: true, stderr: true, ..Default::default() };
        let start = async {
            self.inspect(&id, spec).await?;
            let refusal = |error| self.refusal("start a container", error, spec);
            if let Some((_, archive)) = &spec.initial_files {
                let options = UploadToContainerOptions {
                    path: "/".into(),
                    copy_uidgid: Some("false".into()),
                    ..Default::default()
                };
                self.api
                    .upload_to_container(&id, Some(options), bollard::body_full(archive.clone()))
                    .await
                    .map_err(refusal)?;
            }
            let attached = self.api.attach_container(&id, Some(streams)).await.map_err(refusal)?;
            self.api.start_container(&id, None).await.map_err(refusal)?;
            Ok((attached, self.mount_check(spec).await?, self.sees_limits(&id, spec).await?))
        };
        let (attached, mounts, are_limits_seen) = match start.await {
            Ok(started) => started,
            Err(error) => {
                remove(&self.api, &id).await;
                return Err(error);
            }
        };

        let diagnostics = Diagnostics::default();
        let errors = diagnostics.clone();
        let output = attached.output.filter_map(move |piece| {
            future::ready(match piece {
                Ok(LogOutput::StdOut { message }) => Some(Ok(message)),
                Ok(other) => {
                    errors.record(other.as_ref());
                    None
                }
                Err(error) => Some(Err(io::Error::other(error))),
            })
        });
        let api = self.api.clone();
        let teardown = match self.remote {
            // It also ends by itself, so nobody is kept waiting for a machine that is away.
            Some(_) => {
                async move { tokio::time::timeout(REMOTE_PATIENCE, remove(&api, &id)).map(|_| true).await }.boxed()
            }
            None => async move { remove(&api, &id).await }.boxed(),
        };
        Ok(Started {
            reader: Box::new(StreamReader::new(output)),
            writer: Box::new(attached.input),
            diagnostics,
            mounts,
            are_limits_seen,
            launcher: None,
            teardown,
        })
    }

    /// Refuses a container that has more than `spec` asks for.
    async fn inspect(&self, id: &str, spec: &Spec<'_>) -> Result<()> {
        let (prefix, settings) = match self.flavor {
            Flavor::Docker => ("", "the daemon's settings, or those of a proxy in front of it"),
            Flavor::Podman => ("/v4.0.0/libpod", "containers.conf"),
        };
        // As text, since bollard's types reject values that Podman sends.
        let answer = redirected(&self.api, &format!("{prefix}/containers/{id}/json"), None).ping().await;
        let answer = answer.map_err(|error| self.failure("describe a container", error))?;
        let created: Created = serde_json::from_str(&answer).map_err(|cause| {
            let message = format!("cannot check the container that {} created", self.kind);
            Error::unenforceable(message, "use another version of the engine, or --provider os").because(&cause)
        })?;
        let excess = created.excess(spec);
        if excess.is_empty() {
            return Ok(());
        }
        Err(Error::unenforceable(
            format_args!("{} gives the container what was not asked for: {}", self.kind, excess.join(", ")),
            format_args!("take that out of {settings}, or use --provider os"),
        ))
    }

    /// Whether the limits hold on the process that a chosen runtime has on this machine.
    async fn sees_limits(&self, id: &str, spec: &Spec<'_>) -> Result<bool> {
        if spec.flags.runtime.is_none() || self.is_in_a_virtual_machine {
            return Ok(false);
        }
        let process = self.first_process(id).await?.to_string();
        let limits = spec.limits.to_vec();
        blocking("read the container's limits", move || Ok(cgroup::missing(&process, &limits).is_none())).await
    }

    /// Podman's description leaves out the mounts that its settings add, so the guest has to look.
    async fn mount_check(&self, spec: &Spec<'_>) -> Result<MountCheck> {
        Ok(match self.flavor {
            Flavor::Docker if self.is_in_a_virtual_machine => MountCheck::Missing,
            Flavor::Docker => MountCheck::None,
            Flavor::Podman => {
                MountCheck::Only(spec.mount_points(&blocking("list this machine's disks", mount_points).await?))
            }
        })
    }

    /// Empties `folder` as the container's root, whose files the user may not be able to remove.
    pub async fn erase(&self, folder: &Path, image: &str, state: &State, session: &str) -> Result<()> {
        let bind = |source: PathBuf, target: &str, kind| Mount::new(target, source, kind);
        let guest = bind(guest::LINUX.installed(state).await?, &format!("{SUPPORT}/guest"), MountKind::ReadOnly);
        // It runs only our guest, and must reach files that a sandbox without a label wrote.
        let flags = &RunFlags { without_selinux_label: true, ..RunFlags::default() };
        let spec = Spec {
            name: &format!("cofferdam-{session}-{}", state::random_id()),
            image,
            variables: &[],
            role: &["erase", "/.erase"],
            identity: &Identity { uid: 0, gid: 0, groups: Vec::new(), name: String::new(), administrator: true },
            root: RootPowers::Real,
            network: &Network::None,
            limits: &[],
            flags,
            binds: spec::binds(&[guest, bind(folder.into(), "/.erase", MountKind::ReadWrite)], &[])?,
            initial_files: None,
            labels: labels(state, session),
        };
        let mut started = self.run(&spec).await?;
        let finished = tokio::io::copy(&mut started.reader, &mut tokio::io::sink()).await;
        started.teardown.await;
        finished.map(drop).on("erase", folder)
    }

    fn refusal(&self, action: &str, error: bollard::errors::Error, spec: &Spec<'_>) -> Error {
        let cause = Cause(error);
        match cause.trouble() {
            // We have just seen every source, so an engine that misses one is looking elsewhere.
            Trouble::MissingSource => self.cannot_see(&cause),
            _ => self.failure_with(action, cause, spec.flags),
        }
    }

    /// Creates a container that is never started, to read files of `image` from.
    pub(crate) async fn create_idle(&self, image: &str, state: &State, session: &str) -> Result<String> {
        let body = ContainerCreateBody {
            image: Some(image.into()),
            entrypoint: Some(vec![format!("{SUPPORT}/guest")]),
            labels: Some(labels(state, session)),
            // Podman would otherwise take these from its settings, and can fail on them.
            host_config: Some(HostConfig {
                network_mode: Some("none".into()),
                ipc_mode: Some("private".into()),
                ..HostConfig::default()
            }),
            ..ContainerCreateBody::default()
        };
        let created = self.api.create_container(None::<CreateContainerOptions>, body).await;
        Ok(created.map_err(|error| self.failure("create a container", error))?.id)
    }

    /// The containers that sessions of this state folder made.
    pub async fn list(&self, state: &State) -> Result<Vec<Listed>> {
        let filters = HashMap::from([("label".to_owned(), vec![format!("{STATE_LABEL}={}", state_label(state))])]);
        let options = ListContainersOptions { all: true, filters: Some(filters), ..Default::default() };
        let mut listed = self.api.list_containers(Some(options.clone())).await;
        // Podman passes through states that bollard cannot read.
        for _ in 0..20 {
            if listed.is_ok() {
                break;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
            listed = self.api.list_containers(Some(options.clone())).await;
        }
        let listed = listed.map_err(|error| self.failure("list containers", error))?;
        let ours = |found: bollard::models::ContainerSummary| {
            Some(Listed { id: found.id?, session: found.labels?.remove(SESSION_LABEL)? })
        };
        Ok(listed.into_iter().filter_map(ours).collect())
    }

    /// How many of a session's containers were removed, or `None` if some may be left.
    pub async fn remove_all_of(&self, state: &State, session: &str) -> Option<usize> {
        let mut removed = 0;
        for container in self.list(state).await.ok()?.iter().filter(|container| container.session == session) {
            removed += self.remove(&container.id).await.then_some(1)?;
        }
        Some(removed)
    }

    /// Whether the container is gone afterwards.
    pub async fn remove(&self, id: &str) -> bool {
        remove(&self.api, id).await
    }
}

async fn remove(api: &Docker, id: &str) -> bool {
    let began = Instant::now();
    while began.elapsed() < REMOVAL_PATIENCE {
        let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
        match api.remove_container(id, Some(options)).await.map_err(|error| status_of(&error)) {
            Ok(()) | Err(Some(404)) => return true,
            // The engine is already removing it.
            Err(Some(_)) => tokio::time::sleep(Duration::from_millis(5)).await,
            Err(None) => break,
        }
    }
    false
}
