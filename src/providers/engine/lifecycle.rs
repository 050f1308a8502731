//! Creating, starting, listing and removing an engine's containers.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bollard::Docker;
use bollard::container::{AttachContainerResults, LogOutput};
use bollard::models::{ContainerCreateBody, HostConfig};
use bollard::query_parameters::{
    AttachContainerOptions, CreateContainerOptions, ListContainersOptions, RemoveContainerOptions,
    UploadToContainerOptions,
};
use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::files::digest;
use cofferdam_base::state::{self, State};
use cofferdam_base::tasks::blocking;
use cofferdam_os::portable::OsStrExt;
use cofferdam_os::{machine, mountinfo};
use cofferdam_policy::boundary::{Identity, RootPowers};
use cofferdam_policy::settings::{Network, RunFlags};
use cofferdam_protocol::launch::{Mount, MountKind};
use cofferdam_protocol::{MountCheck, SUPPORT, cgroup};
use futures::future::BoxFuture;
use futures::{StreamExt, future};
use tokio_util::io::StreamReader;

use super::created::Created;
use super::spec::{self, Spec};
use super::{Cause, Engine, FailureKind, Flavor, redirected, status_of};
use crate::{Diagnostics, Started, guest};

const SESSION_LABEL: &str = "dev.cofferdam.session";
/// Tells our containers from those of another user, or of another state folder, on a shared engine.
const STATE_LABEL: &str = "dev.cofferdam.state";
const REMOTE_REMOVAL_TIMEOUT: Duration = Duration::from_secs(5);
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(20);
const HELPERS_FOLDER: &str = "/.folder";

/// A short-lived container that runs only our guest, as root.
pub(super) struct Helper<'a> {
    pub(super) name: &'a str,
    pub(super) image: &'a str,
    pub(super) role: &'a [&'a str],
    /// A folder of the host's that it may write.
    pub(super) folder: Option<&'a Path>,
    /// As in [`Spec`].
    pub(super) beside: Option<&'a str>,
    pub(super) state: &'a State,
    pub(super) session: &'a str,
}

/// A container of ours that an engine lists.
pub struct Listed {
    pub id: String,
    pub session: String,
}

/// This machine's mount points, on Linux: no other system shares its mounts with a container.
pub(super) fn mount_points() -> Result<Vec<PathBuf>> {
    if !cfg!(target_os = "linux") {
        return Ok(Vec::new());
    }
    let table = std::fs::read(mountinfo::TABLE).on("read", Path::new(mountinfo::TABLE))?;
    Ok(mountinfo::parse(&table).map(|entry| entry.point).collect())
}

fn state_label(state: &State) -> String {
    digest([&machine::name(), state.root().as_os_str().as_bytes()])[..16].to_owned()
}

pub(super) fn labels(state: &State, session: &str) -> HashMap<String, String> {
    HashMap::from([(SESSION_LABEL.into(), session.into()), (STATE_LABEL.into(), state_label(state))])
}

impl Engine {
    /// Creates the container, and returns its id.
    async fn create(&self, spec: &Spec<'_>) -> Result<String> {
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
        Ok(id)
    }

    /// Uploads the container's initial files, attaches to its streams and starts it.
    async fn attach_and_start(&self, id: &str, spec: &Spec<'_>) -> Result<AttachContainerResults> {
        let refusal = |error| self.refusal("start a container", error, spec);
        if let Some((_, archive)) = &spec.initial_files {
            let options =
                UploadToContainerOptions { path: "/".into(), copy_uidgid: Some("false".into()), ..Default::default() };
            let body = bollard::body_full(archive.clone());
            self.api.upload_to_container(id, Some(options), body).await.map_err(refusal)?;
        }
        let streams =
            AttachContainerOptions { stream: true, stdin: true, stdout: true, stderr: true, ..Default::default() };
        let attached = self.api.attach_container(id, Some(streams)).await.map_err(refusal)?;
        self.api.start_container(id, None).await.map_err(refusal)?;
        Ok(attached)
    }

