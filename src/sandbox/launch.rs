//! Having a provider start a guest in a boundary, and tearing it down when its last user lets go.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::host_files::HostFiles;
use super::link::{Down, Link};
use super::network::{Network, Prepared};
use super::shared::Shared;
use crate::boundary::{Boundary, Places};
use crate::error::{Error, Result, session_ended};
use crate::protocol::{Environment, SANDBOX_CHANNEL, Setup, ToGuest, ToHost};
use crate::provider::{FailedStart, Order, Started, limits};
use crate::state::folder::Owner;
use crate::tasks::{blocking, discard};
use crate::wire::Frame;

/// A file may be replaced just as it is mounted. Three times in a row is no accident.
const MAX_MISMATCHES: usize = 3;
/// Starts that failed while a file to be mounted or covered came or went, as the host's sockets do.
const MAX_ATTEMPTS: usize = 10;
const READY_PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Guest {
    pub(super) number: usize,
    pub(super) boundary: Arc<Boundary>,
    pub(super) link: Arc<Link>,
    /// The variables that the image sets.
    pub(super) image_variables: Environment,
    pub(super) network: Network,
    torn_down: CancellationToken,
}

enum Failure {
    Mismatch(std::path::PathBuf),
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl Guest {
    pub(super) async fn start(shared: &Arc<Shared>, mut boundary: Boundary) -> Result<Self> {
        let Shared { folder, host, state, .. } = &**shared;
        let (mut mismatches, mut attempts) = (1, 1);
        loop {
            let number = shared.sandboxes.fetch_add(1, Ordering::Relaxed) + 1;
            let places =
                Places { home: folder.home(), tmp: folder.tmp(), support: folder.path.join(number.to_string()) };
            let sockets = shared.ports.prepare(&mut boundary).await?;
            let drawn = Arc::new(boundary.clone());
            let inputs = (shared.clone(), drawn.clone(), places.clone());
            let (layout, host_files) = blocking("prepare the sandbox's mounts", move || {
                let (shared, boundary, places) = inputs;
                let (layout, owner) = (boundary.layout(&places)?, Owner::of(boundary.identity.ids(), shared.host.uid));
                let host_files = HostFiles::prepare(&layout, &places, owner, &shared.mount_points);
                Ok((layout, host_files))
            })
            .await?;
            let name = &format!("cofferdam-{}-{number}", folder.id);
            let order =
                Order { boundary: &drawn, layout: &layout, places: &places, host, state, session: &folder.id, name };
            let failure = match host_files {
                Ok(host_files) => match Self::try_start(shared, &order, (number, &drawn), host_files, sockets).await {
                    Ok(guest) => return Ok(guest),
                    Err(failure) => failure,
                },
                Err(error) => Failure::Other(error),
            };
            let has_changed =
                blocking("look at the mounts again", move || Ok(drawn.layout(&places)? != layout)).await?;
            match failure {
                _ if shared.closing.is_cancelled() => return Err(session_ended()),
                _ if attempts < MAX_ATTEMPTS && has_changed => attempts += 1,
                Failure::Mismatch(_) if mismatches < MAX_MISMATCHES => mismatches += 1,
                Failure::Mismatch(path) => return Err(shared.provider.mismatch(&path)),
                Failure::Other(error) => return Err(error),
            }
        }
    }

    async fn try_start(
        shared: &Arc<Shared>,
        order: &Order<'_>,
        (number, drawn): (usize, &Arc<Boundary>),
        host_files: HostFiles,
        sockets: Prepared,
    ) -> Result<Self, Failure> {
        let (Shared { provider, folder, .. }, &Order { boundary, layout, host, .. }) = (&**shared, order);
        folder.unsettle();
        let Started { reader, writer, diagnostics, teardown } =
            provider.start(order).await.inspect_err(|_| folder.settle())?;
        let (link, mut channel, backlog) = Link::new(shared.closing.child_token());
        let torn_down = CancellationToken::new();
        shared.tasks.spawn({
            let (link, shared, done) = (link.clone(), shared.clone(), torn_down.clone().drop_guard());
            async move {
                link.run(reader, writer, backlog).await;
                if teardown.await {
                    shared.folder.settle();
                }
                discard("remove a sandbox's files", host_files).await;
                drop(done);
            }
        });

        let probes = if provider.shares_inodes() { layout.probes.clone() } else { Vec::new() };
        let setup = Setup {
            confinement: provider.confinement(boundary),
            covers: layout.covers.clone(),
            probes,
            limits: limits::asked(&boundary.limits),
            processes: provider.default_processes(boundary, host),
            network: sockets.orders.clone(),
        };
        link.sender.send(SANDBOX_CHANNEL, &ToGuest::Setup(setup));
        let network = shared.ports.open(sockets, &link, boundary, host);
        let mut guest = Self { number, boundary: drawn.clone(), link, network, image_variables: Vec::new(), torn_down };
        let answer = match tokio::time::timeout(READY_PATIENCE, channel.frames.recv()).await {
            Ok(Some(Frame::Message(ToHost::Ready(variables)))) => {
                guest.image_variables = variables;
                tracing::debug!(name = order.name, mounts = layout.mounts.len(), "the sandbox is ready");
                return Ok(guest);
            }
            other => other,
        };
        guest.close().await;
        Err(match answer {
            Ok(Some(Frame::Message(ToHost::Mismatch(path)))) => Failure::Mismatch(path),
            Ok(Some(Frame::Message(ToHost::Unlimited(limit)))) => {
                limits::refusal(shared.abilities.name, limit, "the sandbox started without it").into()
            }
            Ok(Some(Frame::Message(ToHost::Failed(step)))) => {
                provider.failed_start(&FailedStart::Reported(step)).await.into()
            }
            Err(_) => provider.failed_start(&FailedStart::Silent).await.into(),
            Ok(_) => provider.failed_start(&FailedStart::Ended(diagnostics.text())).await.into(),
        })
    }

    /// Ends every process in it, and waits until nothing of it is left.
    pub(super) async fn close(&self) {
        self.link.end(Down::Closed);
        self.torn_down.cancelled().await;
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.link.end(Down::Closed);
    }
}
