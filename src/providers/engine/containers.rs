//! A session's provider on an engine: turns an order into a container of one image.

use std::io;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::look_at;
use cofferdam_base::state;
use cofferdam_base::tasks::blocking;
use cofferdam_os::portable::DetailsExt;
use cofferdam_policy::boundary::{Abilities, ImageDefaults, RootPowers, Tools};
use cofferdam_protocol::cgroup::Limit;
use cofferdam_protocol::launch::{Mount, MountKind};
use cofferdam_protocol::{CANARY, Probe, SUPPORT};

use super::direct_socket::{self, DirectSocket};
use super::lifecycle::{labels, mount_points};
use super::spec::{self, Spec};
use super::{Engine, Flavor, initial_files, many_mounts};
use crate::{StartRequest, Started, abilities_of, guest, limits};

const START_ATTEMPTS: usize = 5;

/// An image that the engine has.
#[derive(Clone, Debug)]
pub struct Image {
    /// The image's name, as the user knows it.
    pub name: String,
    pub id: String,
    /// The image's environment, as `NAME=VALUE`.
    pub(crate) variables: Vec<String>,
    /// The folders that the image declares as volumes.
    pub(crate) volumes: Vec<PathBuf>,
    pub(crate) defaults: ImageDefaults,
    pub(crate) tools: Tools,
}

pub struct Containers {
    pub engine: Engine,
    pub image: Image,
    pub copies_project: bool,
}

impl Containers {
    pub fn abilities(&self) -> Abilities {
        Abilities {
            tools: self.image.tools.clone(),
            image_defaults: self.image.defaults.clone(),
            root: self.engine.root,
            mounts_sockets: !self.engine.is_in_vm,
            copies_project: self.copies_project,
            ..abilities_of(self.engine.kind)
        }
    }

    /// The folders on which each container gets a writable volume of its own. Podman is told to make none.
    pub fn volumes(&self) -> &[PathBuf] {
        match self.engine.flavor {
            Flavor::Docker => &self.image.volumes,
            Flavor::Podman => &[],
        }
    }

    pub async fn start(&self, order: &StartRequest<'_>) -> Result<Started> {
        let mut limits = limits::asked(&order.boundary.limits);
        // A rootless engine may have no cgroup to count processes in, so there the guest sets the default.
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
            beside: None,
        };
        if let Some(initial_files) = &order.layout.initial_files {
            if guest::LINUX.bytes().is_empty() {
                return Err(guest::no_linux_guest());
            }
            let archive = initial_files::archive(initial_files, spec.identity, guest::LINUX.bytes());
            spec.initial_files = Some((initial_files, archive.on("pack the folders for", &order.boundary.top)?.into()));
            return self.engine.run(&spec).await;
        }
        let is_declined = order.host.text("COFFERDAM_ENGINE_STREAM").is_some_and(|choice| choice == "attach");
        let is_offered = !is_declined && !self.engine.is_in_vm;
        let state = order.state.clone();
        let support = order.places.support.clone();
        let has_own_runtime = order.boundary.run_flags.runtime.is_some();
        let direct_socket = blocking("prepare the container", move || {
            guest::LINUX.place(&state, &support)?;
            if has_own_runtime {
                state::write_atomically(&support.join(CANARY), b"whole", 0o666)?;
            }
            Ok(if is_offered { DirectSocket::offer(&support) } else { DirectSocket::default() })
        })
        .await?;
        let role = ["call", &format!("{SUPPORT}/{}", direct_socket::NAME)];
        let (outer, inner) = many_mounts::split(&self.engine, order);
        let spec = Spec { role: &role, binds: self.binds(&outer, order).await?, ..spec };
        let attached = self.run_with_retries(spec, &outer, order).await?;
        let started = direct_socket.accept(attached).await;
        many_mounts::complete(&self.engine, order, started, inner).await
    }

    pub async fn probes(&self, order: &StartRequest<'_>) -> Result<Vec<Probe>> {
        let mut probes = order.layout.probes.clone();
        // Rootless Docker sees a copy of `/etc`, which no command can have prepared.
        let is_copy = |probe: &Probe| self.engine.root == RootPowers::IsTheCaller && probe.path == Path::new("/etc");
        probes.retain(|probe| !self.engine.is_in_vm && !is_copy(probe));
        if order.boundary.run_flags.runtime.is_none() {
            return Ok(probes);
        }
        let mounts = order.layout.mounts.clone();
        blocking("look at the sources of the mounts", move || {
            for probe in &mut probes {
                let source =
                    mounts.iter().find(|mount| mount.target == probe.path).map_or(&probe.path, |mount| &mount.source);
                let found = look_at(source)?.filter(|found| found.ino() == probe.inode);
                probe.changed = found.map(|found| (found.ctime(), found.ctime_nsec()));
            }
            Ok(probes)
        })
        .await
    }

    /// Retries with new binds, since a disk below one of our mounts may be unmounted just as the container starts.
    async fn run_with_retries(
        &self,
        mut spec: Spec<'_>,
        mounts: &[Mount],
        order: &StartRequest<'_>,
    ) -> Result<Started> {
        for _ in 1..START_ATTEMPTS {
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

    async fn binds(&self, mounts: &[Mount], order: &StartRequest<'_>) -> Result<Vec<spec::Bind>> {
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
                    // Another mount hides the disk.
                    Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {}
                    // Out of our reach, and so out of that of commands with our rights.
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied && is_the_caller => {}
                    // The engine makes the disk read-only, or fails to start the container.
                    Err(_) => disks.push(disk),
                }
            }
            spec::binds(&mounts, &disks)
        })
        .await
    }
}
