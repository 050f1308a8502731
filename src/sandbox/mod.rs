//! One live sandbox: started from a boundary, and torn down when its last user lets go.

pub(crate) mod bashrc;
pub(crate) mod home;
pub(crate) mod host_files;
pub(crate) mod link;
pub(crate) mod network;
pub(crate) mod proxy_command;
pub(crate) mod shared;
pub(crate) mod streams;
pub(crate) mod tunnel;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use self::host_files::HostFiles;
use self::link::{Channel, Down, Link};
use self::network::{Network, Prepared};
use self::shared::Shared;
use self::streams::End;
use crate::boundary::{Boundary, Places};
use crate::command::execution::{Controls, Sink};
use crate::error::{Error, Result};
use crate::protocol::{Environment, SANDBOX_CHANNEL, Setup, ToGuest, ToHost};
use crate::provider::{Order, Started, limits};
use crate::state::folder::Owner;
use crate::wire::Frame;

/// A file may be replaced just as it is mounted. Three times in a row is no accident.
const MAX_MISMATCHES: usize = 3;
/// Starts that failed while a file to be mounted or covered came or went, as the host's sockets do.
const MAX_ATTEMPTS: usize = 10;
const READY_PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Sandbox {
    pub(crate) boundary: Boundary,
    pub(crate) link: Arc<Link>,
    /// The variables that the image sets.
    pub(crate) image_variables: Environment,
    pub(crate) network: Network,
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

impl Sandbox {
    pub(crate) async fn start(shared: &Arc<Shared>, mut boundary: Boundary) -> Result<Self> {
        let Shared { folder, host, state, .. } = &**shared;
        let (mut mismatches, mut attempts) = (1, 1);
        loop {
            let number = shared.sandboxes.fetch_add(1, Ordering::Relaxed) + 1;
            let places =
                &Places { home: folder.home(), tmp: folder.tmp(), support: folder.path.join(number.to_string()) };
            let sockets = shared.ports.prepare(&mut boundary).await?;
            let (layout, name) = (&boundary.layout(places), &format!("cofferdam-{}-{number}", folder.id));
            let order = Order { boundary: &boundary, layout, places, host, state, session: &folder.id, name };
            match Self::try_start(shared, &order, sockets).await {
                Ok(sandbox) => return Ok(sandbox),
                Err(_) if attempts < MAX_ATTEMPTS && boundary.layout(places) != *layout => attempts += 1,
                Err(Failure::Mismatch(_)) if mismatches < MAX_MISMATCHES => mismatches += 1,
                Err(Failure::Mismatch(path)) => return Err(shared.provider.mismatch(&path)),
                Err(Failure::Other(error)) => return Err(error),
            }
        }
    }

    async fn try_start(shared: &Arc<Shared>, order: &Order<'_>, sockets: Prepared) -> Result<Self, Failure> {
        let (Shared { provider, folder, .. }, &Order { boundary, layout, places, host, .. }) = (&**shared, order);
        let host_files =
            HostFiles::prepare(layout, places, Owner::of(&boundary.identity, host.uid), &shared.mount_points)?;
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
                drop((host_files, done));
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
        let mut sandbox = Self { boundary: boundary.clone(), link, network, image_variables: Vec::new(), torn_down };
        let answer = match tokio::time::timeout(READY_PATIENCE, channel.frames.recv()).await {
            Ok(Some(Frame::Message(ToHost::Ready(variables)))) => {
                sandbox.image_variables = variables;
                return Ok(sandbox);
            }
            other => other,
        };
        sandbox.close().await;
        Err(match answer {
            Ok(Some(Frame::Message(ToHost::Mismatch(path)))) => Failure::Mismatch(path),
            Ok(Some(Frame::Message(ToHost::Unlimited(limit)))) => {
                limits::refusal(shared.abilities.provider, limit, "the sandbox started without it").into()
            }
            Err(_) => provider.failed_start("the guest did not answer").into(),
            Ok(_) => provider.failed_start(&diagnostics.text()).into(),
        })
    }

    /// Sees a command that has started through to its end.
    pub(crate) async fn attend(
        &self,
        channel: Channel,
        controls: Controls,
        sink: &Sink,
        timeout: Option<Duration>,
    ) -> End {
        let memory = self.boundary.limits.memory.as_ref().map(|given| given.value);
        streams::relay(&self.link, channel, controls, sink, timeout, memory).await
    }

    /// Ends every process in it, and waits until nothing of it is left.
    pub(crate) async fn close(&self) {
        self.link.end(Down::Closed);
        self.torn_down.cancelled().await;
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.link.end(Down::Closed);
    }
}