    /// Creates, checks and starts a container. Removes it if any step fails.
    pub(super) async fn run(&self, spec: &Spec<'_>) -> Result<Started> {
        let id = self.create(spec).await?;
        let start = async {
            self.inspect(&id, spec).await?;
            let attached = self.attach_and_start(&id, spec).await?;
            Ok((attached, self.mount_check(spec).await?, self.sees_limits(&id, spec).await?))
        };
        let (attached, mounts, are_limits_confirmed) = match start.await {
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
        Ok(Started {
            reader: Box::new(StreamReader::new(output)),
            writer: Box::new(attached.input),
            diagnostics,
            mounts,
            are_limits_confirmed,
            launcher: None,
            teardown: self.teardown(id),
        })
    }

    /// A future that removes the container, and says whether it is gone.
    fn teardown(&self, id: String) -> BoxFuture<'static, bool> {
        let api = self.api.clone();
        if self.remote.is_none() {
            return Box::pin(async move { remove(&api, &id).await });
        }
        // The container also ends by itself, so nobody is kept waiting for a machine that is away.
        Box::pin(async move {
            let _ = tokio::time::timeout(REMOTE_REMOVAL_TIMEOUT, remove(&api, &id)).await;
            true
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
        if spec.flags.runtime.is_none() || self.is_in_vm {
            return Ok(false);
        }
        let process = self.first_process(id).await?.to_string();
        let limits = spec.limits.to_vec();
        blocking("read the container's limits", move || Ok(cgroup::missing(&process, &limits).is_none())).await
    }

    /// Podman's description leaves out the mounts that its settings add, so the guest has to look.
    async fn mount_check(&self, spec: &Spec<'_>) -> Result<MountCheck> {
        Ok(match self.flavor {
            Flavor::Docker if self.is_in_vm => MountCheck::Missing,
            Flavor::Docker => MountCheck::None,
            Flavor::Podman => {
                MountCheck::Only(spec.mount_points(&blocking("list this machine's disks", mount_points).await?))
            }
        })
    }

    /// Empties `folder` as the container's root, whose files the user may not be able to remove.
    pub async fn erase(&self, folder: &Path, image: &str, state: &State, session: &str) -> Result<()> {
        let name = &format!("cofferdam-{session}-{}", state::random_id());
        let role = &["erase", HELPERS_FOLDER];
        let helper = Helper { name, image, role, folder: Some(folder), beside: None, state, session };
        let mut started = self.start_helper(helper).await?;
        let finished = tokio::io::copy(&mut started.reader, &mut tokio::io::sink()).await;
        started.teardown.await;
        finished.on("erase", folder)?;
        Ok(())
    }

    pub(super) async fn start_helper(&self, helper: Helper<'_>) -> Result<Started> {
        let Helper { name, image, role, folder, beside, state, session } = helper;
        let guest = guest::LINUX.installed(state).await?;
        let mut mounts = vec![Mount::new(format!("{SUPPORT}/guest"), guest, MountKind::ReadOnly)];
        mounts.extend(folder.map(|folder| Mount::new(HELPERS_FOLDER, folder, MountKind::ReadWrite)));
        // It must reach files that a sandbox without a label wrote.
        let flags = &RunFlags { without_selinux_label: true, ..RunFlags::default() };
        let spec = Spec {
            name,
            image,
            variables: &[],
            role,
            identity: &Identity {
                uid: 0,
                gid: 0,
                groups: Vec::new(),
                name: String::new(),
                administrator: true,
                writes_image: true,
                is_images_own: false,
            },
            root: RootPowers::Real,
            network: &Network::None,
            limits: &[],
            flags,
            binds: spec::binds(&mounts, &[])?,
            initial_files: None,
            labels: labels(state, session),
            beside,
        };
        self.run(&spec).await
    }

    fn refusal(&self, action: &str, error: bollard::errors::Error, spec: &Spec<'_>) -> Error {
        let cause = Cause(error);
        match cause.kind() {
            // We have just seen every source, so an engine that misses one is looking elsewhere.
            FailureKind::MissingSource => self.cannot_see(&cause),
            _ => self.failure_with(action, cause, spec.flags),
        }
    }

    /// Creates a container that is never started, to read files of `image` from.
    pub(crate) async fn create_idle(&self, image: &str, state: &State, session: &str) -> Result<String> {
        let body = ContainerCreateBody {
            image: Some(image.into()),
            entrypoint: Some(vec![format!("{SUPPORT}/guest")]),
            labels: Some(labels(state, session)),
            // Podman would otherwise take these two modes from its settings, and can fail on them.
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
            if !self.remove(&container.id).await {
                return None;
            }
            removed += 1;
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
    while began.elapsed() < REMOVAL_TIMEOUT {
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
